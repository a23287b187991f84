"""anchornet backtest: refit at rolling origins, and score the forecasts by horizon."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="one or more files from anchornet fit --out")
    common.add_table(parser)
    add = parser.add_argument
    add("--horizon", type=common.literal, metavar="LENGTH", help="of each forecast: steps, or such as 28D or 3months")
    add("--origins", type=int, metavar="N", help="how many forecasts (default 8)")
    add("--time", metavar="COLUMN", help="the order of the rows, where no model has --time")
    add("--out", metavar="FILE", help="also write every forecast: .csv, .tsv, .parquet or .xlsx")
    add("--plot", type=common.picture, metavar="FILE", help="also write a fan chart")
    add("--json", action="store_true", help="print JSON")
    common.add_running(parser, cluster=True)


def run(args: argparse.Namespace) -> None:
    common.check_outputs([*args.models, args.table], table=args.out, picture=args.plot)
    import anchornet as an
    from anchornet.data.io import writing

    fits = {path: an.load(path) for path in args.models}
    options = common.given(args, "horizon", "origins", "time", "seed", "threads", "device", "progress")
    with common.cluster(args.scheduler) as client:
        result = an.backtest(fits, common.table(args, args.table), client=client, **options)
    print(result.table.reset_index().to_json(orient="records", indent=2) if args.json else result, flush=True)
    if args.out:
        writing.write_table([result.rows], args.out)
    if args.plot:
        common.save_figure(result.plot(), args.plot)
