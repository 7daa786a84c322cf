"""Spark's daemon, whose Python workers start with their libraries imported and do not search those for garbage.

A worker collects garbage after each task. With pandas and numba loaded, that takes far longer than a test's task.
"""

import gc
import importlib

from pyspark import daemon


def freeze_survivors(phase, info):
    if phase == "stop" and info["generation"] == 2:
        gc.freeze()


if __name__ == "__main__":
    gc.callbacks.append(freeze_survivors)
    for name in ("numba", "pandas", "pyarrow.parquet", "pyspark.worker"):
        importlib.import_module(name)
    daemon.manager()
