"""Rows that are probed all at once get exactly what they get one at a time."""

import dataclasses
import io
import itertools
import os
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from petaudio.clips import wav_files
from petaudio.clips.wav_files import read_wav_files
from petaudio.conversion.receipts import InputDigest
from petaudio.dataset.dataset import stored_of
from petaudio.errors import ConversionError
from petaudio.sources import preparation
from petaudio.sources.whole_wavs import WholeWavs, probe_whole_wavs
from tests.support import convert, wav_bytes, write_lines, write_noise

PLAIN = wav_bytes(0.5)


def with_chunk(content, at, chunk):
    longer = content[:at] + chunk + content[at:]
    return longer[:4] + struct.pack("<I", len(longer) - 8) + longer[8:]


def encoded(channels=1, sample_rate=16000, **form):
    file = io.BytesIO()
    samples = np.random.default_rng(1).uniform(-0.5, 0.5, (sample_rate // 2, channels))
    soundfile.write(file, samples, sample_rate, **{"format": "WAV"} | form)
    return file.getvalue()


COMMON = {
    "plain.wav": PLAIN,
    "LOUD.WAV": wav_bytes(0.5, seed=1),
    "stereo.wav": encoded(channels=2, sample_rate=44100),
    "listed.wav": with_chunk(PLAIN, 36, b"LIST\5\0\0\0INFOx\0"),
    "odd size.wav": PLAIN + b"\7",
    'é "\n.wav': wav_bytes(0.5, seed=2),
    "wavs/inner.wav": wav_bytes(0.5, seed=3),
    "wavs/plain.wav": wav_bytes(0.5, seed=4),
    "wavs/folder.wav": wav_bytes(0.5, seed=5),
}
UNUSUAL = {
    "24.wav": encoded(subtype="PCM_24"),
    "float.wav": encoded(subtype="FLOAT"),
    "extensible.wav": encoded(format="WAVEX"),
    "flac.wav": encoded(format="FLAC"),
    "real.flac": encoded(format="FLAC"),
    "late.wav": with_chunk(PLAIN, 36, b"JUNK\0\x10\0\0" + bytes(4096)),
    "twice.wav": PLAIN + PLAIN,
    "unsized.wav": PLAIN[:40] + bytes(4) + PLAIN[44:],
    "cut.wav": PLAIN[:5000],
    "header.wav": PLAIN[:20],
    "empty.wav": b"",
    "long.wav": wav_bytes(70),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for name in ("wavs", "folder.wav"):
        (folder / name).mkdir()
    for name, content in (COMMON | UNUSUAL).items():
        (folder / name).write_bytes(content)
    (folder / "link.wav").symlink_to("plain.wav")
    (folder / "dangling.wav").symlink_to("nothing.wav")
    os.mkfifo(folder / "pipe.wav")
    return folder


def names_in(folder):
    spelt = ["plain", "inner.wav", "folder.wav", "link.wav", "./plain.wav", "wavs/../plain.wav", "wavs//inner.wav"]
    absolute = [f"{folder}/plain.wav", f"{folder}//wavs/./inner", f"file://{folder}/plain.wav", "/old/plain.wav"]
    untidy = [" plain.wav", "plain.wav ", "wavs\\inner.wav", "DUMMY/plain.wav", "cat plain.wav |"]
    missing = ["nothing.wav", "dangling.wav", "pipe.wav", "", " ", "a\0.wav", None]
    return [*COMMON, *UNUSUAL, *spelt, *absolute, *untidy, *missing]


def outcome(source, output, way, **options):
    """Convert in one way. Give all that is stored or hashed for a receipt, and the count of rows probed at once."""
    counts, texts = [], []

    def probe(prober, chunk, *, compiled):
        wavs = WholeWavs() if way == "by row" else probe_whole_wavs(prober, chunk, compiled=way == "kernel")
        counts.append(len(wavs.rows))
        return wavs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(preparation, "probe_whole_wavs", probe)
        patch.setattr(InputDigest, "add_text", lambda _, text: texts.append(text))
        dataset = convert(source, output / way, **{"max_error_rate": None} | options)
    index = stored_of(dataset).index
    parts = [dataclasses.replace(part, name="") for part in index.parts]
    stored = parts, index.counts, index.audio, index.column_bytes, index.plan
    return (dataset.to_pandas().to_csv(), dataset.rejects().to_csv(), stored, sorted(texts)), counts[-1]


def probed_at_once(source, output, **options):
    """Check that all ways give the same, and count the rows that are probed at once."""
    expected, _ = outcome(source, output, "by row", **options)
    plain, count = outcome(source, output, "plain", **options)
    assert plain == expected
    assert outcome(source, output, "kernel", **options) == (expected, count)
    return count


@pytest.mark.parametrize("path_map", [False, True])
def test_files_and_names_of_every_kind(folder, tmp_path, path_map):
    rows = [{"audio_filepath": name, "duration": 0.5, "id": n} for n, name in enumerate(2 * names_in(folder))]
    manifest = write_lines(folder / "m.json", [*rows[:9], "{", *rows[9:]])
    count = probed_at_once(manifest, tmp_path, path_map={"/old": folder} if path_map else None)
    assert count == 2 * (len(COMMON) + 9 + path_map)


@pytest.mark.parametrize("kind", [pa.float64(), pa.float32()])
def test_durations_and_offsets_at_every_edge(folder, tmp_path, kind):
    frames = [1, 7183, 7184, 7999, 8000, 8001, 8817, 16000, 16001]
    durations = [None, np.nan, np.inf, 0, -1, 1e30, *(count / 16000 for count in frames)]
    offsets, durations = zip(*itertools.product([None, np.nan, 0, 0.1, -1, np.inf], durations), strict=True)
    table = pa.table({"audio_filepath": ["plain.wav"] * len(offsets)})
    table = table.append_column("offset", pa.array(offsets, kind)).append_column("duration", pa.array(durations, kind))
    assert probed_at_once(table, tmp_path, audio_root=folder) == 2 * 13 + 8


def test_whole_numbers_and_columns_that_were_not_used_go_on_record(folder, tmp_path):
    columns = {"path": ["plain.wav", "stereo.wav", "24.wav"], "other": ["listed.wav"] * 3}
    table = pa.table(columns | {"start": [0, None, 2], "end": [1 << 60, 5, None], "duration": [1, 0, 3]})
    assert probed_at_once(table, tmp_path, audio_root=folder, audio_column="path", segments=False) == 2


def test_each_row_is_looked_for_beside_its_own_manifest(tmp_path):
    for seed, name in enumerate("ab"):
        write_noise(tmp_path / name / "clip.wav", 0.1, seed=seed)
        write_lines(tmp_path / name / "m.json", [{"audio_filepath": "clip.wav"}] * 2)
    assert probed_at_once(f"{tmp_path}/*/m.json", tmp_path / "out", shuffle=True) == 2


def test_rows_keep_their_order_where_decoded_ones_among_them_fill_several_chunks(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "_CHUNK_SECONDS", 1)
    names = ["plain.wav", "real.flac", "nothing.wav", "stereo.wav", "listed.wav"] * 8
    assert probed_at_once(pa.table({"path": names}), tmp_path, audio_root=folder) == 24


def test_a_name_that_the_system_refuses_costs_only_its_row(folder, tmp_path):
    probed_at_once(pa.table({"path": ["plain.wav", "x" * 300 + ".wav", "stereo.wav"]}), tmp_path, audio_root=folder)


def test_the_first_bad_row_is_the_one_that_is_raised(folder, tmp_path):
    table = pa.table({"path": ["plain.wav"] * 5 + ["cut.wav", "plain.wav", "nothing.wav"]})
    with pytest.raises(ConversionError, match=r"row 5: audio file .*cut\.wav"):
        convert(table, tmp_path, audio_root=folder, on_error="raise")


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("growth", [-2, 1, 5000])
def test_a_file_that_changes_or_goes_after_it_is_looked_up_is_left(folder, compiled, growth):
    paths = [str(folder / name) for name in ("plain.wav", "nothing.wav", "LOUD.WAV")]
    wavs = read_wav_files(paths, [len(PLAIN) - growth, len(PLAIN), len(PLAIN)], compiled=compiled)
    assert wavs.sample_rate.tolist() == [0, 0, 16000]


@given(st.dictionaries(st.integers(0, 57), st.sampled_from([0, 1, 2, 16, 24, 128, 255]), max_size=2), st.integers(0, 3))
def test_the_kernel_takes_no_damaged_header_that_python_would_read_otherwise(folder, changes, lost_bytes):
    content = bytearray(COMMON["listed.wav"][: -lost_bytes or None])
    for at, value in changes.items():
        content[at] = value
    (folder / "damaged.wav").write_bytes(content)
    arguments = [str(folder / "damaged.wav")], [len(content)]
    by_kernel = read_wav_files(*arguments, compiled=True)
    assert not by_kernel.sample_rate[0] or by_kernel == read_wav_files(*arguments, compiled=False)


def test_a_python_that_hides_openssl_gives_the_same(folder, monkeypatch):
    arguments = [str(folder / "plain.wav")], [len(PLAIN)]
    expected = read_wav_files(*arguments, compiled=True)
    monkeypatch.setattr(wav_files, "_sha256_address", lambda: 0)
    assert read_wav_files(*arguments, compiled=True) == expected


def test_only_a_large_conversion_imports_numba(folder, tmp_path):
    script = """if True:
        import sys, pyarrow, petaudio
        for rows in (2000, 10_000):
            table = pyarrow.table({"path": [sys.argv[1]] * rows})
            petaudio.convert(table, f"{sys.argv[2]}/{rows}", engine="local", progress=False)
            print("numba" in sys.modules)
    """
    command = [sys.executable, "-c", script, folder / "plain.wav", tmp_path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["False", str(bool(wav_files._sha256_address()))]
