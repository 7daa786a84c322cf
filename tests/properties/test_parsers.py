import contextlib
import csv
import io
import struct
import tarfile
from fractions import Fraction

import numpy as np
import pytest
import soundfile
from hypothesis import assume, given
from hypothesis import strategies as st

from petaudio import PetaudioError
from petaudio.audio.codecs import wav
from petaudio.audio.codecs.clip import Clip
from petaudio.base.units import format_bytes, parse_bytes
from petaudio.clips import tars
from petaudio.conversion.engines import LocalEngine
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.source import RecordSource
from petaudio.sources.tasks import Workload
from petaudio.storage.files import Storage
from tests.audio.support import decode, probe
from tests.properties.damage import spoilt_bytes

pytestmark = pytest.mark.filterwarnings("ignore::petaudio.PetaudioWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parsed")


@st.composite
def wavs(draw):
    def chunk(name, content):
        return name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)

    channels, rate, frames = draw(st.integers(1, 3)), draw(st.integers(1, 200_000)), draw(st.integers(1, 1500))
    layout = struct.pack("<HHIIHH", 1, channels, rate, 2 * channels * rate, 2 * channels, 16)
    junk = [chunk(b"JUNK", bytes(size)) for size in draw(st.lists(st.integers(0, 9), min_size=3, max_size=3))]
    chunks = [chunk(b"fmt ", layout + bytes(draw(st.sampled_from([0, 2])))), junk[1]]
    chunks = [*junk[: draw(st.integers(0, 1))], *chunks, chunk(b"data", _noise(2 * channels * frames)), junk[2]]
    return chunk(b"RIFF", b"WAVE" + b"".join(chunks))


def _noise(size):
    return np.random.default_rng(size).bytes(size)


@given(wavs(), st.integers(0, 1600), st.integers(0, 1600))
def test_any_run_of_a_plain_wav_is_what_libsndfile_reads(content, start, frames):
    assert wav.parse_header(content[: wav.HEAD_BYTES], len(content))
    expected, rate = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    samples, found = decode(Clip("a", encoded=content), Storage(), lambda _: (start, start + frames))
    assert found == rate and np.array_equal(samples, expected[start : start + frames])


@given(wavs().flatmap(lambda content: spoilt_bytes(content, 80)))
def test_a_spoilt_wav_on_the_fast_path_has_the_samples_that_libsndfile_finds(content):
    if wav.parse_header(content[: wav.HEAD_BYTES], len(content)):
        samples, rate = decode(clip := Clip("a", encoded=content), Storage())
        assert probe(clip, Storage()) == (rate, *samples.shape[::-1])
        with contextlib.suppress(soundfile.LibsndfileError):
            expected, expected_rate = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
            assert rate == expected_rate and np.array_equal(samples, expected)


@st.composite
def archives(draw):
    pieces = (["", "b c/", "é" * 60 + "/", "long/" * 60], "abc", [".wav", ".txt", ".json", ".cls"])
    names = st.tuples(*map(st.sampled_from, pieces)).map("".join)
    members, file = draw(st.dictionaries(names, st.integers(0, 1100).map(_noise), max_size=5)), io.BytesIO()
    with tarfile.open(
        fileobj=file, mode="w", format=draw(st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]))
    ) as tar:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(info, io.BytesIO(content))
        end = file.tell() + 2 * tars.BLOCK_BYTES
    return members, file.getvalue()[:end]


def _members(content):
    found = tars.members(io.BytesIO(content))
    return [(each.name, content[each.offset_bytes : each.offset_bytes + each.size_bytes]) for each in found]


@given(archives(), archives())
def test_the_members_of_tars_joined_together_are_found_where_they_lie(first, second):
    assert _members(first[1] + second[1]) == [*first[0].items(), *second[0].items()]


@given(archives(), st.data())
def test_a_tar_cut_anywhere_loses_no_member_unnoticed(archive, data):
    with contextlib.suppress(tars.DamagedTarError):
        assert _members(archive[1][: data.draw(st.integers(0, len(archive[1])))]) == list(archive[0].items())


