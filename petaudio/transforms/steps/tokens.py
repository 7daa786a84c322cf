"""Turning text into ids."""

import functools
import threading
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes, packed_spans
from petaudio.base.checks import require_flag, require_int
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Memory, Step
from petaudio.transforms.steps.labels import listed_labels
from petaudio.transforms.steps.text import as_text

# One for all: a tokenizer may be shared among loaders, and Hugging Face's fast ones fail if two threads enter.
_TOKENIZING = threading.RLock()
# The labels that stand for the space between words, in Kaldi, wav2vec 2.0, SentencePiece and ESPnet.
_SPACE_LABELS = (" ", "|", "\u2581", "<space>")
_SPACES = " \t\n\v\f\r\x85\xa0\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_APOSTROPHES = "\u2018\u2019\u02bc"
# Unicode counts these as punctuation, and people read them aloud.
_SPOKEN_MARKS = "#%&@\xa7\u2030"
_UNKNOWN = -1


class SpellingError(TransformError):
    """A text has a character that is spoken, and that the labels lack."""


@functools.cache
def is_spoken(character: str) -> bool:
    """Whether a character is a letter, an accent, a digit or a symbol, and not punctuation or a space."""
    category = unicodedata.category(character)
    return character in _SPOKEN_MARKS or category[0] in "LMN" or category in ("Sc", "Sm", "So")


