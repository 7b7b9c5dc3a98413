"""The jobs on raw tables, and those for which MLlib has no stage of its own."""

import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import data
import numpy as np
import pandas as pd
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import (
    Imputer,
    OneHotEncoder,
    QuantileDiscretizer,
    RFormula,
    StringIndexer,
    VectorAssembler,
)
from pyspark.ml.regression import GeneralizedLinearRegression, LinearRegression
from pyspark.sql import functions as F
from race import K, M, Race

import pipeline_stages as ps

FLIGHTS = Path(__file__).parents[1] / "examples" / "data" / "flights.parquet"
PYFIXEST_PYTHON = Path(__file__).parents[1] / ".venv" / "pyfixest" / "bin" / "python"
LOG_LINK = {
    "poisson": {"family": "poisson"},
    "gamma": {"family": "gamma", "link": "log"},
    "tweedie": {"family": "tweedie", "variancePower": 1.5, "linkPower": 0.0},
}


@dataclass
class Raw:
    rows: object
    label: str
    numbers: list[str]
    texts: list[str]
    key: list[str]

    @property
    def formula(self):
        return f"{self.label} ~ {' + '.join(self.numbers + self.texts)}"

    def encoded(self, stage):
        """MLlib's fastest way to the same model: RFormula takes a pass for each column of text."""
        indexes, factors = ([f"{name} {step}" for name in self.texts] for step in ("index", "hot"))
        encoders = [
            StringIndexer(inputCols=self.texts, outputCols=indexes),
            OneHotEncoder(inputCols=indexes, outputCols=factors),
            VectorAssembler(inputCols=self.numbers + factors, outputCol="features"),
        ]
        return Pipeline(stages=[*encoders, stage(labelCol=self.label)])

    def rmse(self, model, rows):
        return RegressionEvaluator(labelCol=self.label).evaluate(model.transform(rows))


@dataclass
class Dirty(Raw):
    """Its numbers have gaps, and the first two are binned. Its text has gaps and rare levels."""

    @property
    def formula(self):
        terms = [*(f"qcut({name}, 10)" for name in self.numbers[:2]), *self.numbers[2:]]
        return f"{self.label} ~ {' + '.join(terms + self.texts)}"

    def encoded(self, stage):
        """MLlib cannot pool by a count, so each rare level stays. Nor does it get indicators."""
        binned, plain = self.numbers[:2], self.numbers[2:]
        filled, bins, indexes, factors = (
            [f"{name} {step}" for name in names]
            for names, step in [
                (plain, "filled"),
                (binned, "bin"),
                (self.texts, "index"),
                (binned + self.texts, "hot"),
            ]
        )
        encoders = [
            Imputer(inputCols=plain, outputCols=filled),
            QuantileDiscretizer(
                inputCols=binned, outputCols=bins, numBuckets=10, handleInvalid="keep"
            ),
            StringIndexer(inputCols=self.texts, outputCols=indexes, handleInvalid="keep"),
            OneHotEncoder(inputCols=bins + indexes, outputCols=factors, handleInvalid="keep"),
            VectorAssembler(inputCols=filled + factors, outputCol="features"),
        ]
        return Pipeline(stages=[*encoders, stage(labelCol=self.label, regParam=1e-9)])


def dirty(frames, rows=2 * M):
    clean = table(frames, rows=rows)
    is_gap = "pmod(xxhash64(id, '{0}'), 20) = 0"
    # QuantileDiscretizer gives a bin to NaN, but not to a null.
    gaps = dict.fromkeys(clean.numbers[:2], "double('nan')") | dict.fromkeys(
        clean.numbers[2:4] + clean.texts[::2], "NULL"
    )
    columns = {
        name: F.expr(f"if({is_gap.format(name)}, {gap}, {name})") for name, gap in gaps.items()
    }
    columns["t5"] = F.expr("if(id % 100 = 0, concat('rare ', id % 299), t5)")
    clean.rows.withColumns(columns).write.parquet(path := str(frames.folder / "dirty"))
    return Dirty(
        frames.spark.read.parquet(path), clean.label, clean.numbers, clean.texts, clean.key
    )


def table(frames, label="gaussian", rows=2 * M, numbers=6, levels=(3, 7, 12, 28, 50, 200)):
    names = [f"x{j}" for j in range(numbers)], [f"t{j}" for j in range(len(levels))]
    own = frames.read(data.raw(rows, numbers, levels)).select("id", label, *names[0], *names[1])
    return Raw(own, label, *names, ["id"])


