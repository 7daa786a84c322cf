"""An S3 server on loopback: SeaweedFS if `weed` is on the PATH, and otherwise moto, which takes far more CPU."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from pyarrow import fs

BUCKET = "bench"
_KEY, _SECRET, _REGION = "bench-key", "bench-secret", "us-east-1"
_START_SECONDS = 90


@contextlib.contextmanager
def s3_server() -> Iterator[tuple[str, dict]]:
    """The server's name, and the storage_options that reach its one bucket."""
    with tempfile.TemporaryDirectory() as folder:
        port, *others = _free_ports(8)
        name = "SeaweedFS" if shutil.which("weed") else "moto"
        moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        command = moto if name == "moto" else _weed(Path(folder), port, others)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                _make_bucket(endpoint := f"http://127.0.0.1:{port}")
                yield name, {"key": _KEY, "secret": _SECRET, "region_name": _REGION, "endpoint_url": endpoint}
            finally:
                server.kill()


def _weed(folder: Path, port: int, others: list[int]) -> list[str]:
    identity = {"name": "bench", "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}], "actions": ["Admin"]}
    (config := folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    return [
        *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=32", f"-filer.localSocket={folder}/filer.sock"),
        *("-s3", f"-s3.config={config}", "-s3.port.iceberg=0", f"-s3.localSocket={folder}/s3.sock"),
        *(f"-{name}={number}" for name, number in zip(ports, [port, *others], strict=True)),
    ]


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _make_bucket(endpoint: str) -> None:
    store = fs.S3FileSystem(
        access_key=_KEY, secret_key=_SECRET, region=_REGION, endpoint_override=endpoint, allow_bucket_creation=True
    )
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            store.create_dir(BUCKET)
            with store.open_output_stream(f"{BUCKET}/ready") as file:
                file.write(b"ready")
            return
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
