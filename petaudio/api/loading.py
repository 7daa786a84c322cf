"""The public function `make_torch_dataloader`."""

import dataclasses
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from petaudio.api.resolve_input import open_and_bind
from petaudio.base.checks import require_flag
from petaudio.base.tolerance import Tolerance
from petaudio.dataset.views.balancing import Balance
from petaudio.dataset.views.mixture import Mix
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.storage.urls import PathLike
from petaudio.transforms.deferred import deferred_steps

if TYPE_CHECKING:
    from petaudio.loading.loader import Loader

_SAMPLING = "use shuffle=True, petaudio.balance for weights or classes, and max_batch_seconds for buckets"
_HABITS = {
    "num_workers": "use workers_count, which counts threads, or process=True",
    "pin_memory": "device='cuda' pins the batches and moves them",
    "pin_memory_device": "device='cuda' pins the batches and moves them",
    "prefetch_factor": "memory_budget decides how many batches are made ahead",
    "persistent_workers": "leave it out, since threads cost nothing to start, and the one of process=True stays",
    "sampler": _SAMPLING,
    "batch_sampler": _SAMPLING,
    "generator": "use seed",
    "worker_init_fn": "leave it out, since random steps draw by seed, epoch and row",
    "multiprocessing_context": "leave it out, or use process=True",
    "in_order": "leave it out, since batches always come in order",
    "timeout": "set the store's timeouts in storage_options",
}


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
    audio_column: str | Sequence[str] | Literal[False] | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    frame_rows: int | Literal["group"] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: PathLike | None = None,
    cache_limit: int | str = "32GiB",
    **habits: Any,
) -> "Loader":
    """Make a loader that streams `dataset` through `transform_spec` in batches, within a memory budget.

    Args:
        dataset: A dataset or its URL, plain Parquet, a converter, a `petaudio.mix` or `petaudio.balance`, or any source
            that `convert` takes. A source is converted once into `cache_dir`, while other ranks wait.
        transform_spec: A spec from `make_transform_spec`, or a `TransformSpec`. Default: the columns as they are.
        batch_size: Rows in a batch. Default: 32; with `max_batch_seconds` it is only a cap, by default none.
        memory_budget: The most that resident memory may grow, in bytes or as text such as "512MiB". One that is too
            small raises `MemoryBudgetError` here. Default: a quarter of what is available, divided among local ranks.
        device: The torch device that tensors are delivered on. Default: the CPU.
        device_features: Whether to send waveforms, and make features on `device`. Default: on CUDA, if there is no
            `collate_fn`.
        device_memory_budget: The most that the loader holds on `device`, in bytes or as text. Default: a quarter of
            the GPU.
        shuffle, seed: Whether to shuffle the rows, in an order set by `seed` and the epoch. Default: False, 0.
        drop_last: Whether to leave out a last batch that is short. Default: False.
        num_epochs: Epochs in each `iter()`, or None for no end. Default: 1.
        workers_count: Threads; fewer if the budget demands it. Default: the cores for each local rank, up to 8.
        process: Whether to load in a process of its own, which `memory_budget` then covers too. Default: False.
        cur_shard, shard_count: This rank's number, and the number of ranks. Default: detected.
        even_batches: Whether all ranks get the same number of batches, if need be by repeating rows. Default: True.
        max_batch_seconds: Seconds of audio in a batch once padded; its clips are of about one length. Default: None.
        steps_per_epoch: Batches in each rank's epoch, which goes on where the last ended. Default: one pass.
        filters: The rows to keep, in pyarrow's forms, such as `("audio_seconds", "<", 20)`. Default: all.
        output: "dict"; "tuple" for the values in the order of the fields; or "numpy" for a dict of arrays.
            Default: "dict".
        collate_fn: A function that makes the batch from a list of unpadded rows. Default: None.
        on_error, max_error_rate: "raise" at a row that fails, or "skip" up to that share of a rank's epoch (None for
            no limit). Default: "raise", 0.02.
        audio_root, audio_column, path_map: Where the audio is, as for `convert`, in plain Parquet or a source, or
            after it has moved. Default: as the dataset says, or inferred.
        frame_rows: Rows that a spec's `func` sees at once, or "group" for whole row groups. Default: a few.
        storage_options: An object store's settings, with fsspec's names. Default: None.
        cache_dir, cache_limit: A local folder for converted sources. If one is given, it also keeps up to
            `cache_limit` (bytes or text) of what is read from an object store. Default: $PETAUDIO_CACHE_DIR or
            ~/.cache/petaudio, "32GiB".
        habits: An argument of torch's `DataLoader`, such as `num_workers`, is refused with what takes its place.

    Returns:
        An iterable of batches, which have tensors on `device` for numbers and lists for text. Each `iter()` runs the
        next `num_epochs` epochs, and `len(loader)` is this rank's batches in one.
    """
    # These import torch, which a conversion never needs.
    from petaudio.loading.config import LoaderConfig
    from petaudio.loading.devices.transfer import Destination, DeviceOptions
    from petaudio.loading.loader import Loader
    from petaudio.loading.options import Batching, Resources, Sharding
    from petaudio.loading.sampling.balanced import Weighted
    from petaudio.loading.sampling.position import Layout

    started = time.perf_counter()
    for name in habits:
        if name not in _HABITS:
            raise TypeError(f"make_torch_dataloader() got an unexpected keyword argument {name!r}")
        raise OptionError(f"{name} is an argument of torch's DataLoader, and not of this loader; {_HABITS[name]}")
    if balance := dataset if isinstance(dataset, Balance) else None:
        dataset, shuffle = balance.dataset, True
    require_flag("process", process)
    batch_size = 32 if batch_size is None and max_batch_seconds is None else batch_size
    layout = Layout(1, batch_size, max_batch_seconds, steps_per_epoch, drop_last, even_batches)
    # With one dataset more than a batch has rows, their fixed turns still bring any two together.
    if isinstance(dataset, Mix) and shuffle and not max_batch_seconds and len(dataset.datasets) > 1 + (batch_size or 0):
        layout = dataclasses.replace(layout, scattered=True)
    batching = Batching(layout, shuffle, seed, num_epochs, output, collate_fn, frame_rows)
    sharding, resources = Sharding(cur_shard, shard_count), Resources.of(memory_budget, workers_count)
    tolerance = Tolerance(on_error, max_error_rate)
    device_options = DeviceOptions.of(device, device_features, device_memory_budget, collate_fn)
    if output == "numpy" and device_options.device.type != "cpu":
        raise OptionError("output='numpy' gives arrays on the host, so device cannot go with it; drop either")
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
    weighted = None
    if balance:
        name = f"{balance} at batch_size={batch_size}" if balance.rows_per_value else str(balance)
        weighted = Weighted(name, *balance.classes_and_weights(opened[0].stored), balance.rows_per_value)
    config = LoaderConfig(
        opened,
        dataset.weights if isinstance(dataset, Mix) else None,
        batching,
        dataclasses.replace(layout, ranks=sharding.rank().total),
        dataclasses.replace(resources, device=device_options.use(deferred)),
        tolerance,
        weighted,
    )
    destination = Destination(device_options.device, collate_fn, deferred, padded, device_options.budget_bytes)
    return Loader(config, sharding, destination, process=process, started=started)
