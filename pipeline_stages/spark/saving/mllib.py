"""MLlib's own models, made by writing its saved layout and loading that."""

import json
import tempfile
import uuid
from typing import Any

from pyspark.ml.linalg import Matrix, MatrixUDT, Vector, VectorUDT
from pyspark.ml.util import MLReadable
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from .files import write_metadata
from .tables import as_written

TYPES = {bool: T.BooleanType(), int: T.IntegerType(), float: T.DoubleType()}


def native_model[M: MLReadable[Any]](
    kind: type[M], data: dict[str, Any], params: dict[str, Any], folder: str | None
) -> M:
    """`data` is the one row that MLlib saves. Executors must be able to reach `folder`."""
    spark = SparkSession.active()
    metadata = {
        "class": f"{kind.__module__.replace('pyspark', 'org.apache.spark')}.{kind.__name__}",
        "timestamp": 0,
        "sparkVersion": spark.version,
        "uid": f"{kind.__name__}_{uuid.uuid4().hex[:12]}",
        "paramMap": params,
        "defaultParamMap": {},
    }
    schema = T.StructType([T.StructField(name, _type(value)) for name, value in data.items()])
    with tempfile.TemporaryDirectory() as local:
        path = f"{folder or 'file:' + local}/{metadata['uid']}"
        write_metadata(spark, path, json.dumps(metadata))
        spark.createDataFrame([tuple(data.values())], schema).coalesce(1).write.parquet(
            f"{path}/data"
        )
        model: M = kind.load(as_written(path))
        return model


def _type(value: Any) -> T.DataType:
    if isinstance(value, Vector | Matrix):
        return VectorUDT() if isinstance(value, Vector) else MatrixUDT()
    return TYPES[type(value)]
