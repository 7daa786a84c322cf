"""What is known of a row's fields before any row is read."""

import copy
import dataclasses
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.base.arrow import LIST_TYPES
from petaudio.base.checks import suggest
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.dataset.columns import ENCODED, TAR, pointer_prefixes
from petaudio.errors import OptionError
from petaudio.storage.files import Storage


@dataclass(frozen=True)
class Field:
    """The type of one row's value in a field, which a step declares in its method `bind`.

    Args:
        dtype: Its numpy type. None, the default, says that it is not known.
        shape: Its shape, with None for an axis that varies, and () for one number or text. None, the default, says that
            not even its axes are known.
        time_axis: -1, the default, or 0 for [frames, bands]. It is None where a function may have transposed it.
        sample_rate: Its samples or frames in a second, where a step such as `Resample` has given all rows the same.
            None by default.
        first_frame: For features, the time of the first frame's centre, counted in frames. The default is 0.
        stacks: Whether rows are expected to have one shape, although `shape` cannot tell it. False by default.

    Examples:
        >>> steps.Field(np.float32, (80, None)).with_length(100).shape
        (80, 100)
    """

    dtype: Any = None
    shape: tuple[int | None, ...] | None = None
    time_axis: int | None = -1
    sample_rate: float | None = None
    first_frame: float = 0.0
    stacks: bool = False

    @property
    def fixed(self) -> bool:
        """Whether every axis has a known size."""
        return self.shape is not None and None not in self.shape

    @property
    def length(self) -> int | None:
        """The size of the time axis, if all rows have the same."""
        return self.shape[self.time_axis] if self.shape and self.time_axis is not None else None

    def with_length(self, length: int | None) -> "Field":
        """Give the same field with another size on its time axis; None is one that varies."""
        if not self.shape or self.time_axis is None:
            return dataclasses.replace(self, shape=None, stacks=False)
        shape = list(self.shape)
        shape[self.time_axis] = length
        return dataclasses.replace(self, shape=tuple(shape), stacks=False)


NUMBER = Field(np.int64, ())
TEXT = Field(np.str_, ())
UNKNOWN = Field()


@dataclass(frozen=True)
class Inputs:
    """A dataset's columns, and where their audio is.

    `audio_column` names the audio, and `audio_uri` was resolved from it if there is such a column.
    `audio_root` was asked for and overrides `audio_uri`; `default_root` serves where there is neither.
    `path_map` has prefixes and what replaces them. A dataset that has `moved` has its folder then and now.
    A row fails if more than `most_samples` have to be decoded for it. `lists` are the columns of lists.
    The `hidden` columns reach a batch or a user's function only if the spec names them.
    """

    names: Sequence[str]
    audio_column: str | None = None
    audio_root: str | None = None
    default_root: str | None = None
    storage: Storage = field(default_factory=Storage)
    path_map: Sequence[tuple[str, str]] = ()
    moved: tuple[str, str] | None = None
    most_samples: int | None = None
    lists: frozenset[str] = frozenset()
    hidden: frozenset[str] = frozenset()

    @property
    def readable(self) -> list[str]:
        """The `names`, and beside each pointer to stored audio the `audio_encoded` that can be read through it."""
        encoded = {prefix + TAR: prefix + ENCODED for prefix in pointer_prefixes(self.names)}
        return list(dict.fromkeys(each for name in self.names for each in (encoded.get(name, name), name)))

    @property
    def visible(self) -> list[str]:
        """The columns that are meant where a spec takes all of them."""
        return [name for name in self.readable if name not in self.hidden]

    def require(self, wanted: Iterable[str], by: str) -> None:
        names = set(self.readable)
        for name in wanted:
            if name not in names:
                raise OptionError(f"{by} needs {name!r}, which is not a column; {suggest(name, self.visible)}")


def list_columns(schema: pa.Schema) -> frozenset[str]:
    return frozenset(each.name for each in schema if each.type.id in LIST_TYPES)


