"""Params that check their values. Grids, `copy` and `load` bypass setters, but not converters."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.ml.param import Param, Params, TypeConverters

type Check[T] = Callable[[str, Any], T]  # (the param's name, a value) -> the value to store


class CheckedParam[T](Param[T]):
    def __init__(self, name: str, check: Check[T], doc: str, default: T | None = None) -> None:
        super().__init__(Params._dummy(), name, doc, lambda value: check(name, value))
        self.default = default


param = CheckedParam


def accessors[T, P: Params](of: Param[T]) -> tuple[Callable[[Any], T], Callable[[P, T], P]]:
    """The getter and the setter that spark.ml expects of a param."""

    def get(self: Any) -> T:
        return self.getOrDefault(of.name)  # type: ignore[no-any-return]

    def set_(self: P, value: T) -> P:
        return self._set(**{of.name: value})

    get.__doc__, set_.__doc__ = f"Gets {of.name}: {of.doc}", f"Sets {of.name}: {of.doc}"
    return get, set_


def real(low: float, high: float = math.inf, above: bool = False) -> Check[float]:
    def check(name: str, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, not {value!r}.")
        if not (low <= float(value) <= high and math.isfinite(value)) or (above and value == low):
            bounds = f"above {low:g}" if above else f"at least {low:g}"
            bounds = f"between {low:g} and {high:g}" if high < math.inf else f"finite and {bounds}"
            raise ValueError(f"{name} must be {bounds}, not {value!r}.")
        return float(value)

    return check


def whole(low: float = -(2**63)) -> Check[int]:
    def check(name: str, value: Any) -> int:
        if real(low)(name, value) % 1:
            raise TypeError(f"{name} must be a whole number, not {value!r}.")
        return int(value)

    return check


def one_of(*options: str) -> Check[str]:
    def check(name: str, value: Any) -> str:
        for option in options:
            if str(value).lower() == option.lower():
                return option
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")

    return check


def list_of[T](item: Check[T]) -> Check[list[T]]:
    def check(name: str, value: Any) -> list[T]:
        if isinstance(value, str):
            raise TypeError(f"{name} takes a list, such as [{value[:60]!r}].")
        items = [item(name, element) for element in TypeConverters.toList(value)]
        if not items:
            raise ValueError(f"{name} must not be empty.")
        return items

    return check


def text(name: str, value: Any) -> str:
    return TypeConverters.toString(value)


def flag(name: str, value: Any) -> bool:
    return TypeConverters.toBoolean(value)


def levels(name: str, value: Any) -> dict[str, Any]:
    """Each level as text, a number or a boolean, which can be saved."""
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict of column and level, not {value!r}.")
    plain = {key: v.item() if isinstance(v, np.generic) else v for key, v in value.items()}
    return {text(name, k): v if isinstance(v, int | float) else str(v) for k, v in plain.items()}


def factors(name: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict of term and factor, not {value!r:.60}.")
    return {text(name, term): real(0)(f"Each of {name}", factor) for term, factor in value.items()}


def vector(name: str, value: Any) -> DenseVector:
    return DenseVector(_limits(name, value, 1))


def matrix(name: str, value: Any) -> DenseMatrix:
    rows = _limits(name, value, 2)
    return DenseMatrix(len(rows), rows.shape[1], rows.ravel(order="F"))


def _limits(name: str, value: Any, axes: int) -> Any:
    values = np.array(value.toArray() if hasattr(value, "toArray") else value, float)
    if values.ndim != axes or np.isnan(values).any():
        raise ValueError(f"{name} must be a {'matrix' if axes == 2 else 'vector'} with no NaN.")
    return values
