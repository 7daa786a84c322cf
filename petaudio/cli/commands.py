"""What each command does with its settings."""

import contextlib
import inspect
import json
import sys
from collections.abc import Callable
from typing import Any

from petaudio import api
from petaudio.dataset.dataset import stored_of
from petaudio.dataset.summary import summarize
from petaudio.errors import OptionError
from petaudio.transforms.factory import make_transform_spec


def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [item.name for item in parameters if item.kind is item.KEYWORD_ONLY and item.name != "plan"]


# One file serves every command, so each accepts all keys and uses its own.
KEYS = ("source", "output", "recipe", "transform", *_keywords(api.convert))


def convert(settings: dict[str, Any], *, as_json: bool) -> None:
    source, output = _required(settings, "source"), _required(settings, "output")
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        stored = stored_of(api.convert(source, output, _spec(settings), **_options(settings, api.convert)))
    if as_json:
        print(json.dumps(summarize(stored.url, stored.index), indent=2))


def size(settings: dict[str, Any], *, as_json: bool) -> None:
    plan = api.plan_row_groups(
        _required(settings, "source"), _spec(settings), **_options(settings, api.plan_row_groups)
    )
    print(json.dumps(plan.to_dict(), indent=2) if as_json else plan)


def _required(settings: dict[str, Any], key: str) -> Any:
    if settings.get(key) is None:
        raise OptionError(f"no {key} is given; pass it as an argument or as {key}=..., or set it in the --config file")
    return settings[key]


def _options(settings: dict[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
    return {key: settings[key] for key in _keywords(function) if key in settings}


def _spec(settings: dict[str, Any]) -> Any:
    recipe, overrides = settings.get("recipe"), settings.get("transform") or {}
    if not isinstance(overrides, dict) or not all(isinstance(key, str) for key in overrides):
        raise OptionError(f"transform={overrides!r} must hold a recipe's options, as in transform.n_fft=512")
    if overrides and recipe is None:
        raise OptionError("transform sets a recipe's options, and no recipe is given; pass --recipe")
    return None if recipe is None else make_transform_spec(recipe, **overrides)
