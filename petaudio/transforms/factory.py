"""Making a spec from a recipe or steps."""

import inspect
from collections.abc import Sequence
from typing import Any

from petaudio.base.checks import require_flag, require_names, suggest
from petaudio.errors import OptionError
from petaudio.transforms.chain import Chain, ChainSpec
from petaudio.transforms.placing import place_beside
from petaudio.transforms.recipes import RECIPES
from petaudio.transforms.recipes.listing import list_recipes, options_of_recipe
from petaudio.transforms.recipes.recipe import Recipe
from petaudio.transforms.spec import TransformSpec
from petaudio.transforms.steps.augmentation import Augmentation
from petaudio.transforms.steps.base import BuiltinStep, Step
from petaudio.transforms.steps.functions import as_builtin
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.time_first import with_time_axes
from petaudio.transforms.transform import describe_steps

_OWN_OPTIONS = ("training", "keep", "removed_fields")


def make_transform_spec(
    recipe: str | Sequence[Step | str],
    *,
    training: bool = False,
    keep: Sequence[str] | None = None,
    removed_fields: Sequence[str] = (),
    **overrides: Any,
) -> ChainSpec:
    """Make a transform spec from a recipe's name, or from a list of steps in which one recipe's name may stand.

    A spec says what a loader makes of each row, and lets `convert` size row groups for that. A batch has the recipe's
    fields, those that the other steps write, and the columns in `keep`, less `removed_fields`.

    Steps run in the order of the list. The exception is an augmentation of the waveform beside a recipe: on either
    side, it runs once the recipe has loaded and resampled the audio, and so before the features are made. A `Map` or a
    `Step` of yours does so with `before_features=True`. Random steps depend on the seed, the epoch and the row alone.

    A mistake in a spec, such as a missing column or a sample rate that does not match, is refused here or when the
    loader is made.

    Args:
        recipe: The name of a recipe in `petaudio.recipes`, or a list of steps from `petaudio.steps` with at most one
            such name among them.
        training: Whether the recipe makes its random choices, such as crops and augmentation. False by default. The
            steps that you list always act.
        keep: The columns to pass through to the batch, where they come last. By default there are none with a recipe,
            and all without one. "row_index" gives each row's `i` in `dataset[i]`.
        removed_fields: The fields to leave out of the batch, such as a waveform once it has features. By default there
            are none.
        **overrides: The recipe's options. `help(petaudio.recipes.asr)`, or `petaudio recipes asr` in a shell, explains
            those of one recipe, and the fields that it makes.

    Returns:
        A `TransformSpec` for `convert`, the loaders and `petaudio.apply`. Its method `apply` transforms one clip.

    Examples:
        >>> spec = petaudio.make_transform_spec("asr", sample_rate=8000, keep=["speaker"])
        >>> list(next(iter(petaudio.make_torch_dataloader(dataset, spec, batch_size=4))))
        ['audio', 'audio_lengths', 'text', 'speaker']

        A recipe with one more step, and steps alone:

        >>> noisy = petaudio.make_transform_spec(["tacotron", steps.WhiteNoise(min_db=-40, max_db=-30)])
        >>> mel = petaudio.make_transform_spec([steps.LoadAudio(), steps.LogMel()], removed_fields=["audio"])
        >>> {name: value.shape for name, value in mel.apply(audio, 16000).items()}
        {'mel': (80, 63)}
    """
    require_flag("training", training)
    items = list(recipe) if isinstance(recipe, list | tuple) and not isinstance(recipe, Recipe) else [recipe]
    names = [item for item in items if isinstance(item, str)]
    if len(names) > 1:
        raise OptionError(f"the steps hold the recipes {names}; give at most one")
    if overrides and not names:
        option = next(iter(overrides))
        raise OptionError(
            f"{option} is taken for a recipe's option, and the steps hold no recipe; set it on the step that has it. "
            f"For an option of the spec's own, {suggest(option, _OWN_OPTIONS)}"
        )
    for item in items:
        if not isinstance(item, Step | str):
            raise OptionError(_not_a_step(item))
    at, named = (items.index(names[0]), _expand(names[0], training, overrides)) if names else (0, Recipe((), ()))
    own = [as_builtin(item) for item in items if isinstance(item, Step)]
    placed = place_beside(own[:at], named.steps, own[at:])
    added = [name for step in placed.functions for name in step.describe({}) if name not in placed.featured]
    for step, fields in zip(placed.beside, describe_steps(with_time_axes(placed.beside))[0], strict=True):
        added += [step.field, *fields] if isinstance(step, Pad) else fields
    added += require_names("keep", () if keep is None else keep)
    outputs = tuple(dict.fromkeys([*named.outputs, *added]))
    removed = frozenset(require_names("removed_fields", removed_fields))
    if placed.functions and not any(step.writes_more for step in placed.beside):
        removed |= placed.featured.difference(outputs)  # What a function returns is otherwise delivered.
    chain = Chain(placed.steps, outputs, keep is None and not names, removed, named.optional - {*added})
    _require_augmentations_read(chain, own)
    return ChainSpec(chain, training=training)


make_transform_spec.__doc__ = (
    f"{inspect.getdoc(make_transform_spec)}\n\nThese are the recipes, with their options' defaults. "
    f"`help(petaudio.recipes.asr)` shows one in full.\n\n{list_recipes()}"
)


def _not_a_step(item: Any) -> str:
    if isinstance(item, Recipe) or any(item is recipe for recipe in RECIPES.values()):
        return "a recipe is given by its name, with its options beside it: make_transform_spec('asr', sample_rate=8000)"
    if isinstance(item, type) and issubclass(item, Step):
        return f"{item.__name__} is a class and not a step; call it, as {item.__name__}(...)"
    if isinstance(item, TransformSpec):
        return "a spec is not a step; list its recipe's name or its steps, or give the spec itself to the loader"
    if callable(item):
        return f"{item!r:.60} is not a step; wrap a function of one row in Map(...) or Filter(...)"
    return f"{item!r:.60} is not a step; give a recipe's name ({', '.join(RECIPES)}), or a flat list of petaudio.steps"


def _expand(name: str, training: bool, overrides: dict[str, Any]) -> Recipe:
    options = options_of_recipe(name)
    for option in overrides:
        if option not in options:
            remedy = suggest(option, [*options, *_OWN_OPTIONS])
            raise OptionError(f"the recipe {name!r} has no option {option!r}; {remedy}")
    return RECIPES[name](training=training, **overrides)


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
