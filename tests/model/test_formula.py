"""From a formula's text to its columns, with no Spark."""

from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pipeline_stages.model.columns import ColumnMaker
from pipeline_stages.model.encoding import Encoding
from pipeline_stages.model.expressions import column
from pipeline_stages.model.formula import arithmetic, parser
from pipeline_stages.model.operations import derivative, evaluate
from pipeline_stages.model.sql.dialect import Sql
from pipeline_stages.model.sql.prediction import DIALECTS
from pipeline_stages.model.sql.writer import Writer
from pipeline_stages.model.tables import Table
from pipeline_stages.model.terms import Product
from pipeline_stages.model.variables import NUMBER, TEXT, Column, Variable
from pipeline_stages.numerics.linalg.matrices import dense

COLUMNS = ["y", "x", "z", "a", "b"]


def parsed(text):
    return parser.parse(text, str, COLUMNS)


def encoded(text, rows):
    own = parsed(text)
    variables = [
        Variable(f.name, f.expression, TEXT if f.name in "ab" else NUMBER) for f in own.factors
    ]
    declared = Encoding(
        tuple(variables),
        tuple(map(Product, own.terms)),
        Variable.of_column("y"),
        own.intercept,
    )
    found = {
        at: variable.with_levels(rows[variable.name].value_counts().to_dict())
        for at, variable in declared.categories().items()
    }
    encoding, table = declared.with_contrasts(False, {}).with_categories(found), Table.of(rows, {})
    numbers = [evaluate(v.expression, table) for v in variables if not v.is_category]
    numbers = np.reshape(numbers, (-1, len(rows))).T
    codes = {at: rows[v.name].map(v.code).to_numpy() for at, v in encoding.categories().items()}
    return encoding, dense(ColumnMaker.of(encoding)(numbers, codes))


def rows_of(seed):
    random = np.random.default_rng(seed)
    numbers = dict(zip("xz", random.uniform(1, 2, (2, 200)), strict=True))
    return pd.DataFrame(
        numbers | {"a": random.choice(list("pqr"), 200), "b": random.choice(list("uv"), 200)}
    )


@pytest.mark.parametrize(
    ("text", "names"),
    [  # as R 4.2's model.matrix gives them
        ("a * b", "a_q a_r b_v a_q:b_v a_r:b_v"),
        ("a / b", "a_q a_r a_p:b_v a_q:b_v a_r:b_v"),
        ("a:b", "a_p:b_u a_q:b_u a_r:b_u a_p:b_v a_q:b_v a_r:b_v"),
        ("0 + x + b + a", "x b_u b_v a_q a_r"),
        ("x:b + a - 1", "a_p a_q a_r x:b_u x:b_v"),
        ("b:x + x", "x b_v:x"),
        ("(x + z + b)^2 - x:z", "x z b_v x:b_v z:b_v"),
        (". - a", "x z b_v"),
    ],
)
def test_the_columns_are_those_of_r(text, names):
    assert encoded(f"y ~ {text}", rows_of(0))[0].names()[1:] == names.split()


def test_terms_their_order_and_the_intercept_are_those_of_r():
    _, *lines = Path(__file__).with_name("r_terms.tsv").read_text().splitlines()
    for side, intercept, labels in (line.split("\t") for line in lines):
        own = parsed(f"y ~ {side}")
        names = [":".join(own.factors[at].name for at in term) for term in own.terms]
        assert (names, own.intercept) == (labels.split(), intercept == "1"), side
    assert len(lines) > 500


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("x + (1 | a)", "C\\(g\\), or absorb it"),
        ("(1 + x | a)", "Random effects"),
        ("x - offset(z)", "offset\\(-x\\)"),
        ("x:offset(z)", "as a term alone"),
        *(
            (f"({' + '.join(f'v{at}' for at in range(26))}){power}", "too many")
            for power in ("^6", "^(6)", "**26")
        ),
        (" * ".join(f"v{at}" for at in range(40)), "too many"),
    ],
)
def test_what_cannot_be_fitted_is_refused_quickly_with_the_way_out(side, message):
    with pytest.raises(ValueError, match=message):
        parsed(f"y ~ {side}")


@pytest.mark.parametrize("layer", ["sqrt({})", "log({})", "(1 / {})", "({} > 1)", "log1p({})"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_expressions_sql_holds_its_column_no_more_often_however_deep(layer, dialect):
    writer, text = Writer(DIALECTS[dialect], lambda name: (Sql(f"`{name}`"), Column())), "x"
    for _ in range(30):
        text = layer.format(text)
    assert writer.value(arithmetic.parse(text).expression).count("`x`") == writer.value(
        column("x")
    ).count("`x`")


@given(
    seed=st.integers(0, 99),
    terms=st.lists(
        st.sets(st.sampled_from(["x", "I(z**2)", "a", "b"]), min_size=1), min_size=1, max_size=3
    ),
)
def test_a_formula_spans_its_hand_made_columns(seed, terms):
    rows, text = rows_of(seed), " + ".join("*".join(sorted(term)) for term in terms)
    ours, theirs = (
        np.c_[np.ones(200), encoded(f"y ~ {text}", rows)[1]],
        np.asarray(patsy.dmatrix(text, rows)),
    )
    assert ours.shape == theirs.shape
    assert_allclose(ours @ np.linalg.lstsq(ours, theirs, rcond=None)[0], theirs, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "value", "slope"),
    [
        ("I(x^2 + 1)", 10, 6),
        ("I((x + 1)^2)", 16, 8),
        ("I(-x**2 / z.1)", -4.5, -3),
        ("log10(`x` * 1e1 / 3)", 1, 1 / 3 / np.log(10)),
        ("I(sqrt(x + 1) * (x > 2.5))", 2, 0.25),
        ("I(2^x)", 8, 8 * np.log(2)),
    ],
)
def test_expressions_have_rs_precedence_and_their_derivative(text, value, slope):
    tree, row = arithmetic.parse(text).expression, Table.of({"x": 3, "z.1": 2}, {})
    found = [*evaluate(one, row) for one in (tree, derivative(tree, column("x")))]
    assert_allclose(found, [value, slope])


@pytest.mark.parametrize(
    "text",
    [
        "I(__import__('os').getpid())",
        "tan(x)",
        "I(x if z else 1)",
        "{x}",
        "x[0]",
        "2 * x:",
        "(.)^x",
    ],
)
def test_python_is_never_run(text):
    with pytest.raises(ValueError, match="not understood"):
        parsed(f"y ~ {text}")


PIECES = [
    *"xzab+-*:/^().|~012`'\" ,",
    "I(",
    "C(",
    "log(",
    "offset(",
    "**",
    ">",
    "%in%",
    "1e999",
    "é",
    "\n",
    "\0",
]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_random_text_is_parsed_or_refused_in_a_line(text):
    try:
        own = parsed(f"y ~ {text}")
    except ValueError as error:
        assert type(error) is ValueError and len(str(error)) < 350
    else:
        assert all(0 <= at < len(own.factors) for term in own.terms for at in term)
