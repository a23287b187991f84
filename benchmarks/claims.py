"""Claim counts of French motor policies: the test deviance, and the predicted total with and without its balance.

python benchmarks/claims.py FILE, where FILE is freMTPL2freq as Wuthrich and Merz (2023) clean it, with a column `test`.
"""

import argparse
import time
import warnings

import pandas as pd
from common import print_row
from scipy import special

import anchornet as an
from anchornet.inspection.fit import model_of
from anchornet.model.stages.balance import Balance

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    table = pd.read_csv(parser.parse_args().file)
    tested = table.pop("test") == 1
    warnings.simplefilter("ignore")
    start = time.process_time()
    fit = an.fit("ClaimNb ~ .", table[~tested], family="poisson", offset="log(Exposure)", progress=False)
    print(f"{fit.summary()}\n\nThe fit took {time.process_time() - start:.0f} CPU seconds.\n")
    print_row("model", "predicted over actual claims, in training", "test deviance", header=True)
    y = table.ClaimNb
    for name, model in {"default": model_of(fit), "without the balance": model_of(fit).without(Balance)}.items():
        mean = model.quick.predictive(model.encoder.encode(model.encoder.read(table)).rows).mean()
        deviance = 200 * special.kl_div(y, mean)[tested].mean()
        print_row(name, f"{mean[~tested].sum() / y[~tested].sum():.4f}", f"{deviance:.3f}")
