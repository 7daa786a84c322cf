"""Specs: Petastorm's description of a transform, and the chain of steps that one of petaudio's holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from petaudio.base.checks import require_names
from petaudio.dataset.columns import (
    ENCODED,
    POINTER_COLUMNS,
    ROW_INDEX,
    audio_prefixes,
    is_bookkeeping,
    pointer_prefixes,
)
from petaudio.errors import OptionError
from petaudio.transforms.schema import Inputs, Schema
from petaudio.transforms.step import Step
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.padding import Pad

SPEC_ATTRIBUTES = ("func", "edit_fields", "removed_fields", "selected_fields")


class TransformSpec:
    """A transform spec says what a loader makes of the rows that it reads.

    `make_transform_spec` makes one from a recipe or from steps. Make one directly to run a function over a pandas
    DataFrame of a few rows. The arguments are Petastorm's, and Petastorm's own class works in petaudio too.

    Several threads call `func` at once. It is also called on a few rows when a loader is made, to measure it, and on
    parts of a frame that fails, to find the row. The loader's `frame_rows` sets the size of a frame.

    Args:
        func: A function that takes a DataFrame and treats its rows independently. It returns a DataFrame, or a dict of
            arrays, tensors or lists with an entry for each row, and may drop or add rows. Values keep the dtype that it
            gives them. By default rows stay as they are.
        edit_fields: The fields that `func` writes, each as `(name, numpy_dtype, shape, nullable)` with None for an axis
            that varies. Petastorm's readers need them. By default none is declared.
        removed_fields: The fields to leave out of the batch. By default there are none.
        selected_fields: In place of `removed_fields`, the fields that the batch has, in this order. By default it has
            all.

    Examples:
        >>> def count_words(frame):
        ...     return frame.assign(words=[len(text.split()) for text in frame["text"]])
        >>> spec = petaudio.TransformSpec(count_words, [("words", np.int64, (), False)], selected_fields=["words"])
        >>> next(iter(petaudio.make_torch_dataloader(dataset, spec, batch_size=4)))
        {'words': tensor([2, 2, 2, 2])}
    """

    def __init__(
        self,
        func: Callable[[Any], Any] | None = None,
        edit_fields: Sequence[Sequence[Any]] | None = None,
        removed_fields: Sequence[str] | None = None,
        selected_fields: Sequence[str] | None = None,
    ) -> None:
        if func is not None and not callable(func):
            raise OptionError(f"func={func!r:.80} must be a function; for a recipe or steps use make_transform_spec")
        if removed_fields is not None and selected_fields is not None:
            raise OptionError("removed_fields and selected_fields exclude each other; give one of them")
        for entry in edit_fields or ():
            if not (isinstance(entry, tuple | list) and len(entry) >= 3 and isinstance(entry[2], tuple | list | None)):
                raise OptionError(f"edit_fields has {entry!r}; write each as (name, numpy_dtype, shape, nullable)")
        self.func = func
        self.edit_fields = list(edit_fields or ())
        self.removed_fields = list(require_names("removed_fields", removed_fields or ()))
        self.selected_fields = (
            None if selected_fields is None else list(require_names("selected_fields", selected_fields))
        )

    def apply(self, audio: Any, sample_rate: int, **columns: Any) -> dict[str, Any]:
        """Give one clip the fields that a loader would, so that serving gets what training got.

        It needs no dataset and no torch, and works for the specs of `make_transform_spec`. Random steps always draw
        alike here, so make the spec with `training=False`.

        Args:
            audio: The samples, as floats from -1 to 1 in the shape [samples] or [channels, samples].
            sample_rate: Their rate in Hz.
            **columns: The row's other values by name, such as `text="..."`, and the samples of its other recordings.
                Fields that need a value which is not given are left out.

        Returns:
            The row's fields by name, as numpy values and text. They have no axis for the batch, and no padding.

        Examples:
            >>> spec = petaudio.make_transform_spec("asr", labels=list(" abc"))
            >>> list(spec.apply(audio, 16000))
            ['audio', 'audio_lengths']
            >>> spec.apply(audio, 16000, text="cab")["tokens"].tolist()
            [3, 1, 2]
        """
        raise OptionError(
            "apply(audio, sample_rate) needs a spec from make_transform_spec, and this one is for tables of rows; "
            "run it on a table with petaudio.apply(table, spec)"
        )


def require_spec(spec: Any) -> None:
    if spec is not None and not all(hasattr(spec, name) for name in SPEC_ATTRIBUTES):
        raise OptionError(
            f"transform_spec={spec!r:.60} is not a spec; make one with petaudio.make_transform_spec(recipe) "
            "or petaudio.TransformSpec(func)"
        )


@dataclass(frozen=True)
class Chain:
    """Some steps. A batch has `outputs`, every column if `keep_all`, and what functions write; less `removed`.

    An `optional` output is left out where the row has no such field. A chain whose steps depend on a dataset's audio
    columns gives way to the one that `for_inputs` makes.
    """

    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    keep_all: bool = False
    removed: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()
    timed: tuple[str, ...] = ()
    training: bool | None = None
    for_inputs: Callable[[Inputs], "Chain"] | None = None

    @property
    def loaders(self) -> list[LoadAudio]:
        return [step for step in self.steps if isinstance(step, LoadAudio)]

    def first_schema(self, inputs: Inputs | None) -> Schema:
        """Describe a row before the first step."""
        schema = Schema(inputs, self.timed, self.training)
        pads = {step.field: step for step in self.steps if type(step) is Pad}
        schema.time_first = frozenset(name for name, pad in pads.items() if pad.pads_first_axis)
        return schema


def chain_of(spec: Any) -> Chain | None:
    """Find the chain that a spec's function runs, if `make_transform_spec` made that function."""
    chain = getattr(getattr(spec, "func", None), "chain", None)
    return chain if isinstance(chain, Chain) else None


def audio_loaders(spec: Any) -> list[LoadAudio]:
    chain = chain_of(spec)
    return chain.loaders if chain else []


def audio_loader(spec: Any) -> LoadAudio | None:
    """Find the first step of a spec that loads audio."""
    return next(iter(audio_loaders(spec)), None)


def other_loaded_columns(spec: Any) -> tuple[str, ...]:
    """Name the columns that a spec's later steps load audio from."""
    first, *later = [step.column for step in audio_loaders(spec)] or [None]
    return tuple(dict.fromkeys(name for name in later if name and name != first))


def hidden_columns(spec: Any, names: Sequence[str]) -> frozenset[str]:
    """Name the columns that a spec gets only by name: bookkeeping, and the clips' bytes if it decodes them anyway."""
    hidden = {name for name in names if is_bookkeeping(name)}
    hidden.update(prefix + name for prefix in pointer_prefixes(names) for name in POINTER_COLUMNS)
    if audio_loader(spec):
        hidden.update(prefix + ENCODED for prefix in audio_prefixes(names))
    return frozenset(hidden)


def wants_row_index(spec: Any, names: Sequence[str]) -> bool:
    chain = chain_of(spec)
    return chain is not None and ROW_INDEX in chain.outputs and ROW_INDEX not in names
