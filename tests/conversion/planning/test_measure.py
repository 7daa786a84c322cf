import threading
import time
import tracemalloc

import numpy as np

from benchmarks.memory import smallest_budget
from petaudio import make_transform_spec
from petaudio.steps import Map
from tests.support import numbered

MIB = 2**20


def needed(dataset, function):
    return smallest_budget(dataset.url, make_transform_spec([Map(function)]), {"workers_count": 1})


def dozing(row):
    time.sleep(0.01)
    return {}


def test_a_functions_temporary_arrays_are_counted(tmp_path):
    dataset = numbered(tmp_path, 50)
    more = needed(dataset, lambda row: {"x": np.ones(20 * MIB, "u1").sum()}) - needed(dataset, dozing)
    assert 20 * MIB <= more <= 42 * MIB


def test_what_another_thread_allocates_is_not(tmp_path):
    dataset, ended = numbered(tmp_path, 50), threading.Event()
    alone = needed(dataset, dozing)

    def allocate():
        while not ended.wait(0.001):
            np.empty(2**29, "u1")

    thread = threading.Thread(target=allocate)
    thread.start()
    try:
        assert needed(dataset, dozing) == alone
    finally:
        ended.set(), thread.join()


def test_the_callers_tracing_is_left_as_it_was(tmp_path):
    dataset = numbered(tmp_path, 50)
    needed(dataset, dozing)
    tracemalloc.start()
    try:
        np.empty(80 * MIB, "u1")
        needed(dataset, dozing)
        assert tracemalloc.is_tracing() and tracemalloc.get_traced_memory()[1] >= 80 * MIB
    finally:
        tracemalloc.stop()
