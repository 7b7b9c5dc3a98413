"""The jobs that `speed.py` times. Each builds its data and returns a `Race`."""

import subprocess
import sys
import uuid
from functools import partial

import data
import numpy as np
import raw_jobs
import search_jobs
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.regression import GeneralizedLinearRegression, LinearRegression
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions as F
from race import K, M, Race
from scipy import sparse, special

import pipeline_stages as ps


def objective(table, classes, ridge, model):
    """The mean loss plus the ridge penalty, computed apart from both libraries."""
    if classes > 2:
        slopes, intercepts = model.coefficientMatrix.toArray(), model.interceptVector.toArray()
    else:
        slopes, intercepts = model.coefficients.toArray()[None], model.intercept
    x, y = table.x, table.y
    eta = x @ slopes.T + intercepts
    variances = (x * x).mean(axis=0) - x.mean(axis=0) ** 2 if sparse.issparse(x) else x.var(axis=0)
    penalty = ridge / 2 * np.sum(variances * slopes**2)
    if not classes:
        return np.mean((y - eta[:, 0]) ** 2) / 2 + penalty / y.std()
    eta = np.column_stack([0 * y, eta]) if classes == 2 else eta
    return np.mean(special.logsumexp(eta, axis=1) - eta[np.arange(len(y)), y.astype(int)]) + penalty


def fit(make, ours, rivals, classes, frames, source="cached"):
    table = make(classes=classes)
    frame = getattr(frames, source)(table)
    runs = [partial(stage().fit, frame) for stage in (ours, *rivals)]
    return Race(runs[0], runs[1:], partial(objective, table, classes, ours().getRegParam()))


def linear(make, ours=ps.NormalEquationRegression, rival=LinearRegression, **options):
    return partial(fit, make, ours, [rival], 0, **options)


def binomial(make):
    rivals = [LogisticRegression, partial(GeneralizedLinearRegression, family="binomial")]
    return partial(fit, make, ps.DivideAndConquerLogisticRegression, rivals, 2)


def dense(rows, width, **options):
    return partial(data.correlated, rows, width, **options)


def ridge(stage):
    return partial(stage, regParam=0.1)


def plain_columns(frames):
    table = data.correlated(M, 50)
    frame = frames.plain(table)
    assembler = VectorAssembler(inputCols=table.names, outputCol="features")
    return Race(
        lambda: ps.NormalEquationRegression(featuresCols=table.names).fit(frame),
        [lambda: LinearRegression().fit(assembler.transform(frame))],
        partial(objective, table, 0, 0),
    )


def elastic_net(frames):
    table = data.correlated(20 * K, 2000)
    frame, params = frames.cached(table), {"regParam": 0.01, "elasticNetParam": 0.5}

    def value(model):
        lasso = 0.005 * table.x.std(axis=0) @ np.abs(model.coefficients.toArray())
        return objective(table, 0, 0.005, model) + lasso

    rivals = [
        partial(LinearRegression(solver=s, **params).fit, frame) for s in ("normal", "l-bfgs")
    ]
    return Race(partial(ps.NormalEquationRegression(**params).fit, frame), rivals, value)


def tuning(frames):
    frame = frames.cached(data.correlated(200 * K, 50))
    frame = frame.withColumn("fold", F.pmod(F.xxhash64("label"), F.lit(5)).cast("int"))
    penalties, rival = np.logspace(-4, 0, 10).tolist(), LinearRegression()
    search = CrossValidator(
        estimator=rival,
        estimatorParamMaps=ParamGridBuilder().addGrid(rival.regParam, penalties).build(),
        evaluator=RegressionEvaluator(),
        numFolds=5,
        foldCol="fold",
        parallelism=2,
    )
    ours = ps.NormalEquationRegressionCV(regParams=penalties, numFolds=5, foldCol="fold")
    return Race(
        lambda: ours.fit(frame).summary.cvResults["rmse"].min(),
        [lambda: min(search.fit(frame).avgMetrics)],
        float,
    )


