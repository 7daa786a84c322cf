"""New processes that start with torch and the trainers imported, which would take each of them many seconds.

One server imports those, and each process is a fork of it. Tests with `ON_ONE_WORKER` share one such server.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

ON_ONE_WORKER = pytest.mark.xdist_group("forks")
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.preloaded"])


def in_new_process(function, *arguments, **options):
    with ProcessPoolExecutor(1, FORKS) as pool:
        return pool.submit(function, *arguments, **options).result()


def on_two_ranks(function, *arguments):
    """Call a function with each rank's number and `arguments`, in two new processes at once."""
    with FORKS.Pool(2, maxtasksperchild=1) as pool:
        calls = [pool.apply_async(function, (rank, *arguments)) for rank in range(2)]
        return [call.get(timeout=240) for call in calls]
