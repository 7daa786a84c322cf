import importlib
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import petaudio
from petaudio.audio.kernels import cache
from tests.support import convert, write_noise

PROGRAM = """
import sys, numba, numpy, petaudio
(batch,) = petaudio.make_torch_dataloader(sys.argv[1], petaudio.make_transform_spec("tacotron"))
numpy.save(sys.argv[2], batch["mel_padded"])
own = lambda: 0
assert numba.njit(own) is own, "the user's own functions must stay uncompiled"
"""


@pytest.mark.slow
def test_kernels_run_where_numba_is_told_not_to_compile(tmp_path):
    names = [write_noise(tmp_path / name, 0.5, 22050).name for name in ("a.wav", "b.flac")]
    dataset = convert(pa.table({"path": names, "text": ["ab", "a"]}), tmp_path / "out", audio_root=tmp_path)
    command = [sys.executable, "-c", PROGRAM, dataset.url, tmp_path / "mel.npy"]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)
    (batch,) = petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec("tacotron"))
    assert np.array_equal(np.load(tmp_path / "mel.npy"), batch["mel_padded"])


@pytest.mark.slow
def test_a_note_is_the_same_from_a_kernel_just_compiled_and_from_its_cache(tmp_path):
    program = "import sys, petaudio; sys.stdout.buffer.write(petaudio.synthesize_note(40, 90).tobytes())"
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, cached = (subprocess.check_output([sys.executable, "-c", program], env=env) for _ in range(2))
    assert list(tmp_path.rglob("*.nbc")) and fresh == cached


MODULES = {
    "__init__": "",
    "constants": "STEP = 1\n",
    "called": """
from petaudio.audio.kernels.compiled import inner
from kernelled.constants import STEP
@inner
def stepped(x):
    return x + STEP
""",
    "calling": """
from numba import types
from petaudio.audio.kernels.compiled import callback, kernel
from kernelled import called
@kernel
def twice(x):
    return 2 * called.stepped(x)
@callback(types.int64(types.int64))
def thrice(x):
    return 3 * called.stepped(x)
""",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Import a package of kernels afresh, as a new process would. Give their results, and how many were cached."""
    (tmp_path / "kernelled").mkdir()
    for name, source in MODULES.items():
        (tmp_path / f"kernelled/{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))

    def run():
        cache._digest_and_imports.cache_clear()
        calling = importlib.import_module("kernelled.calling")
        results = calling.twice(1), calling.thrice.ctypes(1)
        for name in [name for name in sys.modules if name.startswith("kernelled")]:
            del sys.modules[name]
        return *results, len(calling.twice.stats.cache_hits) + calling.thrice.cache_hits

    return run


def test_a_damaged_cache_repairs_itself(run, tmp_path):
    assert run() == (4, 6, 0)
    for damage in (lambda old: b"", lambda old: old[:-9], lambda old: old[:999] + bytes(500) + old[1499:]):
        for path in tmp_path.rglob("*.nbc"):
            path.write_bytes(damage(path.read_bytes()))
        assert [run(), run()] == [(4, 6, 0), (4, 6, 2)]


def test_a_change_in_a_called_file_or_in_its_constants_is_compiled(run, tmp_path):
    assert run() == (4, 6, 0)
    (tmp_path / "kernelled/called.py").write_text(MODULES["called"].replace("x + STEP", "x + 2 * STEP"))
    assert run() == (6, 9, 0)
    (tmp_path / "kernelled/constants.py").write_text("STEP = 2\n")
    assert [run(), run()] == [(10, 15, 0), (10, 15, 2)]
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


def test_a_cache_that_cannot_be_written_is_done_without(run, tmp_path):
    run()
    for path in list(tmp_path.rglob("*.nbc")):
        path.unlink()
        path.mkdir()
    assert run() == (4, 6, 0)
