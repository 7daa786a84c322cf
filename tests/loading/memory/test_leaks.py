import json
import subprocess
import sys

import pytest

from petaudio.base.units import MIB

# In a process of its own, where no other test's memory comes and goes.
PROGRAM = """
import json, sys, petaudio, psutil

def use():
    process = psutil.Process()
    return process.memory_info().rss, process.num_threads(), process.num_fds()

def make(**options):
    spec = petaudio.make_transform_spec("nsynth", seconds=1)
    return petaudio.make_torch_dataloader(sys.argv[1], spec, shuffle=True, workers_count=2, **options)

epochs, loaders = [], []
with make(batch_size=8) as loader:
    for _ in range(35):
        for batch in loader:
            pass
        epochs.append(use())
for number in range(210):
    loader = make(**({"max_batch_seconds": 16} if number % 3 else {"batch_size": 4}))
    batch = next(iter(loader))
    if number % 2:
        loader.close()
    loaders.append(use())
print(json.dumps([epochs[5:], loaders[10:]]))
"""


@pytest.mark.slow
def test_memory_threads_and_descriptors_stay_flat_over_30_epochs_and_200_loaders(note_dataset):
    ran = subprocess.run([sys.executable, "-c", PROGRAM, note_dataset.url], capture_output=True, text=True, check=True)
    for uses in json.loads(ran.stdout):
        early, late = (list(map(max, zip(*part, strict=True))) for part in (uses[:10], uses[-10:]))
        print("resident bytes, threads, descriptors:", early, "->", late)
        assert late[0] - early[0] < 12 * MIB
        assert late[1] <= early[1] + 1  # One that was joined may not have left yet.
        assert late[2] == early[2]
