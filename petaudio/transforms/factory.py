"""Making a spec from a recipe or steps."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from typing import Any

from petaudio.base.checks import require_flag, require_names, suggest
from petaudio.dataset.columns import other_audio_columns
from petaudio.errors import OptionError
from petaudio.transforms.chain_spec import ChainSpec
from petaudio.transforms.piece import NOTE
from petaudio.transforms.recipes import RECIPES, list_recipes, options_of_recipe
from petaudio.transforms.schema import Inputs
from petaudio.transforms.spec import Chain, TransformSpec
from petaudio.transforms.stages import Arrangement, Recipe
from petaudio.transforms.step import Bound, Step, bind_all
from petaudio.transforms.steps.padding import Pad

_OWN_OPTIONS = ("training", "keep", "removed_fields", "timed")


def make_transform_spec(
    recipe: str | Sequence[Step | str],
    *,
    training: bool | None = None,
    keep: Sequence[str] | None = None,
    removed_fields: Sequence[str] = (),
    timed: Sequence[str] = (),
    **overrides: Any,
) -> ChainSpec:
    """Make a transform spec from a recipe's name, or from a list of steps in which one recipe's name may stand.

    A spec says what a loader makes of each row, and lets `convert` size row groups for that. A batch has the recipe's
    fields, those that the other steps write, and the columns in `keep`, less `removed_fields`.

    Steps run in the order of the list. Beside a recipe, on either side, a step that changes its audio runs once the
    recipe has loaded and augmented that, and before it crops it or makes features. A `Map` does so with
    `before_features=True`. Random steps depend on the seed, the epoch and the row alone.

    A mistake in a spec, such as a missing column or a sample rate that does not match, is refused here or when the
    loader is made.

    Args:
        recipe: The name of a recipe in `petaudio.recipes`, or a list of steps from `petaudio.steps` with at most one
            such name among them.
        training: True turns on the recipe's random crops and augmentation. False turns off every augmentation, listed
            steps included, so that one list serves for training and for evaluation. With None, the default, the recipe
            makes no random choice, and the steps that you list all act.
        keep: The columns to pass through to the batch, where they come last. By default there are none with a recipe,
            and all without one. "row_index" gives each row's `i` in `dataset[i]`.
        removed_fields: The fields to leave out of the batch, such as a waveform once it has features. By default there
            are none.
        timed: The columns that hold, for each row, a list of entries such as `{"start": 0.5, "end": 2, "label": "dog"}`
            in seconds of the row's audio file. They follow its segment or window, and every crop, shift and change of
            speed. A batch has them unless `keep` is given without them. By default there are none.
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
    if training is not None:
        require_flag("training", training)
    items = list(recipe) if isinstance(recipe, list | tuple) else [recipe]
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
    timed = require_names("timed", timed)
    listed = Chain(
        tuple(item for item in items if isinstance(item, Step)),
        outputs=timed if keep is None and names else require_names("keep", () if keep is None else keep),
        keep_all=keep is None and not names,
        removed=frozenset(require_names("removed_fields", removed_fields)),
        timed=timed,
        training=training,
    )
    if not names:
        bound = bind_all(listed.steps, listed.first_schema(None))
        return ChainSpec(_checked(listed, listed.steps, _written(bound)))
    return ChainSpec(_with_recipe(listed, items.index(names[0]), _expand(names[0], bool(training), overrides)))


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
    defaults = options_of_recipe(name)
    for option in overrides:
        if option not in defaults:
            remedy = suggest(option, [*defaults, *_OWN_OPTIONS])
            raise OptionError(f"the recipe {name!r} has no option {option!r}; {remedy}")
    recipe = RECIPES[name](training=training, **overrides)
    for option, reason in recipe.unused.items():
        if overrides.get(option, defaults[option]) != defaults[option]:
            raise OptionError(
                f"{option} would have no effect, since the recipe {name!r} {reason}, or leave {option} out"
            )
    return recipe


def _with_recipe(listed: Chain, place: int, recipe: Recipe) -> Chain:
    """Make the chain of a recipe that stands at a place among some listed steps."""
    if recipe.for_columns:
        for_inputs = functools.partial(_with_recipe_for, listed, place, recipe)
        return dataclasses.replace(listed, steps=tuple(recipe.load), for_inputs=for_inputs)
    arranged = Arrangement(listed.steps[:place], recipe, listed.steps[place:], listed.first_schema(None))
    added = []
    for each in arranged.listed:
        is_inside = any(each is other for other in arranged.inside)
        added += [name for name in _written([each.bound]) if not (is_inside and name in recipe.waveforms)]
    outputs = [*recipe.outputs, *added]
    removed = listed.removed
    if arranged.returns_audio_to_no_one:
        removed |= recipe.waveforms.difference(outputs, listed.outputs)
    optional = recipe.optional.difference(added, listed.outputs)
    chain = dataclasses.replace(listed, steps=tuple(arranged.steps), removed=removed, optional=optional)
    return _checked(chain, listed.steps, outputs)


def _with_recipe_for(listed: Chain, place: int, recipe: Recipe, inputs: Inputs) -> Chain:
    assert recipe.for_columns
    first = [inputs.audio_column] if inputs.audio_column else []
    return _with_recipe(listed, place, recipe.for_columns([*first, *other_audio_columns(inputs.names)]))


def _written(bound: Sequence[Bound]) -> list[str]:
    """Name the fields that some listed steps bring to the batch."""
    names = []
    for step, schema in bound:
        names += [step.field] if isinstance(step, Pad) else []
        names += [name for name in schema.written if not name.startswith(NOTE)]
    return names


def _checked(chain: Chain, listed: Sequence[Step], made: Sequence[str]) -> Chain:
    """Give a chain the outputs that its steps have `made`, turn off what is not to run, and refuse its mistakes."""
    chain = dataclasses.replace(chain, outputs=tuple(dict.fromkeys([*made, *chain.outputs])))
    bound = bind_all(chain.steps, chain.first_schema(None))
    delivered = set(chain.outputs) - chain.removed
    for number, step in enumerate(chain.steps):
        if any(step is each for each in listed):
            _require_change_read(bound[number], bound[number + 1 :], chain.removed)
    for name, (source, title) in bound[-1].schema.outdated.items() if bound else ():
        is_by_recipe = len(listed) < len(chain.steps) and source not in chain.removed
        if name in delivered and (source in delivered or is_by_recipe):
            raise OptionError(
                f"{title} moves {source!r} in time after {name!r} was made of it, so the two would not match; make "
                f"{name!r} after that step, give the step field={[name, source]}, or leave one of them out with "
                "removed_fields"
            )
    if chain.training is not False:
        return chain
    turned_off = [each for each in bound if each.step.augments]
    steps = tuple(step for step in chain.steps if not step.augments)
    return dataclasses.replace(chain, steps=steps, optional=chain.optional.union(_written(turned_off)))


def _require_change_read(changer: Bound, later: Sequence[Bound], removed: frozenset[str]) -> None:
    """Refuse a step whose change to a field reaches nothing that is delivered."""
    changed = set(changer.schema.written).intersection(changer.reads)
    with_features = frozenset().union(*changer.schema.before.sources.values())
    if not changed or not changed <= removed or not (changer.step.augments or changed & with_features):
        return
    for each in later:
        makes_other_field = not isinstance(each.step, Pad) and not changed.issuperset(each.schema.written)
        if each.is_measured or (makes_other_field and changed.intersection(each.reads)):
            return
    raise OptionError(
        f"{changer.step.title} changes {min(changed)!r}, which no later step reads and removed_fields leaves out; "
        "put it before the step that makes features of that field"
    )
