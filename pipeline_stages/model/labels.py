"""The names that MLlib's encoders give to the slots of a vector."""

from collections.abc import Mapping, Set
from typing import NamedTuple


class Label(NamedTuple):
    """Such as "age", "sex_male" or "sex_male:age"."""

    text: str
    is_level: bool = False

    def factor(self, frame: Set[str]) -> str:
        """What a formula would call it: "age", "sex" or "sex:age". Empty if `frame` has none.

        A vector's metadata do not say, so this goes by the names of the frame's columns.
        """
        if self.is_level:
            return _longest_stem(self.text.rpartition("_")[0], frame)
        parts = [_longest_stem(part, frame) for part in self.text.split(":")]
        return ":".join(parts) if all(parts) else _longest_stem(self.text, frame)


def check_same_features(fitted: Mapping[int, str], given: Mapping[int, Label]) -> None:
    """Refuses names, by position, that clearly are not the model's. New names alone are fine."""
    places = {name: at for at, name in fitted.items()}
    for at, label in sorted(given.items()):
        expected = fitted.get(at, label.text)
        is_moved = label.text in places and at in fitted
        if expected != label.text and (is_moved or _is_other_level(expected, label)):
            raise ValueError(
                f"Feature {at} is {label.text!r} here, but was {expected!r} in the fit. Assemble "
                "the features in the same order, with the encoders that were fitted then."
            )


def _is_other_level(expected: str, label: Label) -> bool:
    """Renaming a column keeps its levels' endings. Mere positions say nothing against a name."""
    ours, theirs = (name.rpartition("_")[2] for name in (expected, label.text))
    return label.is_level and ours != theirs and ours.isdigit() == theirs.isdigit()


def _longest_stem(name: str, frame: Set[str]) -> str:
    while name and name not in frame:
        name = name.rpartition("_")[0]
    return name
