"""A recipe's stages, and where among them the steps run that a user lists beside it."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from petaudio.errors import OptionError
from petaudio.transforms.schema import Schema
from petaudio.transforms.step import Bound, Step, bind_all
from petaudio.transforms.steps.columns import EndOfRecipe
from petaudio.transforms.steps.crops import Crop, CropOrPad
from petaudio.transforms.steps.functions import is_function
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.normalizing import Normalize
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.spectral import Framing
from petaudio.transforms.steps.text import MapText

_TEXT = "text"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A recipe's steps by stage, in the order in which they run, and its `outputs`: a batch's fields, in order.

    `optional` outputs depend on the data. `unused` has the options that have no effect with the others, each with the
    reason. A recipe that depends on a dataset's audio columns gives way to the one that `for_columns` makes of them.
    """

    text: Sequence[Step] = ()
    tokens: Sequence[Step] = ()
    load: Sequence[Step] = ()
    augment: Sequence[Step] = ()
    fit: Sequence[Step] = ()
    features: Sequence[Step] = ()
    outputs: tuple[str, ...] = ()
    optional: frozenset[str] = frozenset()
    unused: Mapping[str, str] = field(default_factory=dict)
    for_columns: Callable[[Sequence[str]], "Recipe"] | None = None

    @property
    def steps(self) -> list[Step]:
        return [*self.text, *self.tokens, *self.load, *self.augment, *self.fit, *self.features]

    @property
    def waveforms(self) -> frozenset[str]:
        return frozenset(step.field for step in self.load if isinstance(step, LoadAudio))


class Listed(NamedTuple):
    """A step as the user gave it, and what it does where the row has a recipe's fields."""

    step: Step
    bound: Bound

    @property
    def reads(self) -> set[str]:
        return set(self.bound.reads)

    @property
    def writes(self) -> set[str]:
        return set(self.bound.schema.written)


