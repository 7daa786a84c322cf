"""Following a run from the driver: the progress bar, and the limit on rejects over all tasks."""

import contextlib
import threading
from collections.abc import Iterator

from tqdm import tqdm

from petaudio.conversion.run import Run
from petaudio.errors import StorageError

_POLL_SECONDS = 1.0


class _Bar(tqdm):
    monitor_interval = 0  # Or tqdm leaves a thread of its own behind.


@contextlib.contextmanager
def watching(
    run: Run, total_rows: int, allowed_rejects: int, *, progress: bool, doing: str = "converting"
) -> Iterator[None]:
    before = run.progress()[0]
    bar = _Bar(total=total_rows, desc=doing, unit=" rows", disable=not progress, delay=_POLL_SECONDS / 2)
    ended = threading.Event()

    def poll() -> None:
        with contextlib.suppress(StorageError):  # The tasks report what is wrong with the folder.
            rows, rejects = run.progress()
            if rejects:
                bar.set_postfix(rejected=rejects, refresh=False)
            bar.update(max(0, rows - before - bar.n))
            # With none allowed, the task that finds one stops the later ones, and the earlier ones must go on.
            if rejects > allowed_rejects > 0:
                run.stop_after(-1)

    def keep_polling() -> None:
        while not ended.wait(_POLL_SECONDS):
            poll()

    thread = threading.Thread(target=keep_polling, name="petaudio-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        if progress:
            poll()
        bar.close()
