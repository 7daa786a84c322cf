"""Turning classes into ids."""

import collections
import difflib
import numbers
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays
from petaudio.base.checks import suggest
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import NUMBER, Field, Schema
from petaudio.transforms.step import Memory, Step

_LABELS_SHOWN = 12


class Classes:
    """A list of `labels`, whose positions are their ids. The values 3, 3.0 and "3" are the same class."""

    def __init__(self, labels: Any) -> None:
        if isinstance(labels, str):
            raise OptionError(f"labels={labels!r:.60} must be a list of the classes")
        self.labels = listed_labels(labels)
        ((commonest, count),) = collections.Counter(map(_spelling, self.labels)).most_common(1)
        if count > 1:
            raise OptionError(f"labels has {commonest!r} {count} times; list each class once")
        self.ids = {_spelling(label): number for number, label in enumerate(self.labels)}

    def position(self, what: str, value: Any) -> int:
        label = _spelling(value)
        if value is not None and label in self.ids:
            return self.ids[label]
        known = list(self.ids)
        shown = ", ".join(map(repr, known[:_LABELS_SHOWN])) + (", ..." if len(known) > _LABELS_SHOWN else "")
        close = "".join(f"did you mean {name!r}? " for name in difflib.get_close_matches(label, known, n=1))
        raise TransformError(
            f"{what} is {label!r:.60}, which is not among the labels ({shown}); {close}add it, or correct the row"
        )


@dataclass(kw_only=True)
class EncodeLabel(Step):
    """Turn a row's class into an int64 id, or its several classes into multi-hot targets.

    A column of lists, or of texts with a `separator`, gives float32 [classes], with 1 for each of the row's classes.
    That needs `labels`. The values 3, 3.0 and "3" are the same class.

    Args:
        labels: All classes, in the order of their ids. Any other class is an error of its row. By default the column
            must hold whole numbers, which are the ids.
        field: The column of classes, "label" by default.
        into: The field to write, "label" by default.
        separator: The text between a row's classes, such as "," for AudioSet's. By default a text is one class.

    Examples:
        >>> encode = steps.EncodeLabel(labels=["cat", "dog", "owl"])
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), encode])
        >>> int(spec.apply(audio, 16000, label="owl")["label"])
        2
        >>> spec.apply(audio, 16000, label=["cat", "owl"])["label"].tolist()
        [1.0, 0.0, 1.0]
    """

    labels: Sequence[Any] | None = None
    field: str = "label"
    into: str = "label"
    separator: str | None = None

    memory = Memory()

    def __post_init__(self) -> None:
        if self.separator is not None and not (isinstance(self.separator, str) and self.separator):
            raise OptionError(f"separator={self.separator!r} must be some text, such as ','")
        self._classes = None if self.labels is None else Classes(self.labels)
        if self._classes:
            self.labels = self._classes.labels

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        is_list_column = schema.inputs and self.field in schema.inputs.lists and not schema.is_open
        self._is_multi_hot = bool(self.separator or is_list_column)
        if self._is_multi_hot and not self.labels:
            raise OptionError(f"{self.field!r} has several classes for a row; give labels=[...] to list them all")
        choices = suggest(self.field, schema.inputs.visible if schema.inputs else ())
        schema.advice[self.field] = f"set the recipe's label_column or the step's field: {choices}"
        schema[self.into] = Field(np.float32, (len(self.labels or ()),)) if self._is_multi_hot else NUMBER

    def run(self, piece: Piece) -> None:
        values = piece.values(self.field)
        if not self._is_multi_hot:
            ids = self._ids_at_once(values.tolist() if isinstance(values, np.ndarray) else values)
            ids = ids or piece.each(self._id, values)
            piece.columns[self.into] = np.array(ids, np.int64)
            return
        rows = piece.each(self._ids, values)
        targets = np.zeros((len(rows), len(self.labels or ())), np.float32)
        for target, positions in zip(targets, rows, strict=True):
            target[positions] = 1
        piece.columns[self.into] = Arrays.of_block(targets)

    def _ids_at_once(self, values: list[Any]) -> list[Any] | None:
        """Find the ids of plain texts or whole numbers, unless one of them needs a closer look."""
        kinds = {type(value) for value in values}
        if not self._classes:
            return values if kinds == {int} and max(values) < 1 << 63 else None
        ids = [self._classes.ids.get(str(value)) for value in values]
        return ids if kinds <= {str, int} and None not in ids else None

    def _ids(self, value: Any) -> list[int]:
        if isinstance(value, str) and self.separator:
            value = [each.strip() for each in value.split(self.separator) if each.strip()]
        return [self._id(each) for each in (value if isinstance(value, list | tuple | np.ndarray) else [value])]

    def _id(self, value: Any) -> Any:
        if self._classes:
            return self._classes.position(self.field, value)
        try:
            if float(value).is_integer():
                return np.int64(int(value if isinstance(value, numbers.Integral) else float(value)))
        except (TypeError, ValueError):
            pass
        raise TransformError(
            f"{self.field} is {_spelling(value)!r:.60}, which is not a whole number; give labels=[...] to number "
            "the classes"
        )


def _spelling(label: Any) -> str:
    """Spell a label as text: the same for 3, 3.0 and "3", since formats and YAML differ in which they make of it."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def listed_labels(labels: Any) -> tuple[Any, ...]:
    is_ordered = isinstance(labels, Iterable) and not isinstance(labels, Mapping | Set)
    listed = tuple(labels) if is_ordered else ()
    if not listed:
        raise OptionError(f"labels={labels!r:.60} must be a list, in the order of the ids, and not an empty one")
    return listed
