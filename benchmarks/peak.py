"""The peak growth of this process's resident memory."""

import gc
import threading
from pathlib import Path

import psutil


class PeakGrowth:
    """`with PeakGrowth() as peak: ...`, then `peak.size_bytes`. Exact on Linux, and sampled elsewhere."""

    size_bytes = 0

    def __enter__(self) -> "PeakGrowth":
        gc.collect()
        self._process, self._ended = psutil.Process(), threading.Event()
        self._before = self._peak = self._process.memory_info().rss
        self._sampler = None
        try:
            Path("/proc/self/clear_refs").write_text("5")  # Resets the kernel's high-water mark.
        except OSError:
            self._sampler = threading.Thread(target=self._sample, daemon=True)
            self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._sampler:
            self._sampler.join()
        else:
            self._peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        self.size_bytes = self._peak - self._before

    def _sample(self) -> None:
        while not self._ended.wait(0.002):
            self._peak = max(self._peak, self._process.memory_info().rss)
