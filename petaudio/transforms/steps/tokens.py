"""Steps that turn text and labels into ids."""

import collections
import difflib
import functools
import numbers
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes, packed_spans
from petaudio.base.checks import require_flag, require_int, suggest
from petaudio.errors import OptionError, PetaudioWarning, TransformError
from petaudio.transforms.fields import Field, Fields, Inputs
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.base import BuiltinStep
from petaudio.transforms.steps.text import as_text

# One for all: a tokenizer may be shared among loaders, and Hugging Face's fast ones fail if two threads enter.
_TOKENIZING = threading.RLock()
_LABELS_SHOWN = 12


@dataclass(frozen=True, kw_only=True)
class Tokenize(BuiltinStep):
    """Turn a row's text into ids, as int64 [tokens], by a list of characters or by a tokenizer.

    Give exactly one of `labels` and `tokenizer`. Null text is an error of its row.

    Args:
        labels: Characters, whose positions are the ids. As in NeMo, the text is first stripped, and a longer label
            stands for a whole word. None by default.
        tokenizer: An object with a method `text_to_ids` (NeMo) or `encode` (Hugging Face, SentencePiece), or a function
            from a text to ids. It adds whatever special tokens it does by default. One thread at a time calls it. None
            by default.
        field: The text to read, "text" by default.
        into: The field to write, "tokens" by default.
        lowercase: Whether the text is lowered before it is looked up in `labels`. True by default.
        unknown_id: The id of a character that is not among `labels`. By default such characters are dropped, with a
            warning if they are most of the text.
        max_tokens: The most ids to keep; later ones are cut off. By default all are kept.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Tokenize(labels=list(" abc"))])
        >>> spec.apply(audio, 16000, text="A cab!")["tokens"].tolist()
        [1, 0, 3, 1, 2]
    """

    labels: Sequence[str] | None = None
    tokenizer: Any = None
    field: str = "text"
    into: str = "tokens"
    lowercase: bool = True
    unknown_id: int | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        if (self.labels is None) == (self.tokenizer is None):
            raise OptionError("text is tokenised by labels or by a tokenizer; give exactly one of them")
        require_flag("lowercase", self.lowercase)
        if self.unknown_id is not None:
            require_int("unknown_id", self.unknown_id, 0)
        if self.max_tokens is not None:
            require_int("max_tokens", self.max_tokens)
        if self.labels is None:
            _encoder(self.tokenizer)
            return
        object.__setattr__(self, "labels", labels := _listed(self.labels))
        if wrong := [label for label in labels if not (isinstance(label, str) and label)]:
            raise OptionError(f"labels has {wrong[0]!r}, where a character is needed; in YAML, put it in quotes")
        if self.lowercase and "".join(label for label in labels if len(label) == 1).isupper():
            raise OptionError("the labels are capitals, which lower-cased text never has; set lowercase=False")

    @property
    def calls_user_code(self) -> bool:
        return self.tokenizer is not None

    def needs(self) -> Collection[str]:
        return (self.field,)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.into: Field(np.int64, (None,))}

    def run(self, piece: Piece) -> None:
        texts = piece.values(self.field)
        if set(map(type, texts)) != {str}:
            texts = piece.each(functools.partial(as_text, self.field), texts)
        ids, lengths = (
            self._spelled(list(texts)) if self.tokenizer is None else _joined(piece.each(self._encoded, texts))
        )
        shapes = Shapes([()] * len(lengths), 0 * lengths + 1, lengths, dtype=ids.dtype)
        piece.columns[self.into] = tokens = Arrays(shapes, ids, packed_spans(shapes)[0])
        if self.max_tokens:
            np.minimum(lengths, self.max_tokens, out=tokens.lengths)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels or ())}

    @functools.cached_property
    def _words(self) -> frozenset[str]:
        return frozenset(label for label in self._ids if len(label) > 1)

    @functools.cached_property
    def _id_of_code(self) -> np.ndarray:
        """The id of each code point, with -1 for a character to drop. The last entry stands for all higher ones."""
        codes = {ord(label): number for label, number in self._ids.items() if len(label) == 1}
        table = np.full(max(codes, default=0) + 2, -1 if self.unknown_id is None else self.unknown_id, np.int64)
        table[list(codes)] = list(codes.values())
        return table

    def _spelled(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Give the ids of all texts end to end, and how many each has."""
        texts = [text.strip().lower() if self.lowercase else text.strip() for text in texts]
        if self._words and not self._words.isdisjoint(" ".join(texts).split(" ")):
            return _joined(list(map(self._with_words, texts)))
        ids, lengths = self._characters("".join(texts)), np.array(list(map(len, texts)), np.int64)
        if len(unknown := (ids < 0).nonzero()[0]):
            if 2 * len(unknown) > len(ids):
                message = (
                    f"most characters of some rows' {self.field!r} are not among the labels, and are dropped; "
                    "give labels that cover the text's alphabet, or set unknown_id"
                )
                warnings.warn(message, PetaudioWarning, stacklevel=1)
            lengths -= np.bincount(lengths.cumsum().searchsorted(unknown, "right"), minlength=len(texts))
            return np.delete(ids, unknown), lengths
        return ids, lengths

    def _with_words(self, text: str) -> np.ndarray:
        space, words = self._characters(" "), text.split(" ")
        parts = [np.array([self._ids[word]]) if word in self._words else self._characters(word) for word in words]
        ids = np.concatenate([each for part in parts for each in (space, part)][1:], dtype=np.int64)
        return ids[ids >= 0]

    def _characters(self, text: str) -> np.ndarray:
        return self._id_of_code.take(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4"), mode="clip")

    def _encoded(self, text: str) -> np.ndarray:
        with _TOKENIZING:
            result = _encoder(self.tokenizer)(text)
            found = result.get("input_ids") if isinstance(result, Mapping) else getattr(result, "ids", result)
            ids = np.array(list(found) if isinstance(found, bytes) else found)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise TransformError(f"the tokenizer returned {result!r:.60}; return a list of whole numbers")
        return ids.astype(np.int64, copy=False)


def _joined(rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate([np.empty(0, np.int64), *rows]), np.array(list(map(len, rows)), np.int64)


def _encoder(tokenizer: Any) -> Callable[[str], Any]:
    if not isinstance(tokenizer, str | type):
        for method in (getattr(tokenizer, "text_to_ids", None), getattr(tokenizer, "encode", None), tokenizer):
            if callable(method):
                return method
    raise OptionError(
        f"tokenizer={tokenizer!r:.60} is not a tokenizer; give a function of one text, or a loaded object with a "
        "method text_to_ids or encode"
    )


@dataclass(frozen=True, kw_only=True)
class EncodeLabel(BuiltinStep):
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

    def __post_init__(self) -> None:
        if self.separator is not None and not (isinstance(self.separator, str) and self.separator):
            raise OptionError(f"separator={self.separator!r} must be some text, such as ','")
        if self.labels is None:
            if self._is_multi_hot:
                raise OptionError(f"{self.field!r} has several classes for a row; give labels=[...] to list them all")
            return
        if isinstance(self.labels, str):
            raise OptionError(f"labels={self.labels!r:.60} must be a list of the classes")
        object.__setattr__(self, "labels", labels := _listed(self.labels))
        ((commonest, count),) = collections.Counter(map(_spelling, labels)).most_common(1)
        if count > 1:
            raise OptionError(f"labels has {commonest!r} {count} times; list each class once")

    def needs(self) -> Collection[str]:
        return (self.field,)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.into: Field(np.float32, (len(self._ids),)) if self._is_multi_hot else Field(np.int64, ())}

    def advice_on_missing(self, name: str, present: Collection[str]) -> str:
        return f"set the recipe's label_column or the step's field: {suggest(name, present)}" * (name == self.field)

    def expanded(self, inputs: Inputs) -> tuple[Sequence[BuiltinStep], Sequence[str]]:
        has_lists = self.field in inputs.lists
        return (_MultiHot(labels=self.labels, field=self.field, into=self.into) if has_lists else self,), ()

    @property
    def _is_multi_hot(self) -> bool:
        return self.separator is not None

    def _positions(self, value: Any) -> list[int]:
        if isinstance(value, str) and self.separator:
            value = [each.strip() for each in value.split(self.separator) if each.strip()]
        return list(map(self._position, value if isinstance(value, list | tuple | np.ndarray) else [value]))

    def run(self, piece: Piece) -> None:
        values = piece.values(self.field)
        if self._is_multi_hot:
            rows = piece.each(self._positions, values)
            targets = np.zeros((len(rows), len(self._ids)), np.float32)
            for target, positions in zip(targets, rows, strict=True):
                target[positions] = 1
            piece.columns[self.into] = Arrays.of_block(targets)
            return
        plain = values.tolist() if isinstance(values, np.ndarray) else values
        if self.labels is None and set(map(type, plain)) == {int} and max(plain) < 1 << 63:
            ids = plain
        elif not set(map(type, plain)) <= {str, int} or None in (ids := list(map(self._ids.get, map(str, plain)))):
            ids = piece.each(self._number if self.labels is None else self._position, values)
        piece.columns[self.into] = np.array(ids, np.int64)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {_spelling(label): number for number, label in enumerate(self.labels or ())}

    def _number(self, value: Any) -> np.int64:
        try:
            if float(value).is_integer():
                return np.int64(int(value if isinstance(value, numbers.Integral) else float(value)))
        except (TypeError, ValueError):
            pass
        raise TransformError(
            f"{self.field} is {_spelling(value)!r:.60}, which is not a whole number; give labels=[...] to number "
            "the classes"
        )

    def _position(self, value: Any) -> int:
        label = _spelling(value)
        if value is not None and label in self._ids:
            return self._ids[label]
        known = list(self._ids)
        shown = ", ".join(map(repr, known[:_LABELS_SHOWN])) + (", ..." if len(known) > _LABELS_SHOWN else "")
        close = "".join(f"did you mean {name!r}? " for name in difflib.get_close_matches(label, known, n=1))
        raise TransformError(
            f"{self.field} is {label!r:.60}, which is not among the labels ({shown}); {close}add it, or correct the row"
        )


@dataclass(frozen=True, kw_only=True)
class _MultiHot(EncodeLabel):
    title, _is_multi_hot = "EncodeLabel", True


def _spelling(label: Any) -> str:
    """Spell a label as text: the same for 3, 3.0 and "3", since formats and YAML differ in which they make of it."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def _listed(labels: Any) -> tuple[Any, ...]:
    if not isinstance(labels, Iterable) or isinstance(labels, Mapping | Set) or not (listed := tuple(labels)):
        raise OptionError(f"labels={labels!r:.60} must be a list, in the order of the ids, and not an empty one")
    return listed
