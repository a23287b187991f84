"""anchornet summary: show how well a saved model predicts, what is proved about it, and its warnings."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_details(parser)


def run(args: argparse.Namespace) -> None:
    print(common.model(args, several=True).summary(details=args.details))
