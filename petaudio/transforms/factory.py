"""Making a spec from a recipe or steps, and binding any spec to a dataset's columns."""

import inspect
from collections.abc import Sequence
from typing import Any

from petaudio.base.checks import require_choice, require_flag, require_names, suggest
from petaudio.errors import OptionError
from petaudio.transforms import custom
from petaudio.transforms.chain import Chain, ChainSpec, ChainTransform
from petaudio.transforms.deferred import Deferred, defer
from petaudio.transforms.frames import FrameTransform
from petaudio.transforms.recipes import RECIPES
from petaudio.transforms.recipes.recipe import Recipe
from petaudio.transforms.relocation import relocated
from petaudio.transforms.spec import SPEC_ATTRIBUTES, TransformSpec
from petaudio.transforms.step import Step
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.transform import Field, Inputs, Transform


def make_transform_spec(
    recipe: str | Sequence[Step | custom.Step | str],
    *,
    training: bool = False,
    keep: Sequence[str] | None = None,
    removed_fields: Sequence[str] = (),
    **overrides: Any,
) -> TransformSpec:
    """Make a spec from a recipe's name, or from a list of steps in which one recipe's name may stand.

    `overrides` set the recipe's options, and `training` turns on its random choices. A batch has the recipe's
    fields, those that the other steps write, and the columns in `keep` (with no recipe, by default all), less
    `removed_fields`.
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
    steps: list[Step] = []
    named = Recipe((), ())
    written: dict[str, Field] = {}
    added: list[str] = []
    for item in items:
        if isinstance(item, str):
            named = _expand(item, training, overrides)
            steps += named.steps
        elif isinstance(item, Step | custom.Step):
            steps.append(step := custom.as_map(item) if isinstance(item, custom.Step) else item)
            written.update(gives := step.gives(written) or {})
            added += [step.field, *gives] if isinstance(step, Pad) else gives
        else:
            raise OptionError(f"{item!r:.60} is not a step; use those in petaudio.steps, and Map(...) for a function")
    added += require_names("keep", () if keep is None else keep)
    outputs = tuple(dict.fromkeys([*named.outputs, *added]))
    removed = frozenset(require_names("removed_fields", removed_fields))
    chain = Chain(tuple(steps), outputs, keep is None and not names, removed, named.optional.difference(added))
    return ChainSpec(chain, training=training)


def _expand(name: str, training: bool, overrides: dict[str, Any]) -> Recipe:
    require_choice("recipe", name, RECIPES)
    options = [option for option in inspect.signature(RECIPES[name]).parameters if option != "training"]
    for option in overrides:
        if option not in options:
            raise OptionError(f"the recipe {name!r} has no option {option!r}; {suggest(option, options)}")
    return RECIPES[name](training=training, **overrides)


def require_spec(spec: Any) -> None:
    if spec is not None and not all(hasattr(spec, name) for name in SPEC_ATTRIBUTES):
        raise OptionError(
            f"transform_spec={spec!r:.60} is not a spec; make one with petaudio.make_transform_spec(recipe) "
            "or petaudio.TransformSpec(func)"
        )


def audio_loader(spec: Any) -> LoadAudio | None:
    """The first step of a spec that loads audio."""
    steps = spec.func.steps if spec is not None and isinstance(spec.func, Chain) else ()
    return next((step for step in steps if isinstance(step, LoadAudio)), None)


def deferring(spec: Any, columns: Sequence[str]) -> tuple[Any, list[Deferred]]:
    """The spec that is left for the host, and the steps for the device."""
    if not (isinstance(spec, ChainSpec) and spec.func is spec.chain):
        return spec, []
    chain, deferred = defer(spec.chain.among(columns))
    return ChainSpec(chain, training=spec.training) if deferred else spec, deferred


def bind(spec: Any, inputs: Inputs) -> Transform:
    """`spec` is petaudio's, Petastorm's or None."""
    require_spec(spec)
    transform: Transform
    if isinstance(spec, ChainSpec) and spec.func is spec.chain:
        transform = ChainTransform(spec.chain, inputs)
    else:
        transform = FrameTransform(spec or TransformSpec(), inputs)
    if not transform.columns:
        raise OptionError("the transform delivers no field; remove fewer")
    return relocated(transform, inputs)
