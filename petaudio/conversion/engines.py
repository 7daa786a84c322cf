"""The local engine, and the choice between it and Spark."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from petaudio.base.checks import require_choice
from petaudio.errors import OptionError
from petaudio.sources.base import Result, Runner
from petaudio.sources.opening import is_spark_frame
from petaudio.storage.waiting import stoppable


class Engine(Runner, Protocol):
    name: str

    def doing(self, description: str) -> contextlib.AbstractContextManager[None]:
        """Say what the tasks that run meanwhile are for, where an engine shows that."""


class LocalEngine:
    name = "local"

    @property
    def cores(self) -> int:
        return min(16, os.cpu_count() or 1)

    def doing(self, description: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def run(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        if len(tasks) <= 1:
            return [task() for task in tasks]
        pool, interrupted = ThreadPoolExecutor(self.cores, "petaudio-convert"), threading.Event()

        def run_one(task: Callable[[], Result]) -> Result:
            with stoppable(interrupted.is_set):
                return task()

        try:
            results = list(pool.map(run_one, tasks))
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):  # Python waits at its exit for threads that wait for a store.
                interrupted.set()
            pool.shutdown(wait=False, cancel_futures=True)  # The run tells those that have begun to stop.
            raise
        pool.shutdown()
        return results


def choose_engine(name: str, source: Any) -> Engine:
    """Choose an engine by name. "auto" is Spark for a Spark DataFrame or an active session, and local otherwise."""
    require_choice("engine", name, ("auto", "spark", "local"))
    if name == "local" or (name == "auto" and "pyspark.sql" not in sys.modules):
        return LocalEngine()
    try:
        from petaudio.base import spark
        from petaudio.conversion.spark import SparkEngine
    except ImportError as error:
        raise OptionError(
            f"engine='spark' needs pyspark ({error}); install the extra [spark], or use engine='local'"
        ) from error
    session = source.sparkSession if is_spark_frame(source) else spark.active_session()
    if session is None and name == "auto":
        return LocalEngine()
    return SparkEngine(session or spark.new_session())
