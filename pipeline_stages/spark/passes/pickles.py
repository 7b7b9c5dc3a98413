"""Pickles that cross between the driver and the workers.

They only name our classes and functions. `shipping` brings the code of those to a worker.
"""

import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import IO, Any, ForwardRef, TypeAliasType

import numpy as np
from pyspark import cloudpickle

PACKAGE = __name__.partition(".")[0]
known: dict[str, Any] = {}  # on a worker, what each name stands for


def dumps(value: Any, buffers: Callable[[Any], None] | None = None) -> bytes:
    _ByName(file := io.BytesIO(), protocol=5, buffer_callback=buffers).dump(value)  # type: ignore[no-untyped-call]
    return file.getvalue()


def load(file: IO[bytes]) -> Any:
    return _FromNames(file).load()


def name_of(item: Any) -> str | None:
    """If it is a class or a function at the top level of one of our modules."""
    is_ours = isinstance(item, type | types.FunctionType) and str(item.__module__).startswith(
        f"{PACKAGE}."
    )
    return (
        f"{item.__module__}:{item.__name__}"
        if is_ours and item.__qualname__.isidentifier()
        else None
    )


class WithCode(cloudpickle.CloudPickler):
    def reducer_override(self, item: Any) -> Any:
        # Annotations travel with their functions, and these would be looked up in our package.
        if isinstance(item, TypeAliasType | ForwardRef):
            return str, (repr(item),)
        return cloudpickle.CloudPickler.reducer_override(self, item)


class _ByName(WithCode):
    def reducer_override(self, item: Any) -> Any:
        # NumPy would copy a strided view into the pickle, and not hand it to `buffers`.
        if type(item) is np.ndarray and not item.flags.forc:
            return item.copy().__reduce_ex__(5)
        return super().reducer_override(item)

    def persistent_id(self, item: Any) -> str | None:
        return name_of(item)


class _FromNames(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        module, _, attribute = name.partition(":")
        return known[name] if known else getattr(sys.modules[module], attribute)
