import json

import numpy as np

import petaudio
from tests.support import ids, numbered


def timed(folder, rows, seed=0, rows_per_group=5, low=1, high=10):
    """Rows that have a length and no audio."""
    duration = np.random.default_rng(seed).uniform(low, high, rows).round(3)
    return numbered(folder, rows, rows_per_group, duration=duration)


def on_ranks(dataset, ranks, spec=None, state=None, **options):
    loaders = [
        petaudio.make_torch_dataloader(dataset, spec, cur_shard=rank, shard_count=ranks, **options)
        for rank in range(ranks)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return loaders


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def in_lockstep(loaders, steps):
    """The ids that all ranks get in so many steps, and their state then."""
    rows, states = [], []
    for loader in loaders:
        batches = iter(loader)
        rows += [row for batch in ids(next(batches) for _ in range(steps)) for row in batch]
        states.append(saved(loader))
        batches.close()
    assert all(state == states[0] for state in states)
    return rows, states[0]
