"""The public function `make_torch_dataloader`."""

import dataclasses
import math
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
from petaudio.transforms.device import deferred_steps

if TYPE_CHECKING:
    from petaudio.loading.loader import Loader

_SAMPLING = "use shuffle=True, petaudio.balance for weights or classes, and max_batch_seconds for buckets"
_TORCH_OPTIONS = {
    "num_workers": "use workers_count, which counts threads, or process=True",
    "pin_memory": "leave it out, and pass device='cuda' to have the batches pinned and moved",
    "pin_memory_device": "leave it out, and pass device='cuda' to have the batches pinned and moved",
    "prefetch_factor": "leave it out, since the loader works ahead by itself, within memory_budget",
    "persistent_workers": "leave it out, since threads start at once, and process=True keeps its process anyway",
    "sampler": _SAMPLING,
    "batch_sampler": _SAMPLING,
    "generator": "use seed",
    "worker_init_fn": "leave it out, since random steps draw by seed, epoch and row",
    "multiprocessing_context": "leave it out, or use process=True",
    "in_order": "leave it out, since batches always come in order",
    "timeout": "leave it out; for an object store, set timeout_seconds in storage_options",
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
    even_batches: bool | None = None,
    max_batch_seconds: float | None = None,
    max_batch_tokens: int | None = None,
    length_column: str | None = None,
    steps_per_epoch: int | None = None,
    filters: Any = None,
    join_splits: bool = False,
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
    **torch_dataloader_options: Any,
) -> "Loader":
    """Make a loader that streams a dataset through a transform into batches of tensors, within a memory budget.

    Make it in the same way on every rank, with the same seed. It finds its own rank, so it needs no sampler. The
    batches depend on the dataset, the options, the seed, the epoch and the ranks, and never on the workers, the budget
    or timing.

    Args:
        dataset: The rows to load. It may be a dataset, a split, a list of datasets, a path or URL, plain Parquet, a
            Delta table, a Spark converter, or what `petaudio.mix` or `petaudio.balance` returns. Any other source that
            `petaudio.convert` takes is converted into `cache_dir`, while the machine's other ranks wait, and again
            only when a file that was read for it changes.
        transform_spec: What to make of each row: a spec from `petaudio.make_transform_spec`, or a `TransformSpec`.
            Default: None, which delivers the columns as they are.
        batch_size: The number of rows in each rank's batch. Default: 32. With `max_batch_seconds` or
            `max_batch_tokens` it is only a cap, and there is none by default.
        memory_budget: The most that resident memory may grow while the loader runs, in bytes or as text. "1GiB" and
            "1g" count in 1024s, and "1GB" in 1000s. It must hold the largest batch twice, one worker and the reading.
            The batch last delivered counts, and older ones that you keep do not. Default: a quarter of the available
            memory, within any cgroup limit, divided among the machine's ranks.
        device: The torch device to deliver tensors on. "cuda" is the GPU that is current when iteration starts; batches
            are pinned and copied there while you train on the one before. "mps" gets float32 in place of float64.
            Default: the CPU.
        device_features: Whether to send waveforms to `device`, and make spectrograms and other features there. A step
            stays on the host if a later one there reads its output, if its output varies in length and has no `Pad`,
            or if channels are kept. Default: True on CUDA, unless there is a `collate_fn`.
        device_memory_budget: The most that the loader holds on `device`, in bytes or as text. It must fit three
            batches, and 64 MiB or more for making features, with another 32 MiB for cuBLAS if they are mels.
            Default: a quarter of the GPU's memory.
        shuffle: Whether to give each epoch a new random order. Runs of row groups are shuffled, and then the rows
            within windows of 32 MiB as stored, so a smaller dataset is shuffled uniformly. The rows of a group that is
            larger than that mix only with their neighbours. Stored audio is shuffled within 64 MiB of clips, which are
            drawn from every append. Default: False.
        seed: The seed of the order and of random steps. Default: 0.
        drop_last: Whether to plan only full batches, and leave out the few rows that remain on each rank. A batch
            that loses rows to a filter or to errors is still delivered. It cannot go with `max_batch_seconds` or
            `max_batch_tokens`. Default: False.
        num_epochs: The number of epochs in one `for` loop over the loader, or None for no end. Default: 1.
        workers_count: The number of threads that decode and transform. Fewer are used if the budget demands it.
            Default: the cores for each of the machine's ranks, up to 8.
        process: Whether to load in a process of its own, which helps if the trainer or your functions run much Python.
            The batches are the same, and arrive through shared memory. The spec and `collate_fn` travel by cloudpickle,
            so what they change there is not seen here. `memory_budget` then covers both processes, the new interpreter
            included. Default: False.
        cur_shard: This rank's number, from 0. Give it together with `shard_count`. Default: detected when iteration
            starts, from `torch.distributed` or else from the variables of torchrun, MPI or Slurm's `srun`. Where it
            is unclear whether those describe this process, the loader asks you to give it.
        shard_count: The number of ranks that share the rows. 1 turns sharding off, as for a validation that one rank
            runs. Default: detected in the same way.
        even_batches: With True, every rank gets `len(loader)` batches. A row is then repeated, with a warning, where a
            batch would be empty, or short under `drop_last`. False never repeats a row, lets the ranks' counts differ,
            and under `drop_last` leaves out every short batch. Default: None. One rank then never repeats a row, and
            several that shuffle act as with True. Several that do not shuffle are refused if they might repeat one.
        max_batch_seconds: The seconds of audio in a batch, once it is padded to its longest clip. A batch then holds
            clips of about one length, and a longer clip has a batch to itself. Lengths are those stored, before any
            crop or change of speed; plain Parquet needs a `duration` column. Planning takes 160 bytes of the budget for
            each row of an epoch. Default: None, for batches of `batch_size` rows.
        max_batch_tokens: The most that the lengths of a batch's rows add up to. If the spec has a `Pad` and no `Pack`,
            every row counts as long as the batch's longest. A row that is longer than this is refused. Default: None.
        length_column: The column with each row's length, for `max_batch_tokens`. Default: None.
        steps_per_epoch: The number of batches in each rank's epoch. An epoch then goes on where the last one ended, so
            every row comes before any comes again. Default: None, for one pass over the rows.
        filters: The rows to keep. They are chosen before batches are planned, so batches are full and `len(loader)` is
            exact. A comparison with null leaves the row out. `audio_seconds` is the length that the conversion
            measured, and so is `duration` if there is no such column. Default: all rows. The forms are pyarrow's:

            - a test `(column, operator, value)`, such as `("audio_seconds", "<=", 20)`, whose operator is `==`, `!=`,
              `<`, `<=`, `>`, `>=`, `in` or `not in`;
            - a list of tests that must all hold;
            - a list of such lists, of which one must hold;
            - a `pyarrow.compute.Expression`.
        join_splits: Whether a loader that shuffles, or whose spec is for training, may take a corpus's held-out rows,
            such as those whose `split` is "test" or "dev-clean", together with its others. Without it they are refused,
            unless `filters` name each held-out split, as in `("split", "in", ["train", "dev"])`. Plain Parquet whose
            files are named for splits has a `split` for `filters` too. Default: False.
        output: The form of a batch: a "dict" of fields, a "tuple" of their values in order, or "numpy" for a dict with
            arrays in place of tensors. Default: "dict".
        collate_fn: A function that makes the batch from a list of rows. These are dicts, unpadded and unsorted, with
            tensors for arrays and Python values otherwise. It runs in a worker thread, and the budget allows it one
            more copy of the batch. The tensors that it returns are moved to `device`. Default: None.
        on_error: "raise" stops at a row that fails, and names it. "skip" leaves it out with a warning, which shortens
            its batch. Default: "raise".
        max_error_rate: The share of a rank's epoch that may be skipped, from 0 to 1, or None for no limit. Three rows
            are always allowed, unless it is 0 or no row is good. Default: 0.02.
        audio_root: The folder that relative audio names start from, or a tarred manifest's tar files. Give it for plain
            Parquet or a raw source, or if the audio has moved. Default: as the dataset says, or the source's folder.
        audio_column: The column that names or holds the audio, as for `petaudio.convert`. Default: as the dataset says,
            or inferred.
        path_map: Replacements for the start of audio paths. `{"s3://corpus/wavs": "/mnt/wavs"}` reads a local copy.
            Default: None.
        frame_rows: The number of rows that a `TransformSpec`'s function gets at once. "group" gives it whole row
            groups, and `shuffle` then shuffles only the groups. Default: a few rows.
        storage_options: An object store's settings, as for `petaudio.convert`. Default: None.
        cache_dir: A local folder for converted sources. If you give one, it also keeps what is read from an object
            store, so that later epochs need not fetch it again. A machine's ranks and jobs can share it. Default:
            `$PETAUDIO_CACHE_DIR` or `~/.cache/petaudio`, for converted sources only.
        cache_limit: The most that `cache_dir` keeps from object stores, in bytes or as text. What was least recently
            used goes first. Converted sources do not count, and are never removed. Default: "32GiB".
        **torch_dataloader_options: Arguments of torch's `DataLoader`, such as `num_workers`. Each is refused with what
            takes its place.

    Returns:
        The loader. Each `for` loop over it runs the next `num_epochs` epochs, and `len(loader)` is this rank's number
        of batches in one. A batch has a tensor for a field of numbers, or of arrays that are padded or of one
        shape. It has a list for text, and for arrays whose shapes vary.

    Raises:
        MemoryBudgetError: If `memory_budget` is too small. The error gives the smallest that works.

    Examples:
        >>> spec = petaudio.make_transform_spec("asr")
        >>> loader = petaudio.make_torch_dataloader(dataset, spec, batch_size=8, memory_budget="256MiB")
        >>> for batch in loader:
        ...     print(batch["audio"].shape, batch["text"][0])
        torch.Size([8, 27200]) zero zero
        torch.Size([8, 40000]) one zero

        Shuffle one speaker's clips of up to two seconds:

        >>> filters = [("speaker", "==", "ann"), ("audio_seconds", "<=", 2)]
        >>> loader = petaudio.make_torch_dataloader(dataset, spec, shuffle=True, filters=filters)
        >>> sorted(next(iter(loader))["text"])
        ['one zero', 'zero four', 'zero zero']
    """
    # These import torch, which a conversion never needs.
    from petaudio.loading.config import LoaderConfig
    from petaudio.loading.devices.transfer import Destination, DeviceOptions
    from petaudio.loading.loader import Loader
    from petaudio.loading.options import Batching, Resources, Sharding
    from petaudio.loading.sampling.balanced import Weighted
    from petaudio.loading.sampling.position import Layout

    started = time.perf_counter()
    for name in torch_dataloader_options:
        if name not in _TORCH_OPTIONS:
            raise TypeError(f"make_torch_dataloader() got an unexpected keyword argument {name!r}")
        raise OptionError(
            f"{name} is an argument of torch's DataLoader, and not of this loader; {_TORCH_OPTIONS[name]}"
        )
    if balance := dataset if isinstance(dataset, Balance) else None:
        dataset, shuffle = balance.dataset, True
    require_flag("process", process)
    require_flag("join_splits", join_splits)
    if batch_size is None and max_batch_seconds is None and max_batch_tokens is None:
        batch_size = 32
    is_even = True if even_batches is None else even_batches
    layout = Layout(
        1,
        batch_size,
        max_batch_seconds,
        steps_per_epoch,
        drop_last,
        is_even,
        max_batch_tokens=max_batch_tokens,
        length_column=length_column,
    )
    datasets = len(dataset.datasets) if isinstance(dataset, Mix) else 1
    if layout.by_length:
        layout = dataclasses.replace(layout, spare_steps=bool(datasets > 1 or steps_per_epoch or balance))
    elif shuffle and datasets > 1 + (batch_size or 0):  # Fixed turns would never put some pairs in one batch.
        layout = dataclasses.replace(layout, scattered=True)
    batching = Batching(layout, shuffle, seed, num_epochs, output, collate_fn, frame_rows, even_batches)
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
    training = getattr(transform_spec, "training", False)
    keep_held_out = (training or shuffle) and not join_splits
    opened = open_and_bind(
        dataset, transform_spec, filters, given, for_device=device_options.features, keep_held_out=keep_held_out
    )
    if training and not shuffle:
        warnings.warn("the spec is for training and shuffle is off; pass shuffle=True", PetaudioWarning, stacklevel=2)
    deferred = deferred_steps(opened[0].transform)
    collation = opened[0].transform.collation
    padded = collation.padded
    if max_batch_tokens:
        is_packed = bool(collation.packed) or not padded
        multiple = 1 if is_packed else math.lcm(*(padding.multiple for padding in padded.values()))
        layout = dataclasses.replace(layout, packed=is_packed, multiple=multiple)
        batching = dataclasses.replace(batching, layout=layout)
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
