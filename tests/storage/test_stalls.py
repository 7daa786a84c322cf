import signal
import subprocess
import sys
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.storage import waiting
from petaudio.storage.files import Storage
from tests.support import convert, write_lines, write_noise


@pytest.fixture(autouse=True)
def short_grace(web, monkeypatch):
    monkeypatch.setattr(waiting, "_GRACE_SECONDS", 0.01)
    yield
    web.closing.set()
    for thread in threading.enumerate():
        if thread.name == "petaudio-store":
            thread.join()


def interrupt_once_stalled(web):
    web.stalling.set()
    main = threading.main_thread().ident
    threading.Thread(target=lambda: web.stalled.wait(60) and signal.pthread_kill(main, signal.SIGINT)).start()


def s3_options(web):
    return {"key": "test-key", "secret": "test-secret", "endpoint_url": web.url, "region_name": "us-east-1"}


# A loader warns if a thread outlasts it, and the fixture no_thread_is_left checks the same.
@pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
@pytest.mark.parametrize("remote", ["audio", "audio in S3", "Parquet"])
def test_ctrl_c_ends_a_loader_while_its_store_still_stalls(web, tmp_path, remote):
    if remote == "Parquet":
        pq.write_table(pa.table({"id": range(100)}), web.folder / "a.parquet")
        loader = petaudio.make_torch_dataloader(f"{web.url}/a.parquet")
    else:
        write_noise(web.folder / "bucket/a.wav", 0.05)
        url, options = (f"{web.url}/bucket", None) if remote == "audio" else ("s3://bucket", s3_options(web))
        source = write_lines(tmp_path / "m.json", [{"audio_filepath": f"{url}/a.wav"}] * 4)
        spec = petaudio.make_transform_spec([petaudio.steps.LoadAudio()], keep=[])
        loader = petaudio.make_torch_dataloader(convert(source, tmp_path / "out", storage_options=options), spec)
    interrupt_once_stalled(web)
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    loader.close()
    web.closing.set()
    assert sum(len(next(iter(batch.values()))) for batch in loader) == (100 if remote == "Parquet" else 4)


def test_a_stop_reaches_the_requests_of_a_pool_and_none_is_tried_again(web):
    web.status_of = lambda path: 503
    web.stalling.set()
    with pytest.raises(waiting.AbandonedError), waiting.stoppable(web.stalled.is_set):
        waiting.map_requests(Storage().is_file, [f"{web.url}/{number}" for number in range(100)])
    assert 0 < len(web.requests) <= waiting.MAX_REQUESTS


CAUGHT = """
import atexit, signal, sys
atexit.register(print, "cleaned up")
from petaudio.storage import files, waiting
waiting._GRACE_SECONDS = 0.01
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    files.Storage({options}).is_file("s3://bucket/a")
except KeyboardInterrupt:
    sys.exit(7)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the process waits for Arrow's time-outs")
def test_a_process_ends_with_its_own_status_while_s3_still_stalls(web):
    web.stalling.set()
    program = CAUGHT.format(options=s3_options(web) | {"timeout_seconds": 600})
    with subprocess.Popen([sys.executable, "-c", program], stdout=-1, stderr=-1, text=True) as process:
        try:
            assert web.stalled.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == ("cleaned up\n", "") and process.returncode == 7
        finally:
            process.kill()
