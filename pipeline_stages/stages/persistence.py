"""`save`, `load` and pickling for every stage."""

import copy
import functools
import time
from dataclasses import replace
from typing import Any, Self

from pyspark.ml.param import Params
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter

from ..model.saved.folder import Saved
from ..model.saved.schema import Contents
from ..spark.saving import files
from ..spark.saving.tables import SparkFolder


class Persistent(Params, MLWritable, MLReadable[Any]):
    def write(self) -> MLWriter:
        return Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return Reader(cls)

    @classmethod
    def load(cls, path: str) -> Self:
        return cls.read().load(path)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a deep copy holds what a saved stage does, and so no DataFrame."""
        saved = self._saved()
        read: Any = saved.contents.matrices
        contents = replace(saved.contents, matrices=read and functools.partial(dict, read()))
        return type(self)._restored, (Saved(saved.metadata, contents),)

    def __copy__(self) -> Self:
        """The shallow copy that `Params.copy` starts from."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _saved(self) -> Saved:
        return Saved(self._metadata(), self._contents())

    def _metadata(self) -> dict[str, Any]:
        maps = {"paramMap": self._paramMap, "defaultParamMap": self._defaultParamMap}
        params = {
            key: {p.name: _plain(value) for p, value in values.items()}
            for key, values in maps.items()
        }
        return {"class": class_name(type(self)), "uid": self.uid, **params}

    @classmethod
    def _restored(cls, saved: Saved) -> Self:
        metadata = {
            key: copy.deepcopy(saved.metadata[key])
            for key in ("uid", "paramMap", "defaultParamMap")
        }
        stage = cls._from_contents(saved.contents)._resetUid(metadata["uid"])
        return stage._setDefault(**metadata["defaultParamMap"])._set(**metadata["paramMap"])

    def _contents(self) -> Contents:
        """What to save beside the params."""
        return Contents()

    @classmethod
    def _from_contents(cls, contents: Contents) -> Self:
        return cls()


class Writer(MLWriter):
    def __init__(self, stage: Persistent) -> None:
        super().__init__()
        self.stage = stage

    def save(self, path: str) -> None:
        saved = self.stage._saved()
        stamps = {"timestamp": round(time.time() * 1000), "sparkVersion": self.sparkSession.version}
        stamped = Saved(saved.metadata | stamps, saved.contents)
        files.write(self.sparkSession, str(path), stamped, self.shouldOverwrite)


class Reader[S: Persistent](MLReader[S]):
    def __init__(self, kind: type[S]) -> None:
        super().__init__()
        self.kind = kind

    def load(self, path: str) -> S:
        saved = SparkFolder(str(path), self.sparkSession).read()
        if saved.metadata["class"] != class_name(self.kind):
            raise ValueError(
                f"{path} holds a {saved.metadata['class']}, not a {self.kind.__name__}. "
                "Load it with its own class."
            )
        return self.kind._restored(saved)


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _plain(value: Any) -> Any:
    """A param's value as JSON holds it. Its converter takes that back."""
    if isinstance(value, Persistent):
        return value._metadata()
    return value.toArray().tolist() if hasattr(value, "toArray") else value
