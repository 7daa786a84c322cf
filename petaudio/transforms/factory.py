"""Making a spec from a recipe or steps."""

import inspect
from collections.abc import Sequence
from typing import Any

from petaudio.base.checks import require_choice, require_flag, require_names, suggest
from petaudio.errors import OptionError
from petaudio.transforms.chain import Chain, ChainSpec
from petaudio.transforms.recipes import RECIPES
from petaudio.transforms.recipes.recipe import Recipe
from petaudio.transforms.steps.augmentation import Augmentation, SpecAugment
from petaudio.transforms.steps.base import BuiltinStep, Step
from petaudio.transforms.steps.functions import as_builtin
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.spectral import Framing
from petaudio.transforms.steps.waveforms import CropOrPad
from petaudio.transforms.time_first import with_time_axes
from petaudio.transforms.transform import describe_steps


def make_transform_spec(
    recipe: str | Sequence[Step | str],
    *,
    training: bool = False,
    keep: Sequence[str] | None = None,
    removed_fields: Sequence[str] = (),
    **overrides: Any,
) -> ChainSpec:
    """Make a spec from a recipe's name, or from a list of steps in which one recipe's name may stand.

    `overrides` set the recipe's options, and `training` turns on its random choices. A batch has the recipe's
    fields, those that the other steps write, and the columns in `keep` (with no recipe, by default all), less
    `removed_fields`. An augmentation of a waveform that stands beside a recipe runs before the recipe's features.
    """
    require_flag("training", training)
    items = list(recipe) if isinstance(recipe, list | tuple) else [recipe]
    names = [item for item in items if isinstance(item, str)]
    if len(names) > 1:
        raise OptionError(f"the steps hold the recipes {names}; give at most one")
    if overrides and not names:
        raise OptionError(
            f"{next(iter(overrides))} is a recipe's option, and the steps hold no recipe; set it on a step"
        )
    for item in items:
        if not isinstance(item, Step | str):
            raise OptionError(f"{item!r:.60} is not a step; use those in petaudio.steps, and Map(...) for a function")
    at, named = (items.index(names[0]), _expand(names[0], training, overrides)) if names else (0, Recipe((), ()))
    own = [as_builtin(item) for item in items if isinstance(item, Step)]
    before, inside, after = _with_augmentations_inside(own[:at], list(named.steps), own[at:])
    added: list[str] = []
    for step, fields in zip([*before, *after], describe_steps(with_time_axes([*before, *after]))[0], strict=True):
        added += [step.field, *fields] if isinstance(step, Pad) else fields
    added += require_names("keep", () if keep is None else keep)
    outputs = tuple(dict.fromkeys([*named.outputs, *added]))
    removed = frozenset(require_names("removed_fields", removed_fields))
    chain = Chain((*before, *inside, *after), outputs, keep is None and not names, removed, named.optional - {*added})
    _require_augmentations_read(chain, own)
    return ChainSpec(chain, training=training)


def _expand(name: str, training: bool, overrides: dict[str, Any]) -> Recipe:
    require_choice("recipe", name, RECIPES)
    options = [option for option in inspect.signature(RECIPES[name]).parameters if option != "training"]
    for option in overrides:
        if option not in options:
            raise OptionError(f"the recipe {name!r} has no option {option!r}; {suggest(option, options)}")
    return RECIPES[name](training=training, **overrides)


def _with_augmentations_inside(
    before: list[BuiltinStep], inside: list[BuiltinStep], after: list[BuiltinStep]
) -> tuple[list[BuiltinStep], list[BuiltinStep], list[BuiltinStep]]:
    """Move into a recipe the augmentations beside it that would otherwise miss its audio or its features."""
    sides: tuple[list[BuiltinStep], list[BuiltinStep]] = [], []
    for steps, kept in zip((before, after), sides, strict=True):
        for step in steps:
            field = step.field if isinstance(step, Augmentation) and not isinstance(step, SpecAugment) else None
            made = [number for number, fields in enumerate(describe_steps(inside)[0]) if field in fields]
            read = [number for number, each in enumerate(inside) if isinstance(each, Framing) and each.field == field]
            if not (made if steps is before else read) or field in describe_steps(kept)[1]:
                kept.append(step)
                continue
            if steps is after and any(each.writes_more for each in kept):
                raise OptionError(
                    f"{step.title} stands after a function, where the recipe's features have been made without it; "
                    "put it directly after the recipe's name"
                )
            inside.insert(1 + max(number for number in made if not isinstance(inside[number], CropOrPad)), step)
    return sides[0], inside, sides[1]


def _require_augmentations_read(chain: Chain, own: Sequence[BuiltinStep]) -> None:
    for number, step in enumerate(chain.steps):
        if (
            not (isinstance(step, Augmentation) and any(step is each for each in own))
            or step.field not in chain.removed
        ):
            continue
        later = [each for each in chain.steps[number + 1 :] if not isinstance(each, Augmentation | Pad)]
        if not any(each.calls_user_code or step.field in (each.needs() or ()) for each in later):
            raise OptionError(
                f"{step.title} changes {step.field!r}, which no later step reads and removed_fields leaves out; "
                "put it before the step that makes features of that field"
            )
