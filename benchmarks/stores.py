"""The loader on S3 with a delay added to each request: speed against a local disk, the cache, crops and memory.

Every run is a fresh process, which first loads a dataset of one row from the same place. The server and the proxy
that delays and counts requests run on the same cores as the loader.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

import petaudio
from benchmarks.memory import smallest_budget
from benchmarks.notes import write_notes
from benchmarks.peak import PeakGrowth
from benchmarks.proxy import Proxy
from benchmarks.s3_server import BUCKET, s3_server
from benchmarks.shards import noise, shard_of
from petaudio.base.units import MIB
from petaudio.storage.files import Storage

REMOTE = f"s3://{BUCKET}"
NSYNTH = {"batch_size": 64, "shuffle": True}
TIGHT_BATCHES = 32  # The smallest budget is slow, so it does not run a whole epoch.


def run(url: str, recipe: str, options: dict) -> dict:
    spec, reach = petaudio.make_transform_spec(recipe), {"storage_options": options.get("storage_options")}
    list(petaudio.make_torch_dataloader(f"{url}-one", spec, batch_size=1, workers_count=1, **reach))
    batches = None
    if options["memory_budget"] == "smallest":
        options["memory_budget"], batches = smallest_budget(url, spec, options), TIGHT_BATCHES
    rows = 0
    first_batch_seconds = 0.0
    cpu_before = time.process_time()
    started = time.perf_counter()
    with PeakGrowth() as peak, petaudio.make_torch_dataloader(url, spec, **options) as loader:
        for batch in itertools.islice(loader, batches):
            first_batch_seconds = first_batch_seconds or time.perf_counter() - started
            rows += len(next(iter(batch.values())))
        seconds = time.perf_counter() - started
        cpu_seconds = time.process_time() - cpu_before
    if not batches and rows != len(petaudio.open_dataset(url, **reach)):
        sys.exit(f"an epoch of {url} gave {rows} rows")
    return {
        "rows_per_second": rows / seconds,
        "seconds": seconds,
        "first_batch_seconds": first_batch_seconds,
        "cpu_seconds": cpu_seconds,
        "growth_bytes": peak.size_bytes,
        "budget_bytes": loader.stats.memory_budget,
    }


@dataclass
class Bench:
    """`direct` are the storage_options that pass the proxy by."""

    folder: Path
    proxy: Proxy
    direct: dict
    server: psutil.Process

    @property
    def proxied(self) -> dict:
        return self.direct | {"endpoint_url": self.proxy.url}

    def convert(self, source: object, url: str, recipe: str, **options) -> None:
        spec, options = petaudio.make_transform_spec(recipe), options | {"storage_options": self.direct}
        petaudio.convert(source, url, spec, progress=False, **options)
        petaudio.convert(source, f"{url}-one", spec, limit=1, progress=False, **options)

    def upload(self, name: str) -> None:
        for path in filter(Path.is_file, (self.folder / name).rglob("*")):
            Storage(self.direct).write(f"{REMOTE}/{path.relative_to(self.folder)}", path.read_bytes())

    def measure(self, url: str, recipe: str = "nsynth", **options) -> dict:
        options |= {"storage_options": self.proxied} if url.startswith(REMOTE) else {}
        command = [sys.executable, "-m", "benchmarks.stores", "--once", json.dumps([url, recipe, options])]
        self.proxy.reset()
        server_before, proxy_before = self._cpu_seconds()
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        server_after, proxy_after = self._cpu_seconds()
        return result | {
            "server_cpu_seconds": server_after - server_before,
            "proxy_cpu_seconds": proxy_after - proxy_before,
            "requests": len(self.proxy.requests),
        }

    def _cpu_seconds(self) -> tuple[float, float]:
        """Of the server, and of the proxy, which is all that this process runs while it waits for a loader."""
        times = self.server.cpu_times()
        return times.user + times.system, time.process_time()


def report_speed(bench: Bench, places: dict[str, str], repeats: int) -> None:
    runs: dict[str, list[dict]] = {name: [] for name in places}
    for _ in range(repeats):
        for name, url in places.items():
            runs[name].append(bench.measure(url, memory_budget="1GiB", **NSYNTH))
    speeds = {name: [result["rows_per_second"] for result in results] for name, results in runs.items()}
    local = statistics.median(next(iter(speeds.values())))
    print("| Embedded notes | Rows/s, median (range) | Share of local | Growth in 1 GiB | In the smallest budget |")
    print("|---|---|---|---|---|")
    for name, url in places.items():
        median, growth = statistics.median(speeds[name]), max(result["growth_bytes"] for result in runs[name])
        tight = bench.measure(url, memory_budget="smallest", **NSYNTH)
        print(
            f"| {name} | {median:,.0f} ({min(speeds[name]):,.0f}-{max(speeds[name]):,.0f}) | {median / local:.0%} "
            f"| {growth / MIB:.0f} MiB "
            f"| {tight['growth_bytes'] / MIB:.0f} of {tight['budget_bytes'] / MIB:.0f} MiB, "
            f"{tight['rows_per_second']:,.0f} rows/s |",
            flush=True,
        )
    report_time(runs)


def report_time(runs: dict[str, list[dict]]) -> None:
    """Medians. The server's and the proxy's figures include the few requests that load the dataset of one row."""
    times = ("seconds", "first_batch_seconds", "cpu_seconds", "server_cpu_seconds", "proxy_cpu_seconds")
    print("\n| Embedded notes | Epoch | First batch | CPU of the loader | Of the server | Of the proxy | Requests |")
    print("|---|---|---|---|---|---|---|")
    for name, results in runs.items():
        medians = {key: statistics.median(result[key] for result in results) for key in results[0]}
        cells = [name, *(f"{medians[key]:.2f} s" for key in times), f"{medians['requests']:,.0f}"]
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def report_cache(bench: Bench, url: str) -> None:
    options = {"storage_options": bench.proxied, "cache_dir": bench.folder / "cache", "memory_budget": "1GiB"}
    with petaudio.make_torch_dataloader(url, petaudio.make_transform_spec("nsynth"), **NSYNTH, **options) as loader:
        for epoch in (1, 2):
            bench.proxy.reset()
            batches = sum(1 for _ in loader)
            requests, size = len(bench.proxy.requests), bench.proxy.answered_bytes
            print(
                f"With a cache, epoch {epoch}: {batches} batches, {requests:,} requests, {size / MIB:,.0f} MiB",
                flush=True,
            )


def report_crops(bench: Bench) -> None:
    print("\n| Tar members | Shards | Transferred | Share | Rows/s | Growth under 128 MiB |\n|---|---|---|---|---|---|")
    for kind in ("FLAC", "WAV"):
        shard = shard_of(128, noise(6.5, 48000, kind), kind.lower())
        shards = [f"{REMOTE}/{kind}/{number}.tar" for number in range(4)]
        for url in shards:
            Storage(bench.direct).write(url, shard)
        bench.convert(shards, url := f"{REMOTE}/{kind}-rows", "clap")
        result = bench.measure(url, "clap", batch_size=128, shuffle=True, memory_budget="128MiB")
        stored, moved = len(shards) * len(shard), bench.proxy.answered_bytes
        print(
            f"| {kind} | {stored / MIB:.0f} MiB | {moved / MIB:.1f} MiB | {moved / stored:.1%} "
            f"| {result['rows_per_second']:,.0f} | {result['growth_bytes'] / MIB:.0f} MiB |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=8192)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--delay-seconds", type=float, default=0.03)
    parser.add_argument("--once", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        print(json.dumps(run(*json.loads(options.once))))
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        s3_server() as (server, direct),
        Proxy(direct["endpoint_url"], options.delay_seconds) as proxy,
    ):
        (server_process,) = psutil.Process().children()
        bench = Bench(Path(folder), proxy, direct, server_process)
        notes = write_notes(Path(folder), options.rows, distinct=256)
        bench.convert(notes, f"{folder}/notes", "nsynth", embed_audio=True)
        bench.upload("notes")
        bench.upload("notes-one")
        places = {"Local disk": f"{folder}/notes", f"S3 ({server})": f"{REMOTE}/notes"}
        report_speed(bench, places, options.repeats)
        report_cache(bench, f"{REMOTE}/notes")
        report_crops(bench)


if __name__ == "__main__":
    main()
