"""anchornet export: write a model as one ONNX file, which needs only onnxruntime."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    common.add_model(parser)
    add("--out", metavar="FILE", required=True, help="the ONNX file")
    add("--quantiles", type=common.numbers, metavar="P[,P...]", help="their levels (default 0.05,0.5,0.95)")
    add("--level", type=float, metavar="P", help="of the intervals and label sets (default 0.9)")


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.model], graph=args.out)

    common.model(args).export(args.out, **common.given(args, "quantiles", "level"))
