"""The kernels' machine code. numba shows none for what it loads from its cache, so each is compiled afresh."""

import importlib
import pkgutil
import platform
import re

import numba
import numpy as np
import pytest

from petaudio.audio import kernels
from petaudio.audio.kernels import fft as fft_kernel
from petaudio.audio.kernels import framing as framing_kernel
from petaudio.audio.kernels import mel as mel_kernel
from petaudio.audio.kernels import stft as stft_kernel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="it knows only the names of x86's instructions"),
]

FLOATS, INTS = np.empty(0, np.float32), np.empty(0, np.int64)
PLAN = fft_kernel.make_plan(16)
CALLS = {
    "window": (framing_kernel.gather_frames, FLOATS, 0, 0, FLOATS, FLOATS),
    "fft": (fft_kernel.fft, FLOATS, PLAN),
    "magnitude and phase": (stft_kernel._emit, FLOATS, PLAN, FLOATS, 0, FLOATS, 0, 0),
    "mel and logarithm": (mel_kernel.weigh, (INTS, INTS, FLOATS), FLOATS, 0.0, FLOATS, 0, 0),
}


@pytest.mark.parametrize("name", CALLS)
def test_arithmetic_is_in_vectors_with_no_calls(name):
    kernel, *arguments = CALLS[name]
    signature = tuple(map(numba.typeof, arguments))
    fresh = numba.jit(signature, **kernel.targetoptions)(kernel.py_func)
    code = fresh.inspect_asm(signature).split(".Lfunc_end0")[0]
    widths = re.findall(r"^\s*v?(?:add|sub|mul|div|sqrt|fn?m(?:add|sub)\d+)([ps])s\s", code, re.MULTILINE)
    assert set(widths) == {"p"}
    assert not re.search(r"^\s*(call|lock)", code, re.MULTILINE)


def test_every_kernel_lets_go_of_the_gil():
    modules = (
        importlib.import_module(f"{kernels.__name__}.{each.name}") for each in pkgutil.iter_modules(kernels.__path__)
    )
    found = [
        each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, numba.core.dispatcher.Dispatcher)
    ]
    assert len(found) > 50 and all(each.targetoptions["nogil"] for each in found)