def scoring(make, stage, frames, source="cached", classes=0):
    table = make(classes=classes)
    frame = getattr(frames, source)(table)
    assemble = (
        VectorAssembler(inputCols=table.names, outputCol="features").transform
        if source == "plain"
        else None
    )
    ours = stage(featuresCols=table.names if assemble else None).fit(frame)
    theirs = ours.toMLlib()
    rmse = RegressionEvaluator().evaluate
    return Race(
        lambda: rmse(ours.transform(frame)),
        [lambda: rmse(theirs.transform(assemble(frame) if assemble else frame))],
        float,
    )


def split(frames, **options):
    frame = frames.plain(data.correlated(2 * M, 10))

    def consume(sides):
        for side in sides:
            side.write.format("noop").mode("overwrite").save()

    return Race(
        lambda: consume(ps.train_validation_split(frame, **options)),
        [lambda: consume(frame.randomSplit([0.8, 0.2], 0))],
    )


def errors(frames, **options):
    """MLlib has only classical standard errors, so those are the yardstick."""
    frame = frames.cached(data.correlated(M, 50))
    frame = frame.withColumn("firm", F.pmod(F.xxhash64("label"), F.lit(10 * K)))
    ours, theirs = ps.NormalEquationRegression(**options), LinearRegression()
    return Race(
        lambda: ours.fit(frame).summary.pValues, [lambda: theirs.fit(frame).summary.pValues]
    )


def summaries(frames):
    frame = frames.cached(data.correlated(M, 50, classes=2))
    ours = ps.DivideAndConquerLogisticRegression().fit(frame)

    def read(model):
        summary = model.evaluate(frame)
        return summary.accuracy, summary.areaUnderROC, summary.roc.collect()

    return Race(partial(read, ours), [partial(read, ours.toMLlib())])


def save_and_load(frames):
    ours = ps.NormalEquationRegression().fit(frames.cached(data.correlated(2 * K, 50)))

    def trip(model):
        path = str(frames.folder / uuid.uuid4().hex)
        model.save(path)
        return type(model).load(path)

    return Race(partial(trip, ours), [partial(trip, ours.toMLlib())])


def importing(frames):
    def run(module):
        code = f"from {module} import LinearRegression"
        return partial(subprocess.run, [sys.executable, "-c", code], check=True)

    return Race(run("pipeline_stages"), [run("pyspark.ml.regression")])


HASHED = partial(data.hashed, M, 2**18)
NORMAL, DESCENT = ps.NormalEquationRegression, ps.GradientDescentRegression
BLOCKS, CLICKS = ps.DivideAndConquerLogisticRegression, ps.GradientDescentLogisticRegression
LBFGS = partial(LinearRegression, solver="l-bfgs")

