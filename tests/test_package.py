import graphlib
import subprocess
import sys

import pytest

from petaudio import PetaudioError
from petaudio.base.tolerance import Tolerance
from petaudio.base.units import parse_bytes


def imported_by(code, *arguments):
    heavy = "print(*sorted({'pyspark', 'torch', 'librosa'} & set(sys.modules)))"
    command = [sys.executable, "-c", f"import sys, petaudio; {code}; {heavy}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_import_and_conversion_need_no_heavy_library(notes, tmp_path):
    code = "petaudio.convert(*sys.argv[1:], petaudio.make_transform_spec('nsynth'), progress=False)"
    assert imported_by(code, notes, tmp_path) == []
    assert imported_by("list(petaudio.make_torch_dataloader(sys.argv[1]))", tmp_path) == ["torch"]


@pytest.mark.parametrize(
    ("text", "size"),
    [("1GiB", 2**30), ("1.5 gib", 3 * 2**29), ("2GB", 2 * 10**9), ("512m", 2**29), ("100", 100), (1e9, 10**9), (7, 7)],
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize("text", ["", "lots", "-1GiB", "1,5GB", "1 GiB each", 0, -5, True, None, float("nan"), 0.5])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(PetaudioError, match="memory_budget"):
        parse_bytes(text)


@pytest.mark.parametrize(
    ("rate", "rows", "allowed"),
    [(0.02, 1000, 20), (0.02, 20, 3), (0.02, 2, 1), (0.29, 100, 29), (0, 20, 0), (None, 9, 9)],
)
def test_a_few_bad_rows_are_allowed_in_a_small_dataset(rate, rows, allowed):
    assert Tolerance("skip", rate).allowed(rows) == allowed


def test_no_modules_import_each_other_even_for_their_types():
    graph = pytest.importorskip("grimp").build_graph("petaudio", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300
