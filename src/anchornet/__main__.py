import sys

from anchornet.cli import program

sys.exit(program())
