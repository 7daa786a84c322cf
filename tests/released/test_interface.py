import inspect
from pathlib import Path

import petaudio
from petaudio.cli import commands, main
from petaudio.inspection.report import Report
from petaudio.integrations import lightning, nemo, pytorch_lightning
from petaudio.loading.loader import Loader, Sampler
from petaudio.loading.stats import LoaderStats
from petaudio.transforms.recipes import RECIPES

RETURNED = (
    Loader,
    Sampler,
    LoaderStats,
    Report,
    petaudio.Dataset,
    petaudio.RowGroupPlan,
    petaudio.SparkDatasetConverter,
)
# What a user's step is given, and the members that the manual shows.
GIVEN = {
    petaudio.steps.Piece: ("values", "arrays", "allocate", "generator", "each"),
    petaudio.steps.Row: ("sample_rate", "moved_times"),
    petaudio.steps.Schema: ("__getitem__", "__setitem__", "__contains__"),
    petaudio.steps.Shapes: ("of", "with_lengths", "with_dtype"),
}
PROTOCOLS = ("__len__", "__iter__", "__enter__", "_repr_html_")


def arguments(name, function):
    yield name
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{name}({f'{place}: ' if each.kind is each.POSITIONAL_OR_KEYWORD else stars}{each.name}{default})"


def members(name, kind):
    own = (vars(base) for base in kind.__mro__ if base.__module__.startswith("petaudio"))
    for key in {*(key for each in own for key in each), *getattr(kind, "__dataclass_fields__", ())}:
        if not key.startswith("_") or key in PROTOCOLS:
            value = getattr(kind, key, None)
            yield from arguments(f"{name}.{key}", value) if inspect.isfunction(value) else [f"{name}.{key}"]


def interface():
    for module in (petaudio, petaudio.steps, lightning, pytorch_lightning, nemo):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            made = inspect.isclass(value) and inspect.isfunction(value.__init__) and value not in (*RETURNED, *GIVEN)
            yield from arguments(name, value) if made or inspect.isfunction(value) else [name]
            if value is petaudio.steps.Step:
                yield from members(name, value)
    for kind in RETURNED:
        yield from members(kind.__name__, kind)
    for kind, keys in GIVEN.items():
        for key in keys:
            yield from arguments(f"{kind.__name__}.{key}", getattr(kind, key))
    for name, recipe in RECIPES.items():
        yield from arguments(f"recipe {name}", recipe)
    for name in main._COMMANDS:
        yield from (f"petaudio {name} {flag}" for flag in main.command_parser(name)._option_string_actions)
    yield from (f"setting {key}" for key in commands.KEYS)


def test_the_public_interface_is_the_released_one():
    released, now = set(Path(__file__).with_name("interface.txt").read_text().splitlines()), set(interface())
    assert not sorted(released - now), "these were released, and programs rely on them"
    assert not sorted(now - released), "these are new; add them to interface.txt if they are to be kept for good"
