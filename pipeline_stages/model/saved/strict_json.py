"""JSON that any parser reads. NaN and the infinities are spelt as in MongoDB's Extended JSON."""

import json
import math
from typing import Any

NOT_FINITE = "$numberDouble"


def dumps(value: Any) -> str:
    return json.dumps(_spelt(value), allow_nan=False)


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_read)


def _spelt(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spelt(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelt(item) for item in value]
    is_finite = not isinstance(value, float) or math.isfinite(value)
    return value if is_finite else {NOT_FINITE: json.dumps(value)}


def _read(fields: dict[str, Any]) -> Any:
    return float(fields[NOT_FINITE]) if fields.keys() == {NOT_FINITE} else fields
