import os
import re
import subprocess
import sys

from tests.support import REPOSITORY


def test_without_java_the_demo_says_so_and_trains(tmp_path):
    command = [sys.executable, "-m", "benchmarks.demo", "--rows", "70", "--folder", tmp_path]
    environment = os.environ | {"JAVA_HOME": str(tmp_path)}
    output = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True, check=True).stdout
    assert "local engine, since Java" in output
    assert "70 rows in 2 batches" in output
    assert re.search(r"rows/s.*\n.*peak memory: \+[\d.]+ MiB, against a budget of 512 MiB", output)
