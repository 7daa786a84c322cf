"""The function of each command, which acts on its settings."""

import contextlib
import inspect
import json
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from petaudio.api import converting, loading, opening, planning
from petaudio.api.dataset import Dataset
from petaudio.api.resolve_input import find_stored
from petaudio.base.checks import require_flag
from petaudio.cli.where import typed_filters
from petaudio.conversion.engines import choose_engine
from petaudio.dataset.dataset import stored_of
from petaudio.dataset.opening import open_stored
from petaudio.dataset.summary import summarize
from petaudio.errors import DatasetError, OptionError
from petaudio.inspection.verification.verify import verify
from petaudio.storage import urls
from petaudio.storage.credentials import redact
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.factory import make_transform_spec
from petaudio.transforms.recipes import RECIPES, describe_recipe, list_recipes


def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [item.name for item in parameters if item.kind is item.KEYWORD_ONLY and item.name != "plan"]


# One file serves every command, so each accepts all keys and uses its own.
_OWN_KEYS = ("source", "output", "dataset", "recipe", "transform", "html", "audio", "batches", "dataset_version")
_EDIT_KEYS = ("table", "on", "where", "version")
_FUNCTIONS = (converting.convert, loading.make_torch_dataloader, opening.inspect_dataset)
_FUNCTION_KEYS = [key for function in _FUNCTIONS for key in _keywords(function)]
KEYS = tuple(dict.fromkeys([*_OWN_KEYS, *_EDIT_KEYS, *_FUNCTION_KEYS]))


def convert(settings: dict[str, Any], *, as_json: bool) -> None:
    source, output = _at_version(_required(settings, "source"), settings), _required(settings, "output")
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        stored = stored_of(
            converting.convert(source, output, _spec(settings), **_options(settings, converting.convert))
        )
    if as_json:
        print(json.dumps(summarize(stored.url, stored.index), indent=2))


def size(settings: dict[str, Any], *, as_json: bool) -> None:
    plan = planning.plan_row_groups(
        _at_version(_required(settings, "source"), settings),
        _spec(settings),
        **_options(settings, planning.plan_row_groups),
    )
    print(json.dumps(plan.to_dict(), indent=2) if as_json else plan)


def inspect_dataset(settings: dict[str, Any], *, as_json: bool) -> None:
    report = opening.inspect_dataset(_dataset(settings), **_options(settings, opening.inspect_dataset))
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    if page := settings.get("html"):
        Storage(settings.get("storage_options")).write(urls.normalize(page), report.to_html().encode())
        print(f"Wrote {redact(str(page))}", file=sys.stderr)


def verify_dataset(settings: dict[str, Any], *, as_json: bool) -> None:
    require_flag("audio", decode := settings.get("audio", False))
    dataset = _dataset(settings)
    storage = Storage(settings.get("storage_options"))
    if isinstance(dataset, str):
        stored = open_stored(urls.normalize(dataset), storage, allows_others=True)
    else:
        stored = find_stored(dataset, storage)
    audio = AudioOptions.of(settings.get("audio_root"), None, settings.get("path_map"))
    verdict = verify(stored, audio if decode else None)
    print(json.dumps(verdict.to_dict(), indent=2) if as_json else verdict, flush=True)
    if verdict.problem_count:
        raise DatasetError(f"{stored.url} is not sound")


def update(settings: dict[str, Any], *, as_json: bool) -> None:
    table, on = _required(settings, "table"), settings.get("on")
    if on is None:
        raise OptionError("no key is given; name the column to match rows by, as in --on uid")
    _edit(settings, lambda dataset, engine: dataset.update(table, on, engine=engine), as_json=as_json)


def delete(settings: dict[str, Any], *, as_json: bool) -> None:
    def without_rows(dataset: Dataset, engine: str) -> Dataset:
        return dataset.delete(typed_filters(settings.get("where"), dataset.schema), engine=engine)

    _edit(settings, without_rows, as_json=as_json)


