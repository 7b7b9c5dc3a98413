"""Choosing a penalty with 5 folds, against Spark's CrossValidator."""

import sys
from functools import partial

import data
import numpy as np
import raw_jobs
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.functions import vector_to_array
from pyspark.ml.regression import GeneralizedLinearRegression
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions as F
from race import K, Race

import pipeline_stages as ps

PENALTIES = np.logspace(-6, -1.5, 10).tolist()
STAGES = {
    "binomial": (ps.LogisticRegressionCV, LogisticRegression, ps.LogisticRegression),
    "poisson": [
        partial(stage, family="poisson")
        for stage in (
            ps.GeneralizedLinearRegressionCV,
            GeneralizedLinearRegression,
            ps.GeneralizedLinearRegression,
        )
    ],
}


class Deviance(Evaluator):
    def __init__(self, label):
        super().__init__()
        self.label = label

    def _evaluate(self, rows):
        y = F.col(self.label)
        if "probability" in rows.columns:
            loss = -F.log(vector_to_array("probability")[y.cast("int")])
        else:
            loss = (
                F.coalesce(y * F.log(y / F.col("prediction")), F.lit(0)) - y + F.col("prediction")
            )
        return 2 * rows.agg(F.avg(loss)).first()[0]

    def isLargerBetter(self):
        return False


def race(ours, pipeline, label, penalties, rows, held_out):
    grid = ParamGridBuilder().addGrid(pipeline.getStages()[-1].regParam, penalties).build()
    theirs = CrossValidator(
        estimator=pipeline,
        estimatorParamMaps=grid,
        evaluator=Deviance(label),
        numFolds=5,
        parallelism=2,
        seed=0,
    )

    def deviance(model):
        """On rows that neither search has seen. Chance decides its digits past the fourth."""
        value = Deviance(label).evaluate(model.transform(held_out))
        passes = (
            f"ours, in {model.summary.numPasses} passes" if hasattr(model, "summary") else "theirs"
        )
        print(f"Held-out deviance {value:.6f}: {passes}", file=sys.stderr)
        return float(f"{value:.4g}")

    ours.setParams(regParams=penalties, numFolds=5)
    return Race(partial(ours.fit, rows), [partial(theirs.fit, rows)], deviance)


def sides(frames, label):
    """500k rows to search, and as many to judge by."""
    raw = raw_jobs.table(frames, label, 1000 * K, levels=(3, 7, 12, 28, 50, 150))
    raw.rows.where("id % 2 = 0").write.parquet(path := str(frames.folder / "searched"))
    return raw, frames.spark.read.parquet(path), raw.rows.where("id % 2 = 1")


def raw_table(label, frames):
    (raw, rows, held_out), (ours, theirs, _) = sides(frames, label), STAGES[label]
    return race(ours(formula=raw.formula), raw.encoded(theirs), label, PENALTIES, rows, held_out)


def default_path(label, frames):
    """Our own single fit is the yardstick."""
    (raw, rows, _), (search, _, single) = sides(frames, label), STAGES[label]
    ours, one = search(formula=raw.formula, numFolds=5), single(formula=raw.formula, regParam=1e-4)
    return Race(partial(ours.fit, rows), [partial(one.fit, rows)])


def hashed(frames):
    both = frames.cached(data.hashed(400 * K, 2**18, classes=2))
    rows, held_out = (side.localCheckpoint() for side in both.randomSplit([1.0, 1.0], 0))
    pipeline, penalties = Pipeline(stages=[LogisticRegression()]), np.logspace(-2, 1, 10).tolist()
    return race(ps.LogisticRegressionCV(), pipeline, "label", penalties, rows, held_out)


JOBS = {
    "Search, 500k rows, 250 levels: binomial": partial(raw_table, "binomial"),
    "Search, 500k rows, 250 levels: Poisson": partial(raw_table, "poisson"),
    "Search, 200k rows hashed to 2^18": hashed,
    "Search by the default path, against one fit: binomial": partial(default_path, "binomial"),
    "Search by the default path, against one fit: Poisson": partial(default_path, "poisson"),
}
