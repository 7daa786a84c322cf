"""The recipes by name, and their descriptions. A recipe is a function of its options; add one to RECIPES."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from petaudio.base.checks import require_choice
from petaudio.transforms.recipes import asr, clap, classification, nsynth, pairs, tacotron, whisper
from petaudio.transforms.stages import Recipe

RECIPES: dict[str, Callable[..., Recipe]] = {
    "nsynth": nsynth.nsynth,
    "asr": asr.asr,
    "classification": classification.classification,
    "tacotron": tacotron.tacotron,
    "clap": clap.clap,
    "whisper": whisper.whisper,
    "pairs": pairs.pairs,
}


_WIDTH = 100


class Description(NamedTuple):
    """What a user needs to know of a recipe.

    `options` has each option's default, `fields` says what each field holds, and `text` is the whole docstring.
    """

    name: str
    summary: str
    options: dict[str, Any]
    fields: dict[str, str]
    text: str

    def in_brief(self) -> str:
        """Give the summary, the options with their defaults, and the fields' names, in a few lines."""
        options = (f"{option}={default!r}" for option, default in self.options.items())
        return "\n".join(
            [f"{self.name}: {self.summary}", _wrapped("options", options), _wrapped("fields", self.fields)]
        )

    def in_full(self) -> str:
        return f"{self.in_brief()}\n\n{self.text.removeprefix(self.summary).lstrip()}"


def options_of_recipe(name: str) -> dict[str, Any]:
    """Give the options of a recipe with their defaults. `training` is no option: `make_transform_spec` has it."""
    require_choice("recipe", name, RECIPES)
    parameters = inspect.signature(RECIPES[name]).parameters
    return {option: parameter.default for option, parameter in parameters.items() if option != "training"}


def describe_recipe(name: str) -> Description:
    options, text = options_of_recipe(name), inspect.getdoc(RECIPES[name]) or ""
    section = text.partition("\nFields:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^ +- `(.+?)`: (.*(?:\n +[^- ].*)*)", section, re.MULTILINE)
    fields = {field: " ".join(meaning.split()) for field, meaning in entries}
    # What the function returns is internal.
    text = re.sub(r"\nReturns:\n(?: .*\n)*", "", text)
    return Description(name, text.partition("\n")[0], options, fields, text)


def list_recipes() -> str:
    return "\n\n".join(describe_recipe(name).in_brief() for name in RECIPES)


def _wrapped(title: str, items: Iterable[str]) -> str:
    first = f"  {title + ':':<9}"
    return textwrap.fill(", ".join(items), _WIDTH, initial_indent=first, subsequent_indent=" " * len(first))