def flights(frames):
    rows = frames.spark.read.parquet(str(FLIGHTS)).dropna()
    return Raw(
        rows,
        "arr_delay",
        ["dep_delay", "distance"],
        ["carrier", "origin"],
        ["month", "hour", "distance"],
    )


def stages(label):
    """Ours and MLlib's, for a label of that family."""
    if label in LOG_LINK:
        kinds = ps.GeneralizedLinearRegression, GeneralizedLinearRegression
        return [partial(kind, **LOG_LINK[label]) for kind in kinds]
    if label == "binomial":
        return ps.DivideAndConquerLogisticRegression, LogisticRegression
    return ps.NormalEquationRegression, LinearRegression


def fit(make, frames, by_formula=True):
    raw = make(frames)
    ours, rival = stages(raw.label)
    columns = {"featuresCols": raw.numbers + raw.texts, "labelCol": raw.label}
    stage = ours(formula=raw.formula) if by_formula else ours(**columns)
    return Race(partial(stage.fit, raw.rows), [partial(raw.encoded(rival).fit, raw.rows)])


def interactions(frames):
    rows, formula = table(frames, rows=M).rows, "gaussian ~ x0 + x1 + t1 + t2 + x0:t2 + t1:t2"
    rival = Pipeline(stages=[RFormula(formula=formula), LinearRegression()])
    ours = ps.NormalEquationRegression(formula=formula)
    return Race(partial(ours.fit, rows), [partial(rival.fit, rows)])


def update(frames):
    """MLlib has to fit all the rows again."""
    raw = table(frames)
    is_new = F.col("id") >= 1900 * K
    model = ps.NormalEquationRegression(formula=raw.formula).fit(raw.rows.where(~is_new))
    rival = raw.encoded(LinearRegression)
    return Race(partial(model.update, raw.rows.where(is_new)), [partial(rival.fit, raw.rows)])


def intervals(make, frames):
    """MLlib has none, so its plain predictions are the yardstick."""
    raw = make(frames)
    ours = ps.NormalEquationRegression(formula=raw.formula, lowerCol="low").fit(raw.rows)
    theirs = raw.encoded(LinearRegression).fit(raw.rows)
    return Race(
        lambda: ours.transform(raw.rows).agg(F.avg("low")).first(),
        [lambda: theirs.transform(raw.rows).agg(F.avg("prediction")).first()],
    )


def scoring(make, frames):
    raw = make(frames)
    both = ps.NormalEquationRegression(formula=raw.formula), raw.encoded(LinearRegression)
    ours, theirs = (partial(raw.rmse, stage.fit(raw.rows), raw.rows) for stage in both)
    return Race(ours, [theirs], float)


def whole_job(make, frames, by_key=False, formula=True, **params):
    """Split, fit, predict and RMSE.

    The two splits hold different rows, so their errors do not compare.
    """
    raw = make(frames)

    def job(split, stage):
        train, validation = split(raw.rows)
        return raw.rmse(stage.fit(train), validation)

    own = (
        ps.NormalEquationRegression(formula=raw.formula, **params)
        if formula
        else raw.encoded(ps.NormalEquationRegression)
    )
    split = partial(ps.train_validation_split, keyCols=raw.key if by_key else None)
    return Race(
        partial(job, split, own),
        [partial(job, lambda rows: rows.randomSplit([0.8, 0.2], 0), raw.encoded(LinearRegression))],
    )


def generalized(family, frames):
    own = data.correlated(M, 20)
    own.y = data.labels_of(own.y / own.y.std(), np.random.default_rng(1))[family]
    rows = frames.cached(own)
    ours, theirs = (partial(stage().fit, rows) for stage in stages(family))
    return Race(ours, [theirs], lambda model: model.summary.deviance)


def huber(frames):
    own = data.correlated(M, 20)
    rows = frames.cached(own)

    def objective(model):
        size = np.abs(own.y - own.x @ model.coefficients.toArray() - model.intercept) / model.scale
        return model.scale * np.mean(1 + np.where(size < 1.35, size**2, 2.7 * size - 1.35**2))

    ours, theirs = (
        partial(stage(loss="huber").fit, rows)
        for stage in (ps.GradientDescentRegression, LinearRegression)
    )
    return Race(ours, [theirs], objective)