MIXED = partial(data.mixed, 2 * M, 5, (3, 7, 12, 20, 28, 50, 180))
OTHER_MIXED = partial(data.mixed, 500 * K, 20, (2, 5, 600))
JOBS = raw_jobs.JOBS | {
    "Normal equations, 2M x 5 numbers and 7 factors": linear(MIXED),
    "Binomial, 2M x 5 numbers and 7 factors": binomial(MIXED),
    "Normal equations, 500k x 20 numbers and 3 factors": linear(OTHER_MIXED),
    "Binomial, 500k x 20 numbers and 3 factors": binomial(OTHER_MIXED),
    "Normal equations, Parquet and assembler, 1M x 50": linear(dense(M, 50), source="assembled"),
    "Normal equations, Parquet and featuresCols, 1M x 50": plain_columns,
    "Normal equations, cached, 2M x 10": linear(dense(2 * M, 10)),
    "Normal equations, cached, 1M x 50": linear(dense(M, 50)),
    "Normal equations, cached, 200k x 500": linear(dense(200 * K, 500)),
    "Normal equations, 1M x 1,000 one-hot": linear(partial(data.one_hot, M, 10, 100)),
    "Gradient descent against L-BFGS, 1M x 50": linear(dense(M, 50), DESCENT, LBFGS),
    "Binomial, 2M x 10": binomial(dense(2 * M, 10)),
    "Binomial, 1M x 50": binomial(dense(M, 50)),
    "Binomial, 200k x 500": binomial(dense(200 * K, 500)),
    "Multinomial, 4 classes, 1M x 25": partial(fit, dense(M, 25), BLOCKS, [LogisticRegression], 4),
    "Hashed to 2^18, 1M rows, linear ridge": linear(
        HASHED, ridge(DESCENT), ridge(LinearRegression)
    ),
    "Hashed to 2^18, 1M rows, logistic ridge": partial(
        fit, HASHED, ridge(CLICKS), [ridge(LogisticRegression)], 2
    ),
    "2,000 rows, linear": linear(dense(2 * K, 10)),
    "2,000 rows, logistic": binomial(dense(2 * K, 10)),
    "Tuning, 5 folds x 10 penalties, 200k x 50": tuning,
    **search_jobs.JOBS,
    "Scoring, cached, 1M x 50": partial(scoring, dense(M, 50), NORMAL),
    "Scoring, behind an assembler, 1M x 50": partial(
        scoring, dense(M, 50), NORMAL, source="assembled"
    ),
    "Scoring, featuresCols, 1M x 50": partial(scoring, dense(M, 50), NORMAL, source="plain"),
    "Scoring, logistic, 1M x 50": partial(scoring, dense(M, 50), BLOCKS, classes=2),
    "Scoring, cached, 200k x 500": partial(scoring, dense(200 * K, 500), NORMAL),
    "Scoring, 2M x 5 numbers and 7 factors": partial(scoring, MIXED, NORMAL),
    "Scoring, hashed to 2^18, 1M rows": partial(scoring, HASHED, ridge(DESCENT)),
    "Normal equations, 200k x 3,000 one-hot": linear(partial(data.one_hot, 200 * K, 4, 750)),
    "Normal equations, nearly collinear, 500k x 30": linear(
        dense(500 * K, 30, correlation=0.99999)
    ),
    "Binomial, 500k x 300 one-hot": binomial(partial(data.one_hot, 500 * K, 10, 30)),
    "Binomial ridge, 50k x 1,000": partial(
        fit, dense(50 * K, 1000), ridge(BLOCKS), [ridge(LogisticRegression)], 2
    ),
    "Elastic net, 20k x 2,000": elastic_net,
    "Robust errors against classical, 1M x 50": partial(errors, covarianceType="robust"),
    "Clustered errors against classical, 1M x 50": partial(errors, clusterCol="firm"),
    "Accuracy, AUC and ROC, 1M x 50": summaries,
    "Split by row against randomSplit, 2M x 10": split,
    "Split by key against randomSplit, 2M x 10": partial(split, keyCols=["x0"]),
    "Save and load": save_and_load,
    "Import": importing,
}
# Those that run on separate executors too, unless others are named.
ON_EXECUTORS = [
    "Raw table, 2M rows, 300 levels: fit",
    "Raw table: Poisson fit",
    "Raw table: whole job",
    "Dirty table, 2M rows: whole job",
    "Search, 500k rows, 250 levels: binomial",
    "Search, 500k rows, 250 levels: Poisson",
    "Normal equations, 2M x 5 numbers and 7 factors",
    "Binomial, 2M x 5 numbers and 7 factors",
    "Normal equations, Parquet and featuresCols, 1M x 50",
    "Normal equations, cached, 1M x 50",
    "Binomial, 1M x 50",
    "Multinomial, 4 classes, 1M x 25",
    "Hashed to 2^18, 1M rows, logistic ridge",
]
