"""Naming, in one line, what limits a loader, from its timings."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from petaudio.loading.stats import LoaderStats

# The stages that are not steps.
READ, FUNC, COLLATE, SEND = "read Parquet", "func", "collate", "send"

_MORE_WORKERS = "raise workers_count if there are cores to spare"
_ON_DEVICE = f"pass device='cuda', which makes features there unless the host reads them later; or {_MORE_WORKERS}"
_OWN_CODE = "built-in steps run outside the GIL; do what you can in those, or once before converting"
_TRANSCODE = "convert it once with transcode={'sample_rate': ...}, at the rate that you train on"
_REMEDIES = {
    "LoadAudio": f"decoding; unless the audio is WAV already, {_TRANSCODE}; or {_MORE_WORKERS}",
    "Resample": f"resampling; {_TRANSCODE}; or {_MORE_WORKERS}",
    "Tokenize": "tokenise once, before converting",
    COLLATE: "copying rows into batches; deliver fewer columns, or pad less with max_batch_seconds",
    SEND: "collate_fn, or the copy and features on the device; deliver fewer fields, or try device_features=False",
    **dict.fromkeys(("Spectrogram", "MelSpectrogram", "LogMel", "MFCC", "SynthesizeNote", "SpecAugment"), _ON_DEVICE),
    **dict.fromkeys((FUNC, "Map", "Filter", "MapText"), f"your function; {_OWN_CODE}"),
}
_WAITING_STORAGE = (
    "waiting for storage; convert with embed_audio=True, or for a remote store set cache_dir or raise memory_budget"
)
_WAITING_CORES = (
    "workers wait for cores or for the GIL; lower workers_count, or if the trainer runs much Python, pass process=True"
)


def name_bottleneck(stats: "LoaderStats") -> str:
    if not (stats.seconds and stats.stage_seconds):
        return "not known until batches have been delivered"
    first = stats.first_batch_seconds or 0.0
    if stats.batches > 1 and stats.wait_seconds - first < 0.1 * (stats.seconds - first):
        return "the caller: the loader is ahead of it, so there is nothing to tune here"
    stages = dict(stats.stage_seconds)
    read = stages.pop(READ, 0.0)
    work = sum(stages.values())
    if read > work / stats.workers or not stages:
        return f"{READ}: one thread does it; read fewer columns, use larger row groups, or if remote set cache_dir"
    stage = max(stages, key=stages.__getitem__)
    if stats.budget_limited and work < 0.7 * stats.workers * stats.seconds:
        return "memory_budget: workers are idle for want of room; raise it, or lower batch_size"
    remedy = _REMEDIES.get(stage, _MORE_WORKERS)
    if stats.busy_seconds < 0.5 * (read + work) and stage not in (FUNC, "Map", SEND):
        remedy = _WAITING_STORAGE if stage == "LoadAudio" and stages[stage] > 0.8 * work else _WAITING_CORES
    return f"{stage} ({stages[stage] / work:.0%} of the workers' time): {remedy}"