@dataclass(kw_only=True)
class Tokenize(Step):
    """Turn a row's text into ids, as int64 [tokens], by a list of characters or by a tokenizer.

    Give exactly one of `labels` and `tokenizer`. Null text is an error of its row.

    Punctuation that `labels` lacks is dropped. A letter, an accent, a digit or a symbol such as "%" is spoken, so a
    loader refuses text with one that they lack, when it is made. Where the labels have no space, "|", "\u2581" or
    "<space>" stands for it.

    Args:
        labels: Characters, whose positions are the ids. As in NeMo, the text is first stripped, and a longer label
            stands for a whole word. None by default.
        tokenizer: An object with a method `text_to_ids` (NeMo) or `encode` (Hugging Face, SentencePiece), or a function
            from a text to ids. It adds whatever special tokens it does by default. One thread at a time calls it. None
            by default.
        field: The text to read, "text" by default.
        into: The field to write, "tokens" by default.
        lowercase: Whether the text is lowered before it is looked up in `labels`. True by default.
        unknown_id: The id of every character that is not among `labels`, punctuation too. None by default.
        drop_unknown: Whether spoken characters that are not among `labels` are dropped. False by default.
        strip_accents: Whether a letter that is not among `labels` may lose its accents. False by default.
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
    drop_unknown: bool = False
    strip_accents: bool = False
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        if (self.labels is None) == (self.tokenizer is None):
            raise OptionError("text is tokenised by labels or by a tokenizer; give exactly one of them")
        for name in ("lowercase", "drop_unknown", "strip_accents"):
            require_flag(name, getattr(self, name))
        if self.unknown_id is not None:
            require_int("unknown_id", self.unknown_id, 0)
            if self.drop_unknown:
                raise OptionError("unknown_id keeps the characters that drop_unknown drops; give one of them")
        if self.max_tokens is not None:
            require_int("max_tokens", self.max_tokens)
        if self.labels is None:
            _encoder(self.tokenizer)
            if self.unknown_id is not None or self.drop_unknown or self.strip_accents:
                raise OptionError(
                    "unknown_id, drop_unknown and strip_accents act on labels, and a tokenizer has its own rules; "
                    "leave them out"
                )
            return
        self.labels = listed_labels(self.labels)
        for label in self.labels:
            if not (isinstance(label, str) and label):
                raise OptionError(f"labels has {label!r}, where a character is needed; in YAML, put it in quotes")
        if self.lowercase and "".join(label for label in self.labels if len(label) == 1).isupper():
            raise OptionError("the labels are capitals, which lower-cased text never has; set lowercase=False")
        self.memory = Memory()
        self._ids = {label: number for number, label in enumerate(self.labels)}
        self._words = frozenset(label for label in self.labels if len(label) > 1)
        self._initials = {word[0] for word in self._words}
        self._id_of_code = self._table()

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        schema.derive(self.into, Field(np.int64, (None,)), self.field)

    def run(self, piece: Piece) -> None:
        texts = piece.values(self.field)
        if any(type(text) is not str for text in texts):
            texts = piece.each(functools.partial(as_text, self.field), texts)
        ids, lengths = self._spell(piece, list(texts)) if self.labels else _joined(piece.each(self._encoded, texts))
        shapes = Shapes.mono(lengths, dtype=ids.dtype)
        tokens = Arrays(shapes, ids, packed_spans(shapes)[0])
        if self.max_tokens:
            np.minimum(lengths, self.max_tokens, out=tokens.lengths)
        piece.columns[self.into] = tokens

    @property
    def refuses_characters(self) -> bool:
        return self.labels is not None and self.unknown_id is None and not self.drop_unknown

    def lacks(self, character: str) -> bool:
        """Whether a character of a text may be one that is spoken and has no label."""
        text = character.lower() if self.lowercase else character
        if self.strip_accents and text not in self._ids:
            text = _without_accents(text)
        return bool(self._lacking(self._lookup(text), text))

    def _table(self) -> np.ndarray:
        """Make the id of each code point. The last entry stands for all higher ones."""
        space = next((self._ids[label] for label in _SPACE_LABELS if label in self._ids), _UNKNOWN)
        ids = dict.fromkeys(_SPACES, space) | dict.fromkeys(_APOSTROPHES, self._ids.get("'", _UNKNOWN))
        ids |= {label: number for label, number in self._ids.items() if len(label) == 1}
        table = np.full(ord(max(ids)) + 2, _UNKNOWN, np.int64)
        table[[ord(character) for character in ids]] = list(ids.values())
        return table

    def _prepared(self, text: str) -> str:
        return text.strip().lower() if self.lowercase else text.strip()

    def _lookup(self, text: str) -> np.ndarray:
        return self._id_of_code.take(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4"), mode="clip")

    def _lacking(self, ids: np.ndarray, text: str) -> set[str]:
        """Find the spoken characters that have no id."""
        unknown = {text[place] for place in (ids < 0).nonzero()[0].tolist()}
        return {character for character in unknown if is_spoken(character)}

    def _spell(self, piece: Piece, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Give the ids of all texts end to end, and how many each has. Only a few texts need a closer look."""
        prepared = [self._prepared(text) for text in texts]
        joined = "".join(prepared)
        ids = self._lookup(joined)
        lengths = np.array([len(text) for text in prepared], np.int64)
        lacking = self._lacking(ids, joined)
        if self.unknown_id is not None:
            ids[ids < 0] = self.unknown_id
        elif len(unknown := np.flatnonzero(ids < 0)):
            lengths -= np.bincount(lengths.cumsum().searchsorted(unknown, "right"), minlength=len(texts))
            ids = ids[ids >= 0]
        if not lacking and not any(initial in joined for initial in self._initials):
            return ids, lengths

        def spelled(text: str, own: str, stop: int, length: int) -> np.ndarray:
            is_plain = lacking.isdisjoint(own) and self._words.isdisjoint(own.split(" "))
            return ids[stop - length : stop] if is_plain else self._spelled(text)

        return _joined(piece.each(spelled, texts, prepared, lengths.cumsum().tolist(), lengths.tolist()))

    def _spelled(self, text: str) -> np.ndarray:
        parts = []
        for word in self._prepared(text).split(" "):
            parts.append(self._lookup(" "))
            parts.append(np.array([self._ids[word]]) if word in self._words else self._spelled_word(word, text))
        ids = np.concatenate(parts[1:], dtype=np.int64)
        return ids[ids >= 0] if self.unknown_id is None else np.where(ids < 0, self.unknown_id, ids)

    def _spelled_word(self, word: str, text: str) -> np.ndarray:
        """Look a word up as it is written, or else with its accents joined to their letters, apart, or gone."""
        joined = unicodedata.normalize("NFC", word)
        forms = [word, joined, unicodedata.normalize("NFD", word)]
        if self.strip_accents:
            joined = "".join(letter if letter in self._ids else _without_accents(letter) for letter in joined)
            forms.append(joined)
        for form in forms:
            ids = self._lookup(form)
            if not self._lacking(ids, form):
                return ids
        ids = self._lookup(joined)
        if self.refuses_characters:
            lacking = ", ".join(map(repr, sorted(self._lacking(ids, joined))))
            raise SpellingError(
                f"its {self.field} {text!r:.120} has {lacking}, which the labels lack; add to the labels, or spell "
                "such text out with text_fn or MapText. To train without such characters, set unknown_id or "
                "drop_unknown=True"
            )
        return ids

    def _encoded(self, text: str) -> np.ndarray:
        with _TOKENIZING:
            result = _encoder(self.tokenizer)(text)
            found = result.get("input_ids") if isinstance(result, Mapping) else getattr(result, "ids", result)
            ids = np.array(list(found) if isinstance(found, bytes) else found)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise TransformError(f"the tokenizer returned {result!r:.60}; return a list of whole numbers")
        return ids.astype(np.int64, copy=False)


def _joined(rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate([np.empty(0, np.int64), *rows]), np.array([len(row) for row in rows], np.int64)


def _encoder(tokenizer: Any) -> Callable[[str], Any]:
    if not isinstance(tokenizer, str | type):
        for method in (getattr(tokenizer, "text_to_ids", None), getattr(tokenizer, "encode", None), tokenizer):
            if callable(method):
                return method
    raise OptionError(
        f"tokenizer={tokenizer!r:.60} is not a tokenizer; give a function of one text, or a loaded object with a "
        "method text_to_ids or encode"
    )


def _without_accents(letter: str) -> str:
    return "".join(part for part in unicodedata.normalize("NFD", letter) if not unicodedata.combining(part))
