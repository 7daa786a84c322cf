"""What the keys of a NeMo dataset section mean to a petaudio loader and its recipe."""

import difflib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pyarrow.compute as pc

from petaudio.dataset.views.mixture import mix
from petaudio.errors import OptionError
from petaudio.integrations.config import MANIFEST
from petaudio.transforms.recipes.augmentor import AUGMENTOR_KEYS

_SECONDS = "audio_seconds"
# Values that ask for what petaudio does anyway. Null and false do so for every key.
_NEUTRAL: Mapping[str, tuple[Any, ...]] = {
    "blank_index": (-1,),
    "channel_selector": ("average",),
    "defer_setup": (True,),
    "max_utts": (0,),
    "num_workers": (0,),
    "parser": ("en", "base"),
    "tarred_shard_strategy": ("scatter",),
    "unk_index": (-1,),
}
# Keys that say how NeMo reads, orders, groups or reports rows. Without them, an epoch has the same rows and values.
_TUNING = re.compile(
    r"pin_memory|persistent_workers|prefetch_factor|max_open_streams|use_lhotse|force_(finite|map_dataset)"
    r"|seed|shard_seed|shuffle_n|shuffle_buffer_size|tarred_shard_strategy|shard_manifests|concat_(seed|shuffle)"
    r"|use_bucketing|num_buckets|bucket_\w+|bucketing_(strategy|batch_size)|concurrent_bucketing|quadratic_duration"
    r"|use_semi_sorted_batching|randomization_factor|num_cuts_for_bins_estimate|(val|test)_(loss|dl)_idx|name"
    r"|augmentor\.\w+\.rng"
)
_REMEDIES = {
    "tokenizer": "pass the model's tokenizer as tokenizer=",
    "normalize_transcripts": "set parser: base, which only converts to lower case, or use attach",
    "is_concat": "set concat_sampling_technique: random",
}


def take_source(keys: dict[str, Any]) -> Any:
    """Remove from `keys` those that say which rows there are."""
    source = keys.pop(MANIFEST)
    if not keys.get("is_concat"):  # NeMo reads these only with it.
        for key in [key for key in keys if key.startswith("concat_")]:
            del keys[key]
    if not (keys.get("is_concat") and keys.get("concat_sampling_technique") == "random" and isinstance(source, list)):
        return _flattened(source)
    del keys["is_concat"], keys["concat_sampling_technique"]
    return mix(list(map(_flattened, source)), keys.pop("concat_sampling_probabilities", None), source_field=None)


def take_loader_options(name: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Remove from `keys` those of NeMo's that have a counterpart among the loader's options."""
    options: dict[str, Any] = {}
    if keys.get("num_workers"):
        options["workers_count"] = keys.pop("num_workers")
    if keys.get("batch_duration") is not None:
        options["max_batch_seconds"] = keys.pop("batch_duration")
    shards = keys.pop("tarred_audio_filepaths", None)
    if keys.pop("is_tarred", True) and shards:
        options["audio_root"] = _flattened(shards)
    bounds = [(key, sign, keys.pop(key, None)) for key, sign in (("min_duration", ">="), ("max_duration", "<="))]
    for key, sign, seconds in bounds:
        if seconds is not None and not isinstance(seconds, int | float):
            raise OptionError(f"{name}.{key}={seconds!r} must be a number of seconds, or null")
        if seconds is not None and math.isfinite(seconds) and seconds > 0:
            options.setdefault("filters", []).append((_SECONDS, sign, seconds))
    return options


def take_recipe_options(keys: dict[str, Any], accepted: Collection[str], training: bool) -> dict[str, Any]:
    """Remove from `keys` those of NeMo's that have a counterpart among the recipe's `accepted` options.

    What is left of `augmentor` is its kinds and keys that petaudio lacks, each under a dotted name.
    """
    options: dict[str, Any] = {}
    for key, option in (("sample_rate", "sample_rate"), ("labels", "labels"), ("text_field", "text_column")):
        if option in accepted and keys.get(key) is not None:
            options[option] = keys.pop(key)
    if "labels" in options and "lowercase" in accepted:
        options["lowercase"] = bool(keys.get("normalize_transcripts"))
        if keys.get("parser") == "base":  # Its normalising is no more than lower-casing.
            keys.pop("normalize_transcripts", None)
        if keys.get("unk_index") not in (None, -1):
            if (unknown := keys.pop("unk_index")) == keys.get("blank_index"):
                del keys["blank_index"]
            else:
                options["unknown_id"] = unknown
    elif "labels" not in options:  # NeMo reads it only for a model that spells with labels.
        keys.pop("normalize_transcripts", None)
    if training and "augmentor" in accepted and isinstance(keys.get("augmentor"), Mapping):
        options["augmentor"] = {}
        for kind, given in keys.pop("augmentor").items():
            known = AUGMENTOR_KEYS.get(kind, {})
            if not (known and isinstance(given, Mapping)) or (
                "manifest_path" in known and not given.get("manifest_path")
            ):
                keys[f"augmentor.{kind}"] = given
                continue
            own = {key: value for key, value in given.items() if key in known and (key != "shift_impulse" or value)}
            options["augmentor"][kind] = own
            keys.update({f"augmentor.{kind}.{key}": value for key, value in given.items() if key not in own})
    return options


def unhonoured(name: str, keys: Mapping[str, Any], known: Collection[str]) -> list[str]:
    """Name those of the keys left over that only tune NeMo's loader, and refuse any other that asks for something."""
    asking = [
        key
        for key, value in keys.items()
        if value is not None and value is not False and value not in _NEUTRAL.get(key, ())
    ]
    if refused := [key for key in asking if not _TUNING.fullmatch(key)]:
        first = refused[0]
        hints = [_REMEDIES[key] for key in refused if key in _REMEDIES]
        hints += [f"write {close} for {first}" for close in difflib.get_close_matches(first, known, 1, 0.8)]
        raise OptionError(
            f"petaudio cannot honour {', '.join(f'{name}.{key}' for key in refused)}, so the batches would not be "
            f"those that the config asks for. To do without, set each to null, as with "
            f"overrides=['{name}.{first}=null']" + "".join(f"; or {hint}" for hint in hints)
        )
    return [f"{name}.{key}" for key in asking]


def both_filters(given: Any, durations: list[tuple[str, str, float]]) -> Any:
    """Add `durations` to `given` filters, which are in any of pyarrow's forms, with lists for tuples if from YAML."""
    if isinstance(given, pc.Expression):
        for name, sign, seconds in durations:
            given &= pc.field(name) >= seconds if sign == ">=" else pc.field(name) <= seconds
        return given
    if not given or not isinstance(given, list | tuple):
        return given or durations or None
    if _is_comparison(given):
        return [tuple(given), *durations]
    if all(map(_is_comparison, given)):
        return [*map(tuple, given), *durations]
    if all(isinstance(each, list | tuple) and all(map(_is_comparison, each)) for each in given):
        return [[*map(tuple, each), *durations] for each in given]
    return given


def _is_comparison(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], str)


def _flattened(value: Any) -> Any:
    """Flatten lists of lists, such as NeMo's buckets."""
    return list(_leaves(value)) if isinstance(value, list | tuple) else value


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
