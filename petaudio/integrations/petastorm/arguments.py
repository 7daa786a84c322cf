"""Petastorm's reader arguments, checked and made into a plan of what to read."""

import dataclasses
import re
import secrets
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import fsspec
import pyarrow.fs

from petaudio.api.dataset import Dataset
from petaudio.api.resolve_input import find_stored, open_for_loading
from petaudio.base.checks import require_flag, require_frame_rows, require_int, suggest
from petaudio.dataset.columns import AUDIO_TYPES, pointer_prefixes
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.filtering import named_values
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.integrations.petastorm import selection, unischema
from petaudio.integrations.petastorm.stream import ReadPlan
from petaudio.loading.devices.transfer import parse_device
from petaudio.loading.memory.estimate import MemoryEstimate
from petaudio.loading.memory.footprint import Footprint
from petaudio.loading.options import Resources, Sharding
from petaudio.loading.sampling.order import Rank
from petaudio.loading.source import LoaderInput
from petaudio.sources.splits import SPLIT, refuse_joined_splits, with_split_column
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import has_remote_audio
from petaudio.transforms.compile import compile_spec
from petaudio.transforms.schema import Inputs
from petaudio.transforms.spec import hidden_columns
from petaudio.transforms.spelling import require_spelled

_HONOURED: dict[str, Any] = {
    "num_epochs": None,
    "workers_count": None,
    "transform_spec": None,
    "schema_fields": None,
    "predicate": None,
    "filters": None,
    "seed": None,
    "shuffle_row_groups": True,
    "shuffle_rows": False,
    "shuffle_row_drop_partitions": 1,
    "cur_shard": None,
    "shard_count": None,
    "shard_seed": None,
    "storage_options": None,
    "filesystem": None,
    "memory_budget": None,
    "device": None,
    "frame_rows": None,
    "audio_root": None,
    "audio_column": None,
}
_NO_CACHE = "transformed rows are not cached"
# What only tunes Petastorm's internals: the values that ask for nothing, and what happens in place of any other.
_TUNING: dict[str, tuple[tuple[Any, ...], str]] = {
    "reader_pool_type": (("thread",), "workers are threads"),
    "zmq_copy_buffers": ((True,), "workers are threads"),
    "results_queue_size": ((50,), "memory_budget bounds what is read ahead"),
    "cache_type": ((None, "null"), _NO_CACHE),
    "cache_location": ((None,), _NO_CACHE),
    "cache_size_limit": ((None,), _NO_CACHE),
    "cache_row_size_estimate": ((None,), _NO_CACHE),
    "cache_extra_settings": ((None,), _NO_CACHE),
    "hdfs_driver": (("libhdfs3", "libhdfs"), "HDFS is reached through pyarrow's libhdfs"),
    "convert_early_to_numpy": ((False, True), "rows become numpy in the workers"),
}


def plan_of_parquet(url_or_urls: Any, arguments: Mapping[str, Any]) -> ReadPlan:
    given = check_arguments(arguments)
    stored = find_stored(url_or_urls, Storage(given["storage_options"]))
    unischema.refuse_unischema_store(stored)
    return make_plan(Dataset(selection.with_numbered_partitions(stored)), given, partitions_first=True)


def make_plan(dataset: Any, given: Mapping[str, Any], *, partitions_first: bool = False) -> ReadPlan:
    """Open a dataset or a converter, and choose its rows and columns by the checked arguments."""
    sharding, spec = Sharding(given["cur_shard"], given["shard_count"]), given["transform_spec"]
    resources, device = Resources.of(given["memory_budget"], given["workers_count"]), parse_device(given["device"])
    stored, inputs = open_for_loading(dataset, spec, given)
    first = selection.partition_names(stored) if partitions_first else []
    inputs = dataclasses.replace(inputs, names=list(dict.fromkeys([*first, *inputs.names])))
    if given["schema_fields"] is not None:
        inputs = _narrowed(inputs, given["schema_fields"])
    transform = compile_spec(spec, inputs)
    stored = selection.choose_rows(with_split_column(stored), given["filters"], given["predicate"])
    _keep_held_out(stored, given)
    require_spelled(transform, stored)
    source = LoaderInput(stored, transform, has_remote_audio(spec, stored, inputs))
    return ReadPlan(
        source=source,
        estimate=MemoryEstimate([Footprint(source, resources.budget_bytes)]),
        schema=unischema.describe(stored.index.schema, inputs, spec),
        resources=resources,
        device=device,
        num_epochs=given["num_epochs"],
        seed=secrets.randbits(63) if given["seed"] is None else given["seed"],
        shuffle_groups=given["shuffle_row_groups"],
        # Petastorm's other way to part a group's rows is to read the group several times, a share at a time.
        shuffle_rows=given["shuffle_rows"]
        or (given["shuffle_row_groups"] and given["shuffle_row_drop_partitions"] > 1),
        rank=sharding.rank() if sharding.shard_count else Rank(0, 1),
        shard_seed=given["shard_seed"],
        frame_rows=given["frame_rows"],
    )


