import gc
import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import petaudio
from benchmarks.demo import has_spark
from benchmarks.notes import write_notes
from benchmarks.proxy import Proxy

IN_MEMORY = Path("/dev/shm")

os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="unused",
    AWS_SECRET_ACCESS_KEY="unused",
    AWS_DEFAULT_REGION="us-east-1",
    no_proxy="127.0.0.1,localhost",
    GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
)
# For short jobs, the JVM's second compiler and its parallel collector cost more than they gain.
os.environ.setdefault("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=3000, print_blob=True)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Keep the tests' files in memory where there is room. On a disk, most of a small conversion is its syncs."""
    if not config.option.basetemp and IN_MEMORY.is_dir() and shutil.disk_usage(IN_MEMORY).free > 8 * 2**30:
        folder = tempfile.TemporaryDirectory(prefix="pytest-", dir=IN_MEMORY)
        config.option.basetemp = folder.name
        config.add_cleanup(folder.cleanup)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("petastorm") and not os.environ.get("PETAUDIO_TEST_FLOOR"):
            item.add_marker(pytest.mark.skip(reason="real Petastorm runs in `make test-floor`"))
    on_spark = [item for item in items if "spark" in item.fixturenames or item.get_closest_marker("spark")]
    missing = on_spark and not has_spark()
    for item in on_spark:
        item.add_marker(pytest.mark.spark)
        item.add_marker(pytest.mark.xdist_group("spark"))  # So that only one of the workers starts a JVM.
        if missing and not os.environ.get("CI"):
            item.add_marker(pytest.mark.skip(reason="Java or pyspark is missing"))


def pytest_collection_finish():
    gc.freeze()  # Later collections pass over the million objects that the imports made.


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real files in ../shared/data are absent")
    return folder


@pytest.fixture(scope="session")
def notes(tmp_path_factory):
    """`examples.json` of 40 generated notes. Not to be changed."""
    return write_notes(tmp_path_factory.mktemp("notes"), 40)


@pytest.fixture(scope="session")
def note_dataset(notes, tmp_path_factory):
    return petaudio.convert(notes, tmp_path_factory.mktemp("dataset"), rows_per_group=7, engine="local")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """PETAUDIO_TEST_SPARK is a master such as local-cluster[2,1,1024], or "connect"."""
    from pyspark.sql import SparkSession

    master = os.environ.get("PETAUDIO_TEST_SPARK", "local[2]")
    builder = SparkSession.builder.remote("local[2]") if master == "connect" else SparkSession.builder.master(master)
    for key, value in {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.sql.shuffle.partitions": "2",
        "spark.python.daemon.module": "quick_daemon",
        "spark.driver.extraJavaOptions": "-Xms1g -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
        # On a few rows, making and compiling Java code for each query costs more than it gains.
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }.items():
        builder = builder.config(key, value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent / "executors"), prepend=os.pathsep)
        session = builder.getOrCreate()
    yield session
    session.stop()


@pytest.fixture(params=["local", pytest.param("spark", marks=pytest.mark.spark)])
def engine(request):
    if request.param == "spark":
        request.getfixturevalue("spark")
    return request.param


@pytest.fixture(scope="session")
def s3_server():
    """moto's S3 alone. Its server for all of AWS searches its services anew for each request."""
    from moto.moto_server.werkzeug_app import MotoRequestHandler, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True, request_handler=MotoRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.fixture
def s3(s3_server):
    """A new bucket's URL, and the storage_options that reach it."""
    bucket = f"bucket-{secrets.token_hex(4)}"
    request = urllib.request.Request(f"{s3_server}/{bucket}", method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    options = {"key": "test-key", "secret": "test-secret", "endpoint_url": s3_server, "region_name": "us-east-1"}
    return f"s3://{bucket}", options


@pytest.fixture
def proxied(s3):
    """A proxy in front of the `s3` bucket, and the storage_options that go through it."""
    with Proxy(s3[1]["endpoint_url"]) as proxy:
        yield proxy, s3[1] | {"endpoint_url": proxy.url}


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PETAUDIO_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not [thread.name for thread in threading.enumerate() if thread.name.startswith(("petaudio-r", "petaudio-w"))]
