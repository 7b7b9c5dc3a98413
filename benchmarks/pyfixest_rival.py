"""The rival for absorbed effects, which runs in the environment of `make pyfixest`.

For each line of input it fits a formula to a Parquet folder, and prints the first clustered error.
"""

import sys

import pandas as pd
import pyfixest

path, formula = sys.argv[1:]
for _ in sys.stdin:
    fit = pyfixest.feols(formula, pd.read_parquet(path), vcov={"CRV1": "firm"})
    print(fit.se().iloc[0], flush=True)
