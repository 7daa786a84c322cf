"""Each format's parser reads back the rows that were written in that format."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petaudio.conversion.engines import LocalEngine
from petaudio.sources.given import Reading
from petaudio.sources.opening import open_source
from petaudio.sources.tasks import Workload
from petaudio.storage.files import Storage
from tests.sources.formats.test_manifests import cut, recording, supervision, task
from tests.sources.support import write
from tests.support import write_tar

WORDS = st.text("abcXYZéß日本'\",;(){}[]#:-", min_size=1, max_size=6)
TEXTS = st.lists(WORDS, min_size=1, max_size=4).map(lambda words: "w " + " ".join(words) + ".")
ROWS = st.lists(st.tuples(st.integers(0, 400), st.integers(1, 400), TEXTS), min_size=1, max_size=6).map(
    lambda rows: [(f"u{n}.wav", start / 8, (start + length) / 8, text) for n, (start, length, text) in enumerate(rows)]
)


def lines(form, rows, end="\n"):
    return "".join(form.format(*row, id=row[0][:-4], length=row[2] - row[1]) + end for row in rows)


def shar(rows, end):
    return {"cuts.000000.jsonl": [cut(*row) for row in rows], "recording.000000.tar": ""}


# Each has its files, the first being the source unless that is the folder, and the columns that must come back.
FORMATS = {
    "kaldi": (
        lambda rows, end: {
            "wav.scp": lines("r{id} {0}", rows[::-1], end),
            "segments": lines("{id} r{id} {1} {2}", rows, end),
            "text": lines("{id} {3}", rows[::-1], end),
        },
        ("path", "start", "end", "text"),
    ),
    "folder of a list": (
        lambda rows, end: {row[0]: "" for row in rows} | {"etc/trans.txt": lines("{id} {3}", rows[::-1], end)},
        (None, None, None, "text"),
    ),
    "folder of Festival's": (
        lambda rows, end: {row[0]: "" for row in rows} | {"txt.done.data": lines('( {id} "{3}" )', rows, end)},
        (None, None, None, "text"),
    ),
    "folder of texts": (
        lambda rows, end: {row[0]: "" for row in rows} | {f"txt/{row[0][:-4]}.txt": row[3] + end for row in rows},
        (None, None, None, "text"),
    ),
    "fairseq": (
        lambda rows, end: {"t.tsv": "." + end + lines("{0}\t7", rows, end), "t.wrd": lines("{3}", rows, end)},
        ("path", None, None, "text"),
    ),
    "sliced": (
        lambda rows, end: {"t.tsv": f"audio\ttgt_text{end}" + lines("{0}:3:4\t{3}", rows, end)},
        ("audio", None, None, "tgt_text"),
    ),
    "rttm": (
        lambda rows, end: {"t.rttm": lines("SPEAKER {0} 1 {1} {length} <NA> <NA> s <NA>", rows, end)},
        ("recording_id", "start", None, None),
    ),
    "cuts": (lambda rows, end: {"c.jsonl.gz": [cut(*row) for row in rows]}, ("path", "start", None, "text")),
    "shar": (shar, ("recording_id", None, None, "text")),
    "supervisions": (
        lambda rows, end: {
            "supervisions.jsonl": [supervision(*row) for row in rows],
            "recordings.jsonl": [recording(row[0]) for row in rows[::-1]],
        },
        ("path", "start", None, "text"),
    ),
    "label studio": (
        lambda rows, end: {"t.json": json.dumps([task(*row) for row in rows])},
        ("audio", "start", "end", "text"),
    ),
    "speechbrain": (
        lambda rows, end: {"t.json": {a: {"wav": {"file": a, "start": b, "stop": c}, "wrd": d} for a, b, c, d in rows}},
        ("wav", "start", "stop", "wrd"),
    ),
    "nested": (
        lambda rows, end: {
            "t.json": {"audios": [{"path": a, "segments": [{"start": b, "end": c, "text": d}]} for a, b, c, d in rows]}
        },
        ("path", "start", "end", "text"),
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("formats") / "in"


def read(source):
    opened = open_source(source, Storage(), Reading(engine := LocalEngine()), on_spark=False)
    chunks = [
        chunk for split in opened.process(lambda _, split: list(split.read()), Workload(2), engine) for chunk in split
    ]
    assert not any(chunk.rejects for chunk in chunks)
    return [row for chunk in chunks for row in chunk.table.to_pylist()]


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=max(20, settings().max_examples // 5))
@given(ROWS, st.sampled_from(["\n", "\r\n", "\r"]))
def test_known_rows_are_read_back(folder, name, rows, end):
    shutil.rmtree(folder, ignore_errors=True)
    files, columns = FORMATS[name]
    for found, row in zip(read(write(folder, files(rows, end))), rows, strict=True):
        assert [found[key] for key in columns if key] == [value for key, value in zip(columns, row, strict=True) if key]


@given(st.permutations([f"{key}.{extension}" for key in "abcd" for extension in ("wav", "txt", "cls")]))
def test_a_listed_shard_has_its_samples_whatever_the_order_of_its_members(folder, names):
    shutil.rmtree(folder, ignore_errors=True)
    write_tar(folder / "0.tar", {name: name[0] for name in names})
    rows = read(write(folder, {"data.list": "0.tar\n"}) / "data.list")
    assert sorted((row["audio"]["path"], row["text"], row["label"]) for row in rows) == [
        (f"{key}.wav", key, key) for key in "abcd"
    ]
