"""The base classes of steps: the one that users derive from, and the one that the built-in steps do."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.errors import OptionError
from petaudio.transforms.fields import Field, Fields, Inputs
from petaudio.transforms.piece import Piece

if TYPE_CHECKING:
    from torch import Tensor

# By name: the `Shapes` of fields whose lengths are known, and the columns that have been read.
Known = Mapping[str, Any]


class ExtraBytes(NamedTuple):
    """Memory that a step takes beyond its arrays: `held` once, and in each `worker`, and more `per_second` of a row."""

    held: int = 0
    worker: int = 0
    per_second: int = 0


class Step:
    """A step changes one row of a batch. Derive from this class and write `apply` to make one of your own.

    Every built-in step is a `Step` too. For a single function, `Map` is shorter. Several threads call `apply` at once,
    and it is also called on a few rows when a loader is made, to measure it.

    Attributes:
        reads: The fields that `apply` uses, so that other columns need not be read. By default every column is.
        writes: What `apply` returns, as `{name: (dtype, shape)}` with None for an axis that varies. Petastorm's readers
            need it, and petaudio's loader does not. By default nothing is declared.
        before_features: Where the step runs if it stands beside a recipe; see `Map`. Set it to True in an augmentation
            of the waveform, so that the recipe's features are made of the changed audio. None by default.

    Examples:
        >>> class FlipPolarity(steps.Step):
        ...     reads = ["audio"]
        ...     before_features = True
        ...
        ...     def apply(self, row, random):
        ...         return {"audio": -row["audio"] if random.random() < 0.5 else row["audio"]}
        >>> spec = petaudio.make_transform_spec(["asr", FlipPolarity()])
        >>> np.array_equal(abs(spec.apply(audio, 16000)["audio"]), abs(audio))
        True
    """

    reads: Sequence[str] | None = None
    writes: Mapping[str, tuple[Any, Sequence[int | None]]] | None = None
    before_features: bool | None = None

    def apply(self, row: dict[str, Any], random: np.random.Generator) -> Mapping[str, Any]:
        """Compute the fields to set in one row.

        Args:
            row: The row's fields by name, as numpy values and text. Nothing is padded yet.
            random: A numpy generator that depends on the seed, the epoch and the row alone. Draw from it, and a run is
                repeatable with any number of workers.

        Returns:
            A dict of fields, which join the row and the batch. Return the same names for every row.

        Examples:
            >>> class Peak(steps.Step):
            ...     def apply(self, row, random):
            ...         return {"peak": float(abs(row["audio"]).max())}
            >>> Peak().apply({"audio": np.array([0.25, -0.5])}, np.random.default_rng(0))
            {'peak': 0.5}
        """
        raise OptionError(f"{type(self).__name__} has no apply of its own; put it in a list for make_transform_spec")


class BuiltinStep(Step):
    """A step that works on a whole piece at once. Subclasses are frozen dataclasses, and these methods are internal.

    A step has three parts. `describe` runs once. `output_shapes` gives lengths before any audio is read. `run` checks
    a piece's rows, allocates its outputs, and hands `piece.compute` the function that fills them. A row's own fault
    makes it fail through the piece; an OptionError is the spec's fault, and ends the loader.
    """

    # Whether `run` makes temporary arrays as large as a row.
    copies_rows: ClassVar[bool] = False

    @property
    def title(self) -> str:
        """The step's name in messages, and among a loader's stages."""
        return type(self).__name__

    @property
    def calls_user_code(self) -> bool:
        return False

    @property
    def runs_ahead(self) -> bool:
        """Whether `run` is quick and touches arrays only through `piece.compute`, so that it can take a whole batch."""
        return not self.calls_user_code

    @property
    def writes_more(self) -> bool:
        """Whether it may write fields that it does not describe."""
        return False

    @property
    def drops_rows(self) -> bool:
        return False

    @property
    def accepts_nulls(self) -> bool:
        """Whether a conversion may keep a row in which a column that this needs is null."""
        return False

    def extra_bytes(self) -> ExtraBytes:
        return ExtraBytes()

    def expanded(self, inputs: Inputs) -> "tuple[Sequence[BuiltinStep], Sequence[str]]":
        """Give the steps that this one stands for with a dataset's columns, and any outputs that those add."""
        return (self,), ()

    def among(self, fields: Collection[str], open_ended: bool) -> "BuiltinStep | None":
        """Choose the step to run, if any, where a row has `fields`, and if `open_ended`, whatever a function added."""
        return self

    def bind(self, inputs: Inputs) -> "BuiltinStep":
        """Make this step ready for one dataset."""
        return self

    def limited(self, seconds: float) -> "BuiltinStep":
        """Make a bound step read no more than `seconds` of any clip."""
        return self

    def needs(self) -> Collection[str] | None:
        """Name the fields that it reads; None stands for all."""
        raise NotImplementedError

    def advice_on_missing(self, name: str, present: Collection[str]) -> str:
        """Say what to do where rows lack a field and have those `present`, if this step knows of a remedy."""
        return ""

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        """Describe the fields that it writes, given those that earlier steps wrote."""
        return {}

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        """Give each row's shape in the arrays that it writes, exactly or as an upper bound, if `known` tells.

        A field that is left as it is has the very object that `known` has.
        """
        return {}

    def run(self, piece: Piece) -> None:
        """Write its fields into a piece, which has at least one row."""
        raise NotImplementedError

    def runs_on_device(self, fields: Fields, on_device: Collection[str]) -> bool:
        """Whether it has a device form for these fields, of which some are `on_device` already."""
        return False

    @property
    def device_argument_count(self) -> int:
        return 0

    def device_arguments(self, piece: Piece, fields: Fields) -> tuple[Mapping[str, Shapes], np.ndarray]:
        """Do the host's part of the device form: check the rows, and make their random draws.

        `fields` describes what the step writes. Returns the shapes of that, and the arguments as [rows, count].
        """
        raise NotImplementedError

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        """Do the device's part on padded `values`. The first of a row's arguments is its output's length."""
        raise NotImplementedError