def _keep_held_out(stored: Stored, given: Mapping[str, Any]) -> None:
    """Refuse a corpus's held-out rows beside its others, unless the reader is only going through them in order."""
    trains = given["shuffle_row_groups"] or given["shuffle_rows"] or getattr(given["transform_spec"], "training", False)
    chosen = given["predicate"] is not None and SPLIT in given["predicate"].get_fields()
    if trains and not chosen:
        doing = "a reader that shuffles or has a training spec would train on both"
        remedy = "name each split that you want, as in filters=[('split', 'in', [{train!r}])]"
        refuse_joined_splits(stored, doing, remedy, named_values(given["filters"], SPLIT))


def check_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Check the arguments, fill in the defaults, and warn once of those that have no effect."""
    for name in arguments.keys() - {*_HONOURED, *_TUNING, "rowgroup_selector"}:
        raise OptionError(f"make_torch_dataloader has no argument {name!r}; {suggest(name, _HONOURED)}")
    if arguments.get("rowgroup_selector") is not None:
        raise OptionError("rowgroup_selector needs Petastorm's pickled index; choose rows with filters or predicate")
    given = {name: arguments.get(name, default) for name, default in _HONOURED.items()}
    for name, minimum in (("num_epochs", 1), ("seed", 0), ("shard_seed", 0)):
        if given[name] is not None:
            require_int(name, given[name], minimum)
    require_int("shuffle_row_drop_partitions", given["shuffle_row_drop_partitions"])
    for name in ("shuffle_row_groups", "shuffle_rows"):
        require_flag(name, given[name])
    require_frame_rows(given["frame_rows"])
    given["storage_options"] = given["storage_options"] or _options_of(given["filesystem"])
    if arguments.get("reader_pool_type") == "dummy":  # Its users may rely on one call of their function at a time.
        given["workers_count"] = 1
    if tuned := [name for name in _TUNING if name in arguments and arguments[name] not in _TUNING[name][0]]:
        reasons = "; ".join(dict.fromkeys(_TUNING[name][1] for name in tuned))
        message = f"these arguments only tune Petastorm's internals, and can be removed: {', '.join(tuned)} ({reasons})"
        warnings.warn(message, PetaudioWarning, stacklevel=4)
    return given


def _options_of(filesystem: Any) -> Mapping[str, Any] | None:
    """Find the `storage_options` that stand for a `filesystem`."""
    if isinstance(filesystem, fsspec.AbstractFileSystem):
        return filesystem.storage_options or None
    if filesystem is None or isinstance(filesystem, pyarrow.fs.LocalFileSystem):
        return None
    raise OptionError(
        f"filesystem={filesystem!r:.60} is not one of fsspec's; give a URL with its scheme, and storage_options"
    )


def _narrowed(inputs: Inputs, patterns: Any) -> Inputs:
    """Leave a spec only the columns that match `patterns`, and hidden from it those by which audio is found."""
    bookkeeping = hidden_columns(None, inputs.names)
    chosen = _matching(inputs.readable, patterns, bookkeeping)
    in_tars = [prefix + name for prefix in pointer_prefixes(inputs.names) for name in AUDIO_TYPES]
    hidden = [name for name in inputs.readable if name not in chosen and (name in bookkeeping or name in in_tars)]
    names = [*chosen, *(name for name in hidden if name in inputs.names)]
    return dataclasses.replace(inputs, names=names, hidden=frozenset(hidden))


def _matching(names: Sequence[str], patterns: Any, bookkeeping: Collection[str]) -> Sequence[str]:
    """Pick the names that match `patterns`, which are regular expressions for whole names, or Petastorm's fields.

    A `bookkeeping` column matches only its own name.
    """
    try:
        if isinstance(patterns, str):
            raise TypeError("it is not a list")
        compiled = [re.compile(item if isinstance(item, str) else re.escape(item.name)) for item in patterns]
    except (re.error, AttributeError, TypeError) as error:
        raise OptionError(f"schema_fields={patterns!r:.80} must be a list of regular expressions ({error})") from None
    names = [name for name in names if name not in bookkeeping or any(each.pattern == name for each in compiled)]
    if not (matched := [name for name in names if any(pattern.fullmatch(name) for pattern in compiled)]):
        raise OptionError(f"schema_fields={patterns!r:.80} matches no column; the columns are {', '.join(names)}")
    ordered = [item.name for item in patterns if not isinstance(item, str) and item.name in matched]
    return list(dict.fromkeys([*ordered, *matched]))