class Arrangement:
    """The steps of a recipe and those listed beside it, in their places.

    A step that changes the recipe's audio runs `inside` it, between its stages augment and fit, whichever side it was
    listed on. One that rewrites its text runs before that is tokenised, and one that writes a column which it reads
    runs first. A function of whole rows stays on its side, and all other steps run last.
    """

    def __init__(self, before: Sequence[Step], recipe: Recipe, after: Sequence[Step], start: Schema) -> None:
        self._recipe = recipe
        self._start = start
        self._load = list(recipe.load)
        self._first: list[Listed] = []
        self._text: list[Listed] = []
        self.inside: list[Listed] = []
        self._last: list[Listed] = []
        bound = bind_all(recipe.steps, start)
        end = bound[-1].schema
        self._columns = {name for each in bound for name in each.reads if name not in each.schema.before.fields}
        self._made = set(end.fields) - self._columns - {_TEXT}
        sources = frozenset().union(*end.sources.values())
        self._finished = sources & (recipe.waveforms | {_TEXT} if recipe.tokens else recipe.waveforms)
        # Unless the recipe goes on to use its audio, a step inside it does the same as one after it.
        self._uses_audio = any(not isinstance(step, Pad) for step in (*recipe.fit, *recipe.features))

        steps = [*before, *after]
        listed = [Listed(*each) for each in zip(steps, bind_all(steps, end), strict=True)]
        self.listed = [each for each in listed if not self._replaces_load(each.step)]
        self._place(self._place_functions_first(listed[: len(before)]) + listed[len(before) :])
        self._require_effect()

    @property
    def steps(self) -> list[Step]:
        recipe = self._recipe
        first, text, inside, last = (
            [each.step for each in stage] for stage in (self._first, self._text, self.inside, self._last)
        )
        audio = [*self._load, *recipe.augment, *inside]
        may_change_text = any(each.bound.may_write(_TEXT) for each in self.inside)
        middle = [*audio, *recipe.tokens] if may_change_text else [*recipe.tokens, *audio]
        is_watched = self._finished and any(each.bound.is_measured for each in self._last)
        end = [EndOfRecipe(self._finished)] if is_watched else []
        return [*first, *recipe.text, *text, *middle, *recipe.fit, *recipe.features, *end, *last]

    @property
    def returns_audio_to_no_one(self) -> bool:
        """Whether a waveform that functions return is only for the recipe, since all of them run inside it."""
        is_open = [each.bound.schema.has_undeclared_outputs for each in (*self._first, *self._last)]
        return any(is_function(each.step) or each.bound.is_measured for each in self.inside) and not any(is_open)

    def _place_functions_first(self, before: Sequence[Listed]) -> list[Listed]:
        """Leave before the recipe its functions, and the steps that they may depend on. Return the others."""
        stop = 0
        for number, each in enumerate(before):
            if self._replaces_load(each.step):
                break
            if is_function(each.step) and not each.step.before_features:
                stop = number + 1
        others: list[Listed] = []
        for each in before[:stop]:
            later = self._made.union(*(other.writes for other in others))
            if each.step.before_features or (not is_function(each.step) and each.reads & later):
                others.append(each)
            else:
                self._first.append(each)
        return [*others, *before[stop:]]

    def _place(self, listed: Sequence[Listed]) -> None:
        changers = [number for number, each in enumerate(listed) if self._changes_audio(each)]
        for number, each in enumerate(listed):
            if self._replaces_load(each.step):
                self._replace_load(each.step)
            elif number in changers:
                self._place_changer(each)
            elif is_function(each.step) or isinstance(each.step, Pad) or self._must_wait(each):
                self._last.append(each)
            elif isinstance(each.step, MapText) and each.step.field == _TEXT and self._recipe.text:
                self._text.append(each)
            elif each.writes & self._columns and not each.reads & self._audio_stage_fields():
                self._first.append(each)
            elif changers and number < changers[-1]:  # It is to see the audio as it is before that change.
                self.inside.append(each)
            else:
                self._last.append(each)

    def _place_changer(self, changer: Listed) -> None:
        waveforms = self._recipe.waveforms
        blockers = [
            each
            for each in self._last
            if is_function(each.step)
            and each.step.before_features is None
            and not each.step.drops_rows
            and (
                each.step.reads is None
                or waveforms & (each.reads | each.writes)
                or each.bound.schema.has_undeclared_outputs
            )
        ]
        if blockers and self._uses_audio and not changer.step.before_features:
            raise OptionError(
                f"{changer.step.title} runs inside the recipe, and {blockers[0].step.title}, which is listed before "
                "it, runs after the recipe; swap them, or give that function before_features=True"
            )
        waits = not changer.step.before_features and (blockers or self._must_wait(changer, past_functions=True))
        (self._last if waits else self.inside).append(changer)

    def _changes_audio(self, listed: Listed) -> bool:
        if listed.step.before_features is not None:
            return listed.step.before_features
        return not is_function(listed.step) and bool(listed.writes & self._recipe.waveforms)

    def _audio_stage_fields(self) -> frozenset[str]:
        return self._recipe.waveforms.union(*(each.writes for each in self.inside))

    def _must_wait(self, listed: Listed, *, past_functions: bool = False) -> bool:
        """Whether a step needs, or replaces, what is made only after the stage augment."""
        later = (self._made - self._recipe.waveforms).union(*(each.writes for each in self._last))
        follows_function = any(each.bound.schema.has_undeclared_outputs for each in self._last)
        return bool(later & (listed.reads | listed.writes)) or (follows_function and not past_functions)

    def _replaces_load(self, step: Step) -> bool:
        return isinstance(step, LoadAudio) and step.field in self._recipe.waveforms

    def _replace_load(self, step: Step) -> None:
        for number, own in enumerate(self._recipe.load):
            if isinstance(own, LoadAudio) and isinstance(step, LoadAudio) and own.field == step.field:
                if self._load[number] is not own:
                    raise OptionError(f"{step.field!r} is loaded twice; give one LoadAudio another field")
                replacement = copy.copy(step)
                replacement.column = step.column or own.column
                replacement.audio_root = step.audio_root or own.audio_root
                self._load[number] = replacement

    def _require_effect(self) -> None:
        """Refuse a step that the recipe would undo, or that its features would miss."""
        recipe = self._recipe
        for each in self.inside:
            for kind, option in ((CropOrPad, "length"), (Normalize, "level")):
                is_again = any(isinstance(step, kind) for step in recipe.fit)
                if isinstance(each.step, kind) and is_again and each.writes & recipe.waveforms:
                    raise OptionError(
                        f"the recipe sets the audio's {option} itself, which would undo {each.step.title}; leave the "
                        "step out and set the recipe's options, or list all steps without a recipe"
                    )
        for each in self._last:
            missed = self._finished & each.writes
            if missed and each.step.before_features is None and not each.bound.schema.moved:
                raise OptionError(
                    f"{each.step.title} changes {min(missed)!r} after the recipe has made features or tokens of it, so "
                    "they miss the change; list it directly after the recipe's name, or give a function "
                    "before_features=True"
                )
        if any(isinstance(step, Crop | Framing) for step in (*recipe.fit, *recipe.features)):
            self._require_own_rate(recipe.waveforms)

    def _require_own_rate(self, waveforms: Collection[str]) -> None:
        loaded = bind_all(self._load, self._start)[-1].schema
        bound = bind_all([each.step for each in self.inside], loaded)
        for name in waveforms if bound else ():
            rate = bound[-1].schema.fields[name].sample_rate
            own_rate = loaded.fields[name].sample_rate
            if rate not in (None, own_rate):
                raise OptionError(
                    f"the steps bring {name!r} to {rate} Hz, and the recipe works at {own_rate} Hz; set the recipe's "
                    f"sample_rate if it has one, or end with Resample({own_rate})"
                )
