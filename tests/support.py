"""Seeded problems, the ways to hand them to the numerics and to Spark, and exact answers."""

import contextlib
import tempfile
import uuid
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F
from scipy import sparse, special

import pipeline_stages as ps
from pipeline_stages.numerics.families.classes import Classes
from pipeline_stages.numerics.fit import Settings
from pipeline_stages.numerics.linalg.moments import Moments
from pipeline_stages.numerics.rows import CLUSTERS, Block, LocalRows
from pipeline_stages.numerics.solvers import choice, descent
from pipeline_stages.numerics.solvers.divide_and_conquer import fit_by_blocks
from pipeline_stages.numerics.solvers.least_squares import LEAST_SQUARES, fit_least_squares

ROOT = Path(__file__).parents[1]
SCRATCH = tempfile.TemporaryDirectory()
LINEAR = [ps.NormalEquationRegression, ps.NormalEquationRegressionCV, ps.GradientDescentRegression]
LOGISTIC = [ps.DivideAndConquerLogisticRegression, ps.GradientDescentLogisticRegression]
STAGES = [*LINEAR, *LOGISTIC, ps.GeneralizedLinearRegression]
MLLIB_NAMED = [ps.LinearRegression, ps.LogisticRegression, ps.GeneralizedLinearRegression]


def problem(rows=400, width=4, classes=0, seed=0, signal=1.0):
    """Correlated features of unlike scales, and numbers or classes that depend on them."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width)) + random.normal(size=(rows, 1))
    eta = x @ random.normal(size=(width, max(classes - 1, 1)))
    eta = eta / eta.std(axis=0) * signal + 0.3
    x = (x + 1) * np.logspace(-1, 1, width)
    if not classes:
        return x, eta[:, 0] + random.normal(size=rows) * (1 + np.abs(x[:, 0]))
    shares = special.softmax(np.column_stack([np.zeros(rows), eta]), axis=1)
    return x, (shares.cumsum(axis=1) < random.random((rows, 1))).sum(axis=1) * 1.0


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


def local(x, y, w=None, cluster=None, blocks=3, as_sparse=False, offset=None, **keys):
    """`blocks` is a count, or the rows at which to cut."""
    w = np.ones(len(y)) if w is None else w
    keys |= {} if cluster is None else {"cluster": cluster}
    whole = Block(sparse.csr_array(x) if as_sparse else x, y, w, offset, keys)
    parts = [whole.take(rows) for rows in np.array_split(np.arange(len(y)), blocks) if len(rows)]
    return LocalRows(replace(block, partition=at) for at, block in enumerate(parts))


def settings_of(**options):
    if options.get("covariance") == "clustered":
        options.setdefault("cluster_keys", CLUSTERS[:1])
    return Settings(**options)


def least_squares(data, **options):
    return fit_least_squares(data, data.reduce(Moments.of, Moments.merge), settings_of(**options))


def newton_fit(data, multinomial=False, family=None, **options):
    family, settings = family or Classes(multinomial=multinomial), settings_of(**options)
    return fit_by_blocks(data, choice.first_pass(data, family, settings), family, settings)


NARROW, WIDE = 1000, 0  # the widest data whose first pass gathers a matrix


def descend(data, classes=0, widest=NARROW, name="auto", step=None, seed=0, family=None, **options):
    family = family or (Classes(multinomial=classes > 2) if classes else LEAST_SQUARES)
    settings, optimiser = (
        Settings(**{"max_iter": 1000} | options),
        descent.Optimiser(name, step, seed),
    )
    census = descent.survey(data, family, widest)
    return descent.fit_by_descent(data, census, family, settings, optimiser)


def errors(fit):
    return np.linalg.norm(fit.covariance.root, axis=1)


def covariance_of(fit):
    return fit.covariance.root @ fit.covariance.root.T


def exact_least_squares(x, y):
    """Coefficients, standard errors and residual sum of squares, in rational arithmetic."""
    exact = np.vectorize(Fraction, otypes=[object])
    a, b = exact(with_ones(x)), exact(y)
    size = a.shape[1]
    system = np.column_stack([a.T @ a, a.T @ b, exact(np.eye(size))])
    for k in range(size):
        system[k] /= system[k, k]
        for other in set(range(size)) - {k}:
            system[other] -= system[other, k] * system[k]
    squares = sum((b - a @ system[:, size]) ** 2)
    variances = system[:, size + 1 :].diagonal() * squares / (len(y) - size)
    return system[:, size].astype(float), np.sqrt(variances.astype(float)), float(squares)


def table(spark, columns, partitions=None):
    """A DataFrame of `columns`. With `partitions`, its rows lie in order in so many."""
    rows = pd.DataFrame(columns)
    path = f"{SCRATCH.name}/{uuid.uuid4().hex}"
    (rows.assign(id=np.arange(len(rows))) if partitions else rows).to_parquet(path, index=False)
    read = spark.read.parquet(path)
    if not partitions:
        return read
    return spark.range(0, len(rows), 1, partitions).join(F.broadcast(read), "id").drop("id")


def frame(spark, x, y, partitions=None, **others):
    """Columns x0, x1, ..., their vector `features`, `label`, and any others."""
    names = [f"x{j}" for j in range(x.shape[1])]
    rows = table(spark, dict(zip(names, x.T, strict=True)) | {"label": y} | others, partitions)
    assembler = VectorAssembler(inputCols=names, outputCol="features", handleInvalid="keep")
    return assembler.transform(rows)


def estimates(model):
    """All of a model's coefficients, MLlib's too, each row's intercept first."""
    if hasattr(model, "interceptVector"):
        return np.column_stack([model.interceptVector, model.coefficientMatrix.toArray()]).ravel()
    return np.append(model.intercept, model.coefficients)


def values(df, name):
    return np.array([row[0] for row in df.select(name).collect()])


@contextlib.contextmanager
def setting(spark, name, value):
    spark.conf.set(name, value)
    try:
        yield
    finally:
        spark.conf.unset(name)


def policies(rows=400):
    """Unbalanced factors a and b, numbers x, z and t, and a label of each kind."""
    random = np.random.default_rng(0)
    a, b = (
        random.choice(["a1", "a2", "a3"], rows, p=[0.5, 0.3, 0.2]),
        random.choice(["b1", "b2"], rows),
    )
    (x, z, noise), t = random.normal(size=(3, rows)), random.uniform(1, 10, rows)
    labels = {
        "y": 3 + 2 * x - z + 2 * (a == "a3") * (b == "b2") + noise,
        "event": 1.0 * (random.random(rows) < special.expit(x)),
        "claims": random.poisson(t * np.exp(0.3 * x - 1)),
        "cost": t * np.exp(0.3 * x) * random.gamma(5, 0.2, rows),
    }
    return pd.DataFrame({"row": range(rows), "a": a, "b": b, "x": x, "z": z, "t": t} | labels)


def predictions(model, df, name="prediction"):
    """In the order of the column `row`, with NaN for a null."""
    return values(model.transform(df).orderBy("row"), name).astype(float)


def recorded(name):
    """By the first field of each line, the lists of numbers that R has written after it."""
    lines = (ROOT / "tests/recorded" / name).read_text().replace("NA", "nan").splitlines()[1:]
    rows = (line.split("\t") for line in lines)
    return {
        key.replace("nan", "NA"): [np.array(f.split(), float) for f in rest] for key, *rest in rows
    }
