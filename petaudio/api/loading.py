"""The public function `make_torch_dataloader`."""

import dataclasses
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from petaudio.api.resolve_input import open_and_bind
from petaudio.base.checks import require_flag
from petaudio.base.tolerance import Tolerance
from petaudio.dataset.views.mixture import Mix
from petaudio.errors import PetaudioWarning
from petaudio.storage.urls import PathLike
from petaudio.transforms.deferred import deferred_steps

if TYPE_CHECKING:
    from petaudio.loading.loader import Loader


def make_torch_dataloader(
    dataset: Any,
    transform_spec: Any = None,
    *,
    batch_size: int | None = None,
    memory_budget: int | str | None = None,
    device: Any = None,
    device_features: bool | None = None,
    device_memory_budget: int | str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    drop_last: bool = False,
    num_epochs: int | None = 1,
    workers_count: int | None = None,
    process: bool = False,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    even_batches: bool = True,
    max_batch_seconds: float | None = None,
    steps_per_epoch: int | None = None,
    filters: Any = None,
    output: str = "dict",
    collate_fn: Callable[[list[dict[str, Any]]], Any] | None = None,
    on_error: str = "raise",
    max_error_rate: float | None = 0.02,
    audio_root: PathLike | Sequence[PathLike] | None = None,
    audio_column: str | Literal[False] | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    frame_rows: int | Literal["group"] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: PathLike | None = None,
    cache_limit: int | str = "32GiB",
) -> "Loader":
    """Stream `dataset` (one from `convert` or `open_dataset`, or its URL) through `transform_spec` in batches.

    Resident memory grows by no more than `memory_budget`, by default a quarter of what is available; a budget that
    is too small is refused here. A batch is a dict, or with `output="tuple"` its values: tensors on `device` for
    numbers, and lists for text. Each `iter()` runs the next `num_epochs` epochs (None: without end), in an order
    set by `seed` and the epoch. Ranks are detected, unless `cur_shard` and `shard_count` are given, and with
    `even_batches` each gets `len(loader)` batches. With `on_error="skip"`, up to `max_error_rate` of an epoch's
    rows may fail. `audio_root`, `audio_column` and `path_map` say where the audio is, if the dataset does not.
    `frame_rows` sets how many rows a spec's `func` sees at once; "group" gives it whole row groups.

    A batch has `batch_size` rows, by default 32. With `max_batch_seconds` it has clips of about one length, as many
    as fill that time once padded, and `batch_size` is only a cap. `steps_per_epoch` fixes `len(loader)`; each epoch
    then goes on where the last one ended. `filters`, in pyarrow's forms, picks rows by their metadata, such as
    `("audio_seconds", "<", 20)`. `collate_fn` makes the batch from a list of unpadded rows.

    With `device_features`, the default on CUDA, waveforms are sent and features are made on the device, where the
    loader keeps to `device_memory_budget`. With `process`, all else runs in one process of its own, which
    `memory_budget` then covers too.

    `dataset` may also be a `petaudio.mix`, or any source that `convert` takes. A source is converted once into
    `cache_dir`, by default ~/.cache/petaudio, while other ranks wait. With a `cache_dir`, up to `cache_limit` of what
    is read from an object store is kept there too.
    """
    # These import torch, which a conversion never needs.
    from petaudio.loading.config import LoaderConfig
    from petaudio.loading.devices.transfer import Destination, DeviceOptions
    from petaudio.loading.loader import Loader
    from petaudio.loading.options import Batching, Resources, Sharding
    from petaudio.loading.sampling.position import Layout

    started = time.perf_counter()
    require_flag("process", process)
    batch_size = 32 if batch_size is None and max_batch_seconds is None else batch_size
    layout = Layout(1, batch_size, max_batch_seconds, steps_per_epoch, drop_last, even_batches)
    batching = Batching(layout, shuffle, seed, num_epochs, output, collate_fn, frame_rows)
    sharding, resources = Sharding(cur_shard, shard_count), Resources.of(memory_budget, workers_count)
    tolerance = Tolerance(on_error, max_error_rate)
    device_options = DeviceOptions.of(device, device_features, device_memory_budget, collate_fn)
    given: dict[str, Any] = {
        "audio_root": audio_root,
        "audio_column": audio_column,
        "path_map": path_map,
        "tolerance": tolerance,
    }
    given |= {"storage_options": storage_options, "cache_dir": cache_dir, "cache_limit": cache_limit}
    opened = open_and_bind(dataset, transform_spec, filters, given, for_device=device_options.features)
    if getattr(transform_spec, "training", False) and not shuffle:
        warnings.warn("the spec is for training and shuffle is off; pass shuffle=True", PetaudioWarning, stacklevel=2)
    deferred, padded = deferred_steps(opened[0].transform), opened[0].transform.collation.padded
    config = LoaderConfig(
        opened,
        dataset.weights if isinstance(dataset, Mix) else None,
        batching,
        dataclasses.replace(layout, ranks=sharding.rank().total),
        dataclasses.replace(resources, device=device_options.use(deferred)),
        tolerance,
    )
    destination = Destination(device_options.device, collate_fn, deferred, padded, device_options.budget_bytes)
    return Loader(config, sharding, destination, process=process, started=started)
