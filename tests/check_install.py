"""Installs petaudio as users do, from a wheel and from a git URL, and runs the main job outside the checkout.

It takes minutes and gigabytes, so it is `make test-install` and no part of `make test`. The git URL has what is
committed.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.notes import write_notes
from tests.support import REPOSITORY

JOB = """
import importlib.util, sys, petaudio
source, engine, rows = sys.argv[1:]
assert petaudio.__file__.startswith(sys.prefix)
assert bool(importlib.util.find_spec("pyspark")) == (engine == "spark")
spec = petaudio.make_transform_spec("nsynth")
dataset = petaudio.convert(source, engine, spec, engine="spark" if engine == "spark" else "auto")
batches = list(petaudio.make_torch_dataloader(dataset, spec, batch_size=int(rows)))
assert [tuple(batch["phase"].shape) for batch in batches] == [(int(rows), 513, 251)]
"""


def check(requirement, source, folder):
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    python = folder / "venv/bin/python"
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYSPARK_PYTHON")}
    options = {"check": True, "cwd": folder, "env": environment | {"SPARK_LOCAL_IP": "127.0.0.1"}}
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*install, *os.environ["TORCH"].split()], **options)
    for extra, engine in (("", "local"), ("[spark]", "spark")):
        subprocess.run([*install, f"petaudio{extra} @ {requirement}"], **options)
        result = subprocess.run([python, "-c", JOB, source, engine, "20"], stdout=subprocess.PIPE, text=True, **options)
        assert f"with the {engine} engine" in result.stdout, result.stdout
        print(f"passed: petaudio{extra} @ {requirement}", flush=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        source = REPOSITORY.parent / "shared/data/nsynth/examples.json"
        source = source if source.exists() else write_notes(Path(name, "notes"), 20)
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", name, REPOSITORY], check=True
        )
        (wheel,) = Path(name).glob("*.whl")
        for requirement in (wheel.as_uri(), f"git+file://localhost{REPOSITORY}"):
            with tempfile.TemporaryDirectory() as folder:
                check(requirement, source, Path(folder))


if __name__ == "__main__":
    main()
