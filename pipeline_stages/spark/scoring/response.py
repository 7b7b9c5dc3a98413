"""A model's response in the rows that it scores."""

from pyspark.sql import functions as F

from ...model import expressions
from ...model.variables import Variable
from .. import sql
from ..read.faults import subject
from .layers import Layers
from .lookups import add_codes


def response_sql(layers: Layers, response: Variable, unseen: str) -> str:
    """The response as a number.

    A class that the fit did not see is an "error", is "null", or is one "more" class.
    """
    if not response.is_category:
        return layers.value(response.expression)
    ((level, code),) = add_codes(layers, [response])
    start = sql.text(f"{subject(response)} has the class '")
    end = sql.text('\', which the fit did not see. Filter it out, or set handleInvalid="skip".')
    instead = {"error": f"raise_error(concat({start}, left({level}, 60), {end}))", "null": "NULL"}
    return f"double(if({code} = {len(response.levels)}, {instead.get(unseen, code)}, {code}))"


def skip_unanswered(layers: Layers, label: str, exempt: str = "false") -> None:
    """Drops the rows without a `label`, on which evaluators would fail, but for `exempt` ones.

    A stream is not evaluated, and a table without any label is there to be scored, so both stay.
    """
    if not layers.df.isStreaming:
        (has_label,) = layers.add([expressions.is_finite(label)])
        any_has_one = layers.df.where(has_label).exists()
        layers.df = layers.df.where(F.expr(f"{has_label} OR {exempt}") | ~any_has_one)