def read_source(path, content):
    """Its rows and rejects, which must be as many as the first pass counted."""
    path.write_bytes(content)
    source = RecordSource([str(path)], Given(path, Storage()), Reading(LocalEngine()))
    chunks = [
        chunk
        for split in source.process(lambda _, split: list(split.read()), Workload(8), LocalEngine())
        for chunk in split
    ]
    rows = [row for chunk in chunks for row in chunk.table.to_pylist()]
    rejects = [reject for chunk in chunks for reject in chunk.rejects]
    assert len(rows) + len(rejects) == source.rows
    return rows, rejects


@given(archives().flatmap(lambda archive: spoilt_bytes(archive[1])))
def test_a_spoilt_shard_is_refused_or_has_every_row_accounted_for(folder, content):
    with contextlib.suppress(PetaudioError):
        read_source(folder / "a.tar", content)


TEXTS = st.lists(st.text("ab é漢,;|\t\"'\n\\#1", max_size=12).map("<{}>".format), min_size=1, max_size=6)


@st.composite
def tables(draw):
    rows = [{"path": f"{number}.wav", "text": text} for number, text in enumerate(draw(TEXTS))]
    options = {"delimiter": draw(st.sampled_from(",;\t|")), "lineterminator": draw(st.sampled_from(["\n", "\r\n"]))}
    if options["delimiter"] in "\t|":  # There, such a cell cannot be told from two rows with bare quotes.
        assume(not any("\n" in row["text"] and options["delimiter"] in row["text"] for row in rows))
    assume(not any("\n" in row["text"] and '\\"' in row["text"] for row in rows))  # Spark would end the cell there.
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.DictWriter(file := io.StringIO(), ["path", "text"], quoting=quoting, **options)
    writer.writeheader()
    writer.writerows(rows)
    return rows, file.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))


@given(tables())
def test_what_pythons_csv_writes_is_read_back(folder, table):
    assert read_source(folder / "a.csv", table[1]) == (table[0], [])


@given(st.lists(st.text("ab é,;'#1", max_size=12).map("a {}.".format), min_size=1, max_size=6), st.sampled_from("|\t"))
def test_a_list_with_no_header_is_read_back(folder, texts, separator):
    rows = [{"path": f"{number}.wav", "text": text} for number, text in enumerate(texts)]
    content = "\n".join(separator.join(row.values()) for row in rows).encode()
    assert read_source(folder / "a.txt", content) == (rows, [])


@given(tables().flatmap(lambda table: spoilt_bytes(table[1])), st.sampled_from(["a.csv", "a.txt"]))
def test_a_spoilt_table_is_refused_or_has_every_row_accounted_for(folder, content, name):
    with contextlib.suppress(PetaudioError):
        read_source(folder / name, content)


UNITS = {"": 1, "B": 1, "k": 2**10, "KiB": 2**10, "kB": 10**3, "Mi": 2**20, "MB": 10**6, "g": 2**30, "TB": 10**12}


@given(st.decimals(1, 10**6, places=3), st.sampled_from(list(UNITS)), st.sampled_from(["", " "]))
def test_a_size_is_its_number_times_its_unit_and_survives_printing(number, unit, space):
    size = parse_bytes(f"{number}{space}{unit}")
    assert size == int(Fraction(number) * UNITS[unit])
    assert parse_bytes(format_bytes(size)) == pytest.approx(size, rel=0.006)


@given(
    st.text("0129.,e-+ kKMgiB_٣\n") | st.text() | st.floats() | st.integers() | st.sampled_from([10**400, "9" * 5000])
)
def test_anything_else_is_a_size_that_can_be_printed_or_an_error(value):
    with contextlib.suppress(PetaudioError):
        assert parse_bytes(value) > 0 and format_bytes(parse_bytes(value))
