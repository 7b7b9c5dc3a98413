"""How our code reaches workers, which need not have this package.

The modules that run there are pickled by value as one bundle. That happens once in a process, and
a worker unpickles it once, so a job pays only for sending the bytes.
"""

import functools
import gc
import io
import pickle
import sys
import uuid
import zlib
from collections.abc import Callable
from typing import Any

from pyspark import cloudpickle

from ... import model, numerics
from ..groups import solver, task
from ..read import audit, batches, blocks, cells, encoder, layout, tally
from ..scoring import kernels
from . import pickles, stored, streams, worker

TRAVELLING = (
    *(model, numerics),
    *(audit, batches, blocks, cells, encoder, layout, tally),
    *(pickles, stored, streams, worker),
    *(kernels, solver, task),
)
STAYING = tuple(
    f"{model.__name__}.{name}" for name in ("arrays", "formula", "saved", "scorer", "sql", "tables")
)
KEPT_BUNDLES = 4  # by a worker that serves several drivers

for _module in TRAVELLING:
    cloudpickle.register_pickle_by_value(_module)


@functools.cache
def bundle() -> tuple[str, bytes]:
    """A key for it, and the compressed pickle of their classes and functions by name, with
    their loader."""
    prefixes = tuple(f"{module.__name__}." for module in TRAVELLING)
    modules = [
        module
        for name, module in list(sys.modules.items())
        if f"{name}.".startswith(prefixes) and not name.startswith(STAYING)
    ]
    # Unlike `vars`, `getattr` resolves a lazy import, which could not be pickled.
    items = [getattr(module, name) for module in modules for name in [*vars(module)]]
    code = {name: item for item in items if (name := pickles.name_of(item))}
    pickles.WithCode(file := io.BytesIO(), protocol=5).dump((code, pickles.known, pickles.load))  # type: ignore[no-untyped-call]
    return uuid.uuid4().hex, zlib.compress(file.getvalue())


def shipped(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, in a form that is quick to send, and that PySpark's pickling cannot get
    wrong."""
    (key, code), payload = bundle(), pickles.dumps(function)
    most = KEPT_BUNDLES
    loaded: list[Callable[..., Any]] = []

    def run(*arguments: Any) -> Any:
        if not loaded:
            loaders = vars(sys).setdefault("pipeline_stages_bundles", {})
            if key not in loaders:
                if len(loaders) >= most:
                    loaders.clear()
                items, known, loaders[key] = pickle.loads(zlib.decompress(code))
                known.update(items)
                # PySpark collects garbage after every task, which takes 20 ms to go through all
                # that pandas and SciPy have loaded. This puts that aside, once in a worker's life.
                # Without it, a fit of 2,000 rows takes over a third longer.
                if not gc.get_freeze_count():
                    gc.freeze()
            loaded.append(loaders[key](io.BytesIO(payload)))
        return loaded[0](*arguments)

    return run
