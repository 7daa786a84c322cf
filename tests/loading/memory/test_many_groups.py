"""The budget covers what grows with a dataset: its index, and the order of its row groups."""

import dataclasses
import os
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pytest

import petaudio
from benchmarks.memory import smallest_budget
from petaudio.dataset import folder
from petaudio.dataset.dataset import stored_of
from petaudio.dataset.index_json import index_json
from tests.support import convert, write_noise

GROUPS_IN_FILE = 256
OPTIONS = {"batch_size": 1, "shuffle": True, "workers_count": 1}


def write_repeated(root, files, embed_audio):
    """Make a dataset whose files are links to one, which has a row of 64 KiB in each of its groups."""
    clip = str(write_noise(root / "a.wav", 0.01))
    table = pa.table({"path": [clip] * GROUPS_IN_FILE, "note": ["x" * (1 << 16)] * GROUPS_IN_FILE})
    stored = stored_of(convert(table, root / str(files), rows_per_group=1, embed_audio=embed_audio, shuffle=False))
    (part,) = stored.index.parts
    copies = [dataclasses.replace(part, name=part.name.replace("part-", f"part-{n}")) for n in range(1, files)]
    for copy in copies:
        os.link(Path(stored.url, part.name), Path(stored.url, copy.name))
    index = dataclasses.replace(stored.index, parts=[part, *copies])
    Path(stored.url, folder.index_name(1)).write_bytes(index_json(index))
    return stored.url


def allocated_bytes(url, spec):
    """Give the most that Python and numpy hold, from opening a dataset until its second epoch has begun."""
    tracemalloc.start()
    try:
        with petaudio.make_torch_dataloader(url, spec, **OPTIONS) as loader:
            for epoch in (0, 1):
                loader.set_epoch(epoch)
                next(iter(loader))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("embed_audio", "most_bytes"), [(False, 110), (True, 230)])
def test_each_further_group_is_charged_what_it_takes(tmp_path, embed_audio, most_bytes):
    spec = petaudio.TransformSpec(selected_fields=["audio_frames"])
    small, large = (write_repeated(tmp_path, files, embed_audio) for files in (50, 450))
    allocated_bytes(small, spec)  # This one imports what a loader needs.
    taken = allocated_bytes(large, spec) - allocated_bytes(small, spec)
    charged = smallest_budget(large, spec, OPTIONS) - smallest_budget(small, spec, OPTIONS)
    assert taken <= charged <= most_bytes * 400 * GROUPS_IN_FILE + (1 << 20)
