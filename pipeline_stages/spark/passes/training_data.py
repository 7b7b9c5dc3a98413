"""A DataFrame as rows that the numerics can pass over."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence

from pyspark.sql import DataFrame

from ...model.encoding import Encoding
from ...numerics.rows import Block, DataError, FeatureError, Rows, merge_optional
from ..read import faults
from ..read.audit import Audit
from ..read.batches import check_width
from ..read.blocks import RawBlock
from ..read.cells import Cells, union
from ..read.encoder import Encoder
from ..read.layout import Layout
from ..read.source import Source
from ..read.tally import FormulaTally
from . import arrangement
from .progress import Progress
from .stores import FolderStore, SparkStore, Store, store_for
from .worker import Reduction


class Passes:
    """The passes of one fit over raw blocks: it checks what they read, and counts them."""

    def __init__(self, name: str, source: Source, store: Store) -> None:
        self.source, self.store, self.progress = source, store, Progress(name)
        self.count, self.keep_from = 0, math.inf
        self.audit = Audit()  # of the first
        self.cells: Cells | None = None  # which the first pass over encoded rows finds
        self._expected: tuple[int, int] | None = None

    def run[V](
        self, of: Callable[[RawBlock], V], merge: Callable[[V, V], V], store: Store | None = None
    ) -> V:
        store = store or self.store
        outcome = store.reduce(Reduction(of, merge), self.keep_from)
        audit = outcome.audit
        if audit.rows or audit.refusal or not self.count:  # it has read the user's frame
            faults.check(audit, self.source, store.layout)
            self.audit = audit
        if audit.used and sum(width for _, width in self.audit.widths) >= self.keep_from:
            self._expected = self._expected or (audit.used, audit.checksum)
            if (audit.used, audit.checksum) != self._expected:
                raise ValueError(
                    "The rows changed between two passes of the fit "
                    f"({self._expected[0]:,} rows, then "
                    f"{audit.used:,} others). Write the data out first, "
                    "and fit on what you read back."
                )
        self.count += 1
        self.progress.passed(self.count, store.received)
        return outcome.value  # type: ignore[no-any-return]


class TrainingData(Rows):
    """The rows with the columns of an encoding. `opened` makes one."""

    def __init__(self, passes: Passes) -> None:
        self.passes, self.source = passes, passes.source
        self.tally = FormulaTally()
        self._encoding: Encoding | None = None
        self._encoder: Encoder | None = None
        self._store: Store | None = None  # if it is not the fit's own

    @property
    def encoding(self) -> Encoding:
        """It is whole after the first pass over encoded rows."""
        self._encoding = self._encoding or self.source.fitted(self.passes.audit, self.tally)
        return self.passes.cells.applied_to(self._encoding) if self.passes.cells else self._encoding

    @property
    def intercept(self) -> bool:
        return (self._encoding or self.source.encoding).intercept

    @property
    def encoder(self) -> Encoder:
        assert self._encoder is not None
        return self._encoder

    def learn(self) -> None:
        """Sets `tally`, by a first pass that stores the rows."""
        self.keep()
        layout = self.passes.store.layout
        tally = self.passes.run(
            functools.partial(FormulaTally.of, layout=layout), FormulaTally.merge
        )
        self.tally = tally.refined(layout, self.passes.run)

    def encode(self, encoding: Encoding) -> None:
        """From now on the rows have the columns of `encoding`."""
        self._encoding, self._encoder = encoding, Encoder.of(encoding)

    def encoded(self, encoding: Encoding) -> TrainingData:
        """The same rows with the columns of another encoding of the same variables."""
        view = copy.copy(self)
        view.encode(encoding)
        return view

    def declared_by(self, source: Source) -> TrainingData:
        """The same rows for a source that differs from this one's in its contrasts alone."""
        encoding = source.fitted(self.passes.audit, self.tally)
        check_width(encoding.width, self.passes.store.layout.limits)
        return self.encoded(encoding)

    def keep(self, from_width: int = 0) -> None:
        """The next pass stores the rows, if they turn out to have `from_width` features or more."""
        widths = [variable.width for variable in self.source.encoding.variables]
        if 0 in widths or sum(widths) >= from_width:
            self.passes.keep_from = min(self.passes.keep_from, from_width)

    def report(self, objective: float) -> None:
        self.passes.progress.report(objective)

    def announce(self, stage: str) -> None:
        self.passes.progress.announce(stage)

    def reduce[V](self, of: Callable[[Block], V], merge: Callable[[V, V], V]) -> V:
        if not (encode := self._encoder):
            return self.passes.run(of, merge, self._store)
        if self.passes.cells or not encode.crossings:
            return self.passes.run(lambda raw: of(encode(raw)), merge, self._store)
        value, positions = self.passes.run(
            lambda raw: (of(encode(raw)), encode.cells(raw)),
            lambda a, b: (merge_optional(merge, a[0], b[0]), union(a[1], b[1])),
            self._store,
        )
        self.passes.cells = Cells.at(self.encoding, positions)
        return value

    def sorted_by(self, keys: Sequence[str]) -> Rows:
        view, store = copy.copy(self), self.passes.store
        view._store = SparkStore(arrangement.sorted_by(self.source, keys), store.layout, "NONE")
        if isinstance(store, FolderStore):
            store.canceller.pause()
        return view


@contextlib.contextmanager
def opened(
    name: str, source: Source, layout: Layout, storage: str, frame: DataFrame | None = None
) -> Iterator[TrainingData]:
    """Rows whose categories are not yet encoded. At the end, their stored copy is removed.

    `frame` is an arrangement of the source, if the rows are not to be read as they lie.
    """
    frame = arrangement.as_they_lie(source) if frame is None else frame
    data = TrainingData(Passes(name, source, store_for(frame, layout, storage)))
    try:
        numbers = [variable for variable in source.encoding.variables if not variable.is_category]
        check_width(sum(variable.width for variable in numbers), layout.limits)
        yield data
    except DataError as error:
        encoding = data.encoding if isinstance(error, FeatureError) else source.encoding
        raise faults.refusal(faults.named(error, encoding), source, layout) from None
    finally:
        data.passes.progress.close()
        data.passes.store.close()
