"""anchornet survival: draw the fit's survival curves beside Kaplan and Meier's."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_and_table(parser)
    add = parser.add_argument
    add("--plot", type=common.picture, required=True, metavar="FILE", help=".png, .svg or .pdf")
    add("--incidence", action="store_true", help="with several causes, draw each one's incidence instead")
    add("--by", metavar="COLUMN", help="a curve for each of its levels")
    add("--level", type=float, metavar="P", help="of the bands (default 0.9)")


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.model, args.table], picture=args.plot)

    fit = common.model(args)
    draw = fit.plot_incidence if args.incidence else fit.plot_survival
    figure = draw(common.table(args, args.table), **common.given(args, "by", "level"))
    common.save_figure(figure, args.plot)