def restore(settings: dict[str, Any], *, as_json: bool) -> None:
    version = _required(settings, "version")
    _edit(settings, lambda dataset, engine: dataset.restore(version, engine=engine), as_json=as_json)


def compact(settings: dict[str, Any], *, as_json: bool) -> None:
    _edit(settings, lambda dataset, engine: dataset.compact(engine=engine), as_json=as_json)


def bench(settings: dict[str, Any], *, as_json: bool) -> None:
    from petaudio.cli.bench import run_loader  # It imports torch.

    options = {"shuffle": True, **_options(settings, loading.make_torch_dataloader), "output": "dict"}
    with contextlib.redirect_stdout(sys.stderr):  # A raw source is converted first.
        rank, stats = run_loader(
            _dataset(settings), _spec(settings), options, settings.get("batches"), settings.get("progress", True)
        )
    if as_json:
        print(json.dumps({"rank": rank.number, "ranks": rank.total, **stats.to_dict()}), flush=True)
    else:
        print(f"Rank {rank.number} of {rank.total}: {stats}" if rank.total > 1 else stats, flush=True)


def recipes(settings: dict[str, Any], *, as_json: bool) -> None:
    name = settings.get("recipe")
    if as_json:
        found = map(describe_recipe, RECIPES if name is None else [name])
        report = {
            each.name: {"summary": each.summary, "options": each.options, "fields": each.fields} for each in found
        }
        print(json.dumps(report, indent=2))
    elif name is None:
        print(f"{list_recipes()}\n\nFor what each option and field means, run: petaudio recipes NAME")
    else:
        print(describe_recipe(name).in_full())


def _dataset(settings: dict[str, Any]) -> Any:
    """Give the dataset to work on: by default, the one that the same configuration converts."""
    dataset = _required({"dataset": settings.get("output")} | settings, "dataset")
    return _at_version(dataset, settings)


def _edit(settings: dict[str, Any], change: Callable[[Dataset, str], Dataset], *, as_json: bool) -> None:
    """Call `change` with the dataset and an engine's name, and report the version that it commits."""
    before = Dataset(find_stored(_dataset(settings), Storage(settings.get("storage_options"))))
    engine = choose_engine(settings.get("engine", "auto"), None).name
    after = change(before, engine)
    if as_json:
        print(json.dumps(summarize(after.url, stored_of(after).index), indent=2))
    else:
        rows = f"{len(after):,} rows, where there were {len(before):,}"
        print(f"Committed version {after.version} with the {engine} engine: {rows}\n{after}")


def _at_version(paths: Any, settings: dict[str, Any]) -> Any:
    path = paths[0] if isinstance(paths, list) and len(paths) == 1 else paths
    if (version := settings.get("dataset_version")) is None:
        return path
    return opening.open_dataset(path, version=version, storage_options=settings.get("storage_options"))


def _required(settings: dict[str, Any], key: str) -> Any:
    if settings.get(key) is None:
        raise OptionError(f"no {key} is given; pass it as an argument or as {key}=..., or set it in the --config file")
    return settings[key]


def _options(settings: dict[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
    options = {key: settings[key] for key in _keywords(function) if key in settings}
    windows = options.get("windows")
    if isinstance(windows, dict) and isinstance(windows.get("cut"), str) and ":" in windows["cut"]:
        options["windows"] = windows | {"cut": _imported(windows["cut"])}
    return options


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError, ValueError) as error:
        raise OptionError(
            f"windows.cut={name!r} cannot be imported ({error}); write it as module:function, with the module "
            "installed or on PYTHONPATH"
        ) from error


def _spec(settings: dict[str, Any]) -> Any:
    recipe, overrides = settings.get("recipe"), settings.get("transform") or {}
    if not isinstance(overrides, dict) or not all(isinstance(key, str) for key in overrides):
        raise OptionError(f"transform={overrides!r} must hold a recipe's options, as in transform.n_fft=512")
    if overrides and recipe is None:
        raise OptionError("transform sets a recipe's options, and no recipe is given; pass --recipe")
    return None if recipe is None else make_transform_spec(recipe, **overrides)
