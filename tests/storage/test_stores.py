import functools
import http.server
import multiprocessing
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.steps import CropOrPad, LoadAudio, Map
from petaudio.storage.cache import RangeCache
from petaudio.storage.files import Storage
from petaudio.storage.patterns import names_of
from petaudio.storage.pipes import url_of_pipe
from tests.support import convert, flat, loaded, upload, wav_bytes, write_lines, write_noise, write_tar


def assert_same_audio(rows, expected):
    assert len(rows) == len(expected) > 0
    assert all(np.array_equal(row["samples"], other["samples"]) for row, other in zip(rows, expected, strict=True))


def test_source_audio_and_output_can_all_be_in_s3(s3, tmp_path, engine):
    bucket, options = s3
    for n in range(2):
        write_tar(tmp_path / f"in/s-{n}.tar", {f"{n}.flac": wav_bytes(1, n, kind="FLAC")})
    write_noise(tmp_path / "in/clips/a #1.mp3", 4)
    write_lines(tmp_path / "in/m.json", [{"audio_filepath": "a #1.mp3", "offset": 3, "duration": 0.5}])
    upload(tmp_path / "in", bucket, options)
    cases = [("m.json", f"{bucket}/m.json", True), ("*.tar", f"pipe:aws s3 cp {bucket}/s-{{0..1}}.tar -", False)]
    for local, source, embed in cases + [("*.tar", f"{bucket}/s-*.tar", True), ("clips", f"{bucket}/clips", False)] * (
        engine == "local"
    ):
        dataset = convert(
            source, f"{bucket}/out", storage_options=options, engine=engine, overwrite=True, embed_audio=embed
        )
        assert_same_audio(
            loaded(dataset),
            loaded(convert(tmp_path / "in" / local, tmp_path / "out", overwrite=True, embed_audio=embed)),
        )


@pytest.mark.parametrize("kind", ["embedded", "tar members", "files"])
def test_many_requests_are_in_flight_and_a_cache_answers_the_second_epoch(s3, proxied, tmp_path, kind):
    (bucket, direct), (proxy, options) = s3, proxied
    clips = {f"{n}.wav": wav_bytes(5, n) for n in range(40)}
    write_tar(tmp_path / "in/s.tar", clips)
    source = f"{upload(tmp_path / 'in', bucket, direct)}/s.tar"
    if kind == "files":
        source = f"{bucket}/clips"
        for name, clip in clips.items():
            Storage(direct).write(f"{source}/{name}", clip)
    convert(source, f"{bucket}/out", storage_options=direct, embed_audio=kind == "embedded", rows_per_group=2)
    active = []

    def alone(row):
        active.append(1)
        time.sleep(0.001)
        return {"together": len(active) + 0 * active.pop(), "sum": row["audio"].sum()}

    spec = petaudio.make_transform_spec([LoadAudio(), Map(alone, reads=["audio"])], keep=[])
    settings = {"storage_options": options, "cache_dir": tmp_path / "cache", "workers_count": 1, "shuffle": True}
    loader = petaudio.make_torch_dataloader(f"{bucket}/out", spec, batch_size=20, **settings)
    proxy.enough_in_flight = 1 if kind == "embedded" else 6  # Those clips come in one joined request.
    proxy.delay_seconds = 1.5
    proxy.reset()
    first = list(loader)
    assert proxy.most_in_flight >= proxy.enough_in_flight
    assert {count for batch in first for count in batch["together"].tolist()} == {1}
    proxy.reset()
    sums = [sorted(value for batch in epoch for value in batch["sum"].tolist()) for epoch in (first, list(loader))]
    assert proxy.requests == [] and sums[0] == sums[1] and len(set(sums[0])) == 40


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_a_crop_transfers_a_small_part_of_a_shard(s3, proxied, tmp_path, kind):
    (bucket, direct), (proxy, options) = s3, proxied
    shard = write_tar(tmp_path / "in/s.tar", {f"{n}.{kind}": wav_bytes(6.5, n, 48000, kind) for n in range(6)})
    dataset = convert(f"{upload(shard.parent, bucket, direct)}/s.tar", tmp_path / "out", storage_options=direct)
    spec = petaudio.make_transform_spec([LoadAudio(), CropOrPad(10000)], keep=[])
    loader = petaudio.make_torch_dataloader(dataset.url, spec, storage_options=options)
    proxy.reset()
    (batch,) = loader
    assert 0 < proxy.answered_bytes < shard.stat().st_size / 5
    assert np.array_equal(batch["audio"], [row["samples"][:10000, 0] for row in loaded(shard)])