class Schema:
    """The fields of a row where a step stands. In `bind`, `schema[name]` looks one up, and assigning declares one.

    Of a dataset's own columns, and of what a function returns without declaring it, only the names are known. When the
    spec is made there is no dataset yet, and `inputs` is None.

    Attributes:
        training: What `make_transform_spec` was given: True, False, or None if it was not told.
        timed: The names of the timed columns.

    Examples:
        >>> schema = steps.Schema()
        >>> schema["audio"] = steps.Field(np.float32, (None,), sample_rate=16000)
        >>> schema["audio"].sample_rate, "mel" in schema
        (16000, False)
    """

    def __init__(self, inputs: Inputs | None = None, timed: Sequence[str] = (), training: bool | None = None) -> None:
        self.inputs = inputs
        self.training = training
        self.timed = tuple(timed)
        self.columns = inputs.readable if inputs else []
        # What earlier steps have declared, and whether one of them may have added more.
        self.fields: dict[str, Field] = {}
        self.is_open = False
        # The fields that a `Pad` says are [frames, bands].
        self.time_first: frozenset[str] = frozenset()
        # The fields that a recipe has made others of, which would miss a change to them.
        self.finished: frozenset[str] = frozenset()
        # The fields that each was computed from, directly or not.
        self.sources: dict[str, frozenset[str]] = {}
        # The first audio that was loaded. Timed columns follow it, and features that are made from it.
        self.recording: str | None = None
        # The recordings of a row that must keep the same times, as a noisy and a clean one do.
        self.paired: frozenset[str] = frozenset()
        # The fields whose times are no longer those of the timed columns.
        self.out_of_step: set[str] = set()
        # For features whose source has since moved in time: that source, and the step that moved it.
        self.outdated: dict[str, tuple[str, str]] = {}
        self.transcripts = set(TRANSCRIPT_COLUMNS).intersection(self.columns)
        # The transcripts that a batch will have, each with whether it is tokens. A crop must not leave them whole.
        self.delivered_transcripts: dict[str, bool] = {}
        # What to do about a field, should it turn out to be missing.
        self.advice: dict[str, str] = {}
        # The kinds of the steps so far. A step's draws are keyed by its kind, and by how many of those came before.
        self.kinds: tuple[str, ...] = ()
        self.draw_key = 0
        self.before = self
        self._begin_step()

    def __contains__(self, name: str) -> bool:
        return name in self.fields or name in self.columns

    def __getitem__(self, name: str) -> Field:
        if name not in self.written:
            self.looked_up.add(name)
        return self.fields.get(name, Field(time_axis=0) if name in self.time_first else UNKNOWN)

    def __setitem__(self, name: str, field: Field) -> None:
        if not isinstance(field, Field):
            raise OptionError(f"schema[{name!r}] is given {field!r:.60}; give a petaudio.steps.Field")
        self.fields[name] = field
        self.written[name] = field

    def next(self) -> "Schema":
        """Copy this schema, for the next step to change."""
        following = copy.copy(self)
        following.before = self
        following.fields = dict(self.fields)
        following.sources = dict(self.sources)
        following.out_of_step = set(self.out_of_step)
        following.outdated = dict(self.outdated)
        following.transcripts = set(self.transcripts)
        following.advice = dict(self.advice)
        following._begin_step()
        return following

    def derive(self, name: str, field: Field, source: str | None) -> None:
        """Declare a field that is made anew from a `source`, and so has its times and its words; or from none."""
        inherited = self.sources.get(source, frozenset()) | {source} if source else frozenset()
        for names in (self.out_of_step, self.transcripts):
            if source in names:
                names.add(name)
            else:
                names.discard(name)
        self.outdated.pop(name, None)
        if source in self.outdated:
            self.outdated[name] = self.outdated[source]
        self.sources[name] = inherited - {name}
        self[name] = field

    def leads(self, name: str) -> bool:
        """Whether timed columns and transcripts go with a field. Where no audio is loaded, they go with any."""
        if name in self.out_of_step or name in self.transcripts:
            return False
        return self.recording in (None, name) or self.recording in self.sources.get(name, ())

    def move_time(self, names: Collection[str], by: str) -> str | None:
        """Note that a step crops, shifts or stretches some fields. Return the one that timed columns follow, if any."""
        if self.paired.intersection(names) and self.paired.difference(names):
            raise OptionError(
                f"{by} moves only {min(self.paired.intersection(names))!r} in time, so the row's recordings would no "
                f"longer match; list one such step, with field={sorted(self.paired)}"
            )
        leader = next((name for name in names if self.leads(name)), None)
        self.moved.update(names)
        for name, sources in self.sources.items():
            left_behind_by = sorted(sources.intersection(names))
            if name not in names and left_behind_by:
                self.outdated[name] = (left_behind_by[0], by)
        if leader:
            self.out_of_step.update(name for name in (*self.columns, *self.fields) if name not in names)
        else:
            self.out_of_step.update(names)
        return leader

    def _begin_step(self) -> None:
        """Start the record of what one step does."""
        self.looked_up: set[str] = set()
        self.written: dict[str, Field] = {}
        self.moved: set[str] = set()
        self.has_undeclared_outputs = False
        self.by_row = False
        # The step's title, if `training=False` forbids it to draw random numbers.
        self.must_not_draw = ""
