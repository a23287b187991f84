"""The model file: its bytes, the state in it, and its earlier formats."""

from anchornet.storage.file import VERSION, read, write
from anchornet.storage.migrations import upgrade
from anchornet.storage.state import Unpacker, pack

__all__ = ["VERSION", "Unpacker", "pack", "read", "upgrade", "write"]
