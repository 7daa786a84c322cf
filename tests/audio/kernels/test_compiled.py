import os
import subprocess
import sys

import numpy as np
import pyarrow as pa

import petaudio
from tests.support import convert, write_noise

PROGRAM = """
import sys, numba, numpy, petaudio
(batch,) = petaudio.make_torch_dataloader(sys.argv[1], petaudio.make_transform_spec("tacotron"))
numpy.save(sys.argv[2], batch["mel_padded"])
own = lambda: 0
assert numba.njit(own) is own, "the user's own functions must stay uncompiled"
"""


def test_kernels_run_where_numba_is_told_not_to_compile(tmp_path):
    names = [write_noise(tmp_path / name, 0.5, 22050).name for name in ("a.wav", "b.flac")]
    dataset = convert(pa.table({"path": names, "text": ["ab", "a"]}), tmp_path / "out", audio_root=tmp_path)
    command = [sys.executable, "-c", PROGRAM, dataset.url, tmp_path / "mel.npy"]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)
    (batch,) = petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec("tacotron"))
    assert np.array_equal(np.load(tmp_path / "mel.npy"), batch["mel_padded"])


def test_a_note_is_the_same_from_a_kernel_just_compiled_and_from_its_cache(tmp_path):
    program = "import sys, petaudio; sys.stdout.buffer.write(petaudio.synthesize_note(40, 90).tobytes())"
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, cached = (subprocess.check_output([sys.executable, "-c", program], env=env) for _ in range(2))
    assert list(tmp_path.rglob("*.nbc")) and fresh == cached