def groups(frames):
    raw = table(frames, numbers=3, levels=())
    rows = raw.rows.withColumn("store", F.col("id") % (10 * K))
    numbers = raw.numbers

    def by_statsmodels(group):
        import statsmodels.api as sm

        fit = sm.OLS(group.gaussian.to_numpy(), sm.add_constant(group[numbers].to_numpy())).fit()
        return pd.DataFrame({"estimate": fit.params, "stdError": fit.bse, "pValue": fit.pvalues})

    grouped = ps.GroupedEstimator(
        estimator=ps.NormalEquationRegression(formula=raw.formula), groupCols=["store"]
    )
    theirs = partial(
        rows.groupBy("store").applyInPandas,
        by_statsmodels,
        "estimate double, stdError double, pValue double",
    )
    total = F.sum("stdError")
    return Race(
        lambda: grouped.fit(rows).coefficientTable.agg(total).first()[0],
        [lambda: theirs().agg(total).first()[0]],
        float,
    )


def absorbed(frames):
    """Both sides start from Parquet. pyfixest runs in a process of its own environment."""
    raw = table(frames, numbers=5, levels=())
    path, formula = str(frames.folder / "panel"), f"{raw.formula} | firm"
    raw.rows.withColumn("firm", F.pmod(F.xxhash64("id"), F.lit(100 * K))).write.parquet(path)
    rows = frames.spark.read.parquet(path)
    stage = ps.NormalEquationRegression(formula=formula, clusterCol="firm")
    command = [PYFIXEST_PYTHON, Path(__file__).with_name("pyfixest_rival.py"), path, formula]
    rival = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def theirs():
        print("fit", file=rival.stdin, flush=True)
        return rival.stdout.readline()

    return Race(lambda: stage.fit(rows).summary.coefficientStandardErrors[0], [theirs], float)


MENDING = {"handleInvalid": "impute", "maxLevels": 200}
SMALL = partial(table, rows=2 * K, levels=(3, 7, 12))
OTHER = partial(table, rows=500 * K, numbers=15, levels=(2, 40, 900))
MANY = partial(table, rows=300 * K, numbers=2, levels=(40,) * 30)
JOBS = {
    "Raw table, 2M rows, 300 levels: fit": partial(fit, table),
    "Raw table: binomial fit": partial(fit, partial(table, label="binomial")),
    "Raw table: Poisson fit": partial(fit, partial(table, label="poisson")),
    "Raw table of 500k rows: gamma fit": partial(fit, partial(table, label="gamma", rows=500 * K)),
    "Raw table of 500k rows: Tweedie fit": partial(
        fit, partial(table, label="tweedie", rows=500 * K)
    ),
    "Raw table of 1M rows: interactions, against RFormula": interactions,
    "Raw table: update by 100k rows, against a refit": update,
    "Raw table: scoring": partial(scoring, table),
    "Raw table: whole job": partial(whole_job, table),
    "Raw table: whole job, split by key": partial(whole_job, table, by_key=True),
    "Raw table: whole job behind MLlib's encoders": partial(whole_job, table, formula=False),
    "Dirty table, 2M rows: whole job": partial(whole_job, dirty, **MENDING),
    "Dirty table of 2,000 rows: whole job": partial(
        whole_job, partial(dirty, rows=2 * K), **MENDING
    ),
    "Raw table of 500k rows, 942 levels: fit": partial(fit, OTHER),
    "Raw table of 500k rows, 942 levels: fit by featuresCols": partial(
        fit, OTHER, by_formula=False
    ),
    "Raw table of 500k rows, 942 levels: scoring": partial(scoring, OTHER),
    "Raw table of 500k rows, 942 levels: intervals, against scoring": partial(intervals, OTHER),
    "Raw table of 300k rows, 30 factors: fit": partial(fit, MANY),
    "Raw table of 300k rows, 30 factors: scoring": partial(scoring, MANY),
    "Raw table of 2,000 rows: fit": partial(fit, SMALL),
    "Raw table of 2,000 rows: Poisson fit": partial(fit, partial(SMALL, label="poisson")),
    "Raw table of 2,000 rows: whole job": partial(whole_job, SMALL),
    "Flights: fit": partial(fit, flights),
    "Flights: scoring": partial(scoring, flights),
    "Flights: whole job": partial(whole_job, flights),
    "Flights: whole job, split by key": partial(whole_job, flights, by_key=True),
    **{
        f"{family.capitalize()}, cached, 1M x 20": partial(generalized, family)
        for family in LOG_LINK
    },
    "Huber, cached, 1M x 20": huber,
    "10,000 groups of 200 rows, against statsmodels": groups,
}
if PYFIXEST_PYTHON.exists():
    JOBS["100,000 absorbed levels, 2M rows, against pyfixest"] = absorbed
