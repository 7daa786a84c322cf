import json

import pytest

from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.loading.stats import LoaderStats


def test_stats_account_for_the_time_the_audio_and_the_memory(note_dataset):
    loader = make_torch_dataloader(note_dataset, make_transform_spec("nsynth"), batch_size=8, memory_budget="256MiB")
    assert "not known" in loader.stats.bottleneck
    before = loader.stats
    list(loader)
    stats = loader.stats
    assert not before.stage_seconds
    assert stats.audio_seconds == 4 * len(note_dataset)
    assert stats.audio_hours_per_second == pytest.approx(stats.rows_per_second * 4 / 3600)
    assert 0 < stats.first_batch_seconds <= stats.wait_seconds <= stats.seconds
    assert {"read Parquet", "LoadAudio", "Spectrogram", "SynthesizeNote", "collate", "send"} <= set(stats.stage_seconds)
    assert all(seconds >= 0 for seconds in stats.stage_seconds.values())
    assert stats.creation_seconds > 0
    assert stats.peak_bytes > 8 * 2_000_000
    assert json.loads(json.dumps(stats.to_dict()))["bottleneck"] in str(stats)


@pytest.mark.parametrize(
    ("stages", "others", "named"),
    [
        ({"LogMel": 18}, {"wait_seconds": 1.2}, "the caller"),
        ({"read Parquet": 9, "LogMel": 4}, {}, "read Parquet"),
        ({"LogMel": 8}, {"budget_limited": True}, "memory_budget"),
        ({"LogMel": 15, "LoadAudio": 5}, {}, "LogMel (75% of the workers' time): pass device='cuda'"),
        ({"LoadAudio": 19}, {}, "decoding"),
        ({"LoadAudio": 19}, {"busy_seconds": 2}, "waiting for storage"),
        ({"LogMel": 19}, {"busy_seconds": 2}, "process=True"),
        ({"func": 19}, {"busy_seconds": 9}, "your function"),
    ],
)
def test_the_bottleneck_follows_from_the_timings(stages, others, named):
    timings = {"seconds": 10, "wait_seconds": 9, "first_batch_seconds": 1, "busy_seconds": sum(stages.values())}
    assert named in LoaderStats(0, 2, batches=100, stage_seconds=stages, **timings | others).bottleneck