@pytest.mark.parametrize("rows_per_group", [300, 20000, 300000])
def test_remote_parquet_gives_the_local_rows_whatever_its_groups(s3, tmp_path, rows_per_group):
    table = pa.table({"id": np.arange(300000), **{name: np.random.default_rng(0).random(300000) for name in "abc"}})
    pq.write_table(table[: rows_per_group * 40], tmp_path / "a.parquet", row_group_size=rows_per_group)
    remote, local = petaudio.open_dataset(upload(tmp_path, *s3), storage_options=s3[1]), petaudio.open_dataset(tmp_path)
    for view, shuffle in ((lambda each: each, False), (lambda each: each.split({"a": 0.1, "b": 0.9})["a"], True)):
        found = [
            flat(petaudio.make_torch_dataloader(view(each), batch_size=9999, shuffle=shuffle))
            for each in (remote, local)
        ]
        assert found[0] == found[1] != []


def test_errors_cut_connections_and_stalls_are_retried_and_then_reported(s3, proxied):
    (bucket, direct), (proxy, options) = s3, proxied
    Storage(direct).write(url := f"{bucket}/a", content := bytes(range(256)) * 100)
    for fault in ("busy", "cut", "stall"):
        proxy.faults = [fault]
        assert Storage(options | {"timeout_seconds": 1}).read(url) == content and not proxy.faults
    proxy.faults = ["busy"] * 3
    with pytest.raises(petaudio.PetaudioError, match=f"cannot read {url}"):
        Storage(options | {"attempts": 2}).read(url)
    assert len(proxy.faults) == 1


def test_a_web_server_serves_shards_and_its_errors_are_retried(tmp_path):
    shard, failures = write_tar(tmp_path / "s-0.tar", {"a.wav": wav_bytes(), "b.wav": wav_bytes(seed=1)}), []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            return self.send_error(failures.pop()) if failures else super().do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        dataset = convert(
            f"pipe:curl -s -L http://127.0.0.1:{server.server_port}/s-{{0..0}}.tar || true", tmp_path / "out"
        )
        failures.append(503)
        assert_same_audio(loaded(dataset, workers_count=1), loaded(shard))
        server.shutdown()
    assert not failures


def fill(folder, start):
    cache = RangeCache(folder, 200_000, "scope")
    for n in range(start, start + 150):
        cache.put(bytes([n]) * 8192, n)
        assert cache.get(n) in (None, bytes([n]) * 8192)


def test_the_cache_stays_within_its_limit_under_several_processes(tmp_path):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.starmap(fill, [(tmp_path, 0), (tmp_path, 50)])
    assert 150_000 < sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 200_000


def test_no_credential_is_stored_or_printed(s3, tmp_path, capfd):
    bucket, options = s3
    Storage(options).write(f"{bucket}/a.wav", wav_bytes())
    signed = [f"{options['endpoint_url']}/b.wav?X-Amz-Signature=hunter2", "s3://me:hunter2@bucket/c.wav"]
    source = write_lines(tmp_path / "m.json", [{"audio_filepath": url} for url in (f"{bucket}/a.wav", *signed)])
    dataset = convert(source, tmp_path / "out", storage_options=options, progress=True)
    with pytest.raises(petaudio.PetaudioError, match="storage_options") as raised:
        convert(source, tmp_path / "other", storage_options=options, on_error="raise")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))
    seen = f"{stored} {dataset.rejects().values.tolist()} {raised.value} {capfd.readouterr()}"
    assert len(dataset.rejects()) == 2 and "hunter2" not in seen and options["secret"] not in seen


@pytest.mark.parametrize(
    ("command", "url"),
    [
        ("aws s3 cp s3://b/s-{0..9}.tar -", "s3://b/s-{0..9}.tar"),
        ("aws s3 cp --quiet 's3://b/my shard.tar' -", "s3://b/my shard.tar"),
        (" gsutil cat gs://b/s.tar", "gs://b/s.tar"),
        ("gsutil -q cp gs://b/s.tar -", "gs://b/s.tar"),
        ("curl -sSLf --retry 3 https://example.org/s.tar || true", "https://example.org/s.tar"),
        ("cat /data/s.tar", "/data/s.tar"),
    ],
)
def test_the_usual_pipes_stand_for_their_url(command, url):
    assert url_of_pipe(f"pipe:{command}") == url


@pytest.mark.parametrize(
    "command",
    [
        "touch made",
        "cat a; touch made",
        "cat $(touch made)",
        "cat a | gunzip",
        "cat a b",
        "curl -H 'Key: hunter2' u",
        "cat 'a",
    ],
)
def test_any_other_pipe_is_refused_and_not_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(petaudio.PetaudioError, match="runs no commands; give the URL") as raised:
        convert(f"pipe:{command}", "out")
    assert not list(tmp_path.iterdir()) and "hunter2" not in str(raised.value)


@pytest.mark.parametrize("pattern", ["s-{0..99999999999}.tar", "{0..9999}{0..9999}", "{a,b}" * 100])
def test_a_pattern_past_the_limits_is_refused(tmp_path, pattern):
    with pytest.raises(petaudio.PetaudioError, match="more than"):
        names_of(f"{tmp_path}/{pattern}", Storage())
