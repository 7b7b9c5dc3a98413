"""A function of NumPy arrays as a column."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from ...numerics.linalg.matrices import Array
from ..passes.shipping import shipped


def list_udf(function: Callable[..., Array]) -> Callable[..., Column]:
    """From a function of packed lists that gives (rows, k) numbers, a UDF that gives an array."""

    def on_lists(*lists: pa.Array) -> pa.Array:
        with np.errstate(invalid="ignore", over="ignore"):
            values = function(*lists)
        bounds = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
        return pa.ListArray.from_arrays(bounds, values.ravel())

    on_a_worker = shipped(on_lists)

    def hinted(*lists: pa.Array) -> pa.Array:  # Spark reads the kind of UDF from these hints
        return on_a_worker(*lists)

    return F.arrow_udf(hinted, "array<double>")  # type: ignore[attr-defined,no-any-return]
