import os

import pytest

from petaudio.storage import filesystems, retries
from tests.storage.servers import WebServer


@pytest.fixture(autouse=True)
def no_proxy_or_open_store(monkeypatch):
    monkeypatch.setattr(filesystems, "_opened", {})
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A web server for the new folder `web.folder`, with short pauses between attempts."""
    monkeypatch.setattr(retries, "_FIRST_PAUSE_SECONDS", 0.001)
    (tmp_path / "served").mkdir()
    with WebServer(tmp_path / "served") as server:
        yield server
