import base64
import io
import json
import sys
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import petaudio
from petaudio.cli.main import main
from tests.support import convert, group_rows, paths, write_lines, write_noise

HOSTILE = '</td><script>alert("x")</script><img src=x onerror=alert(1)> \x1b[2J'
CLIPS = [(0.5, 16000, 1), (12, 8000, 1), (1, 16000, 2)]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def sources(self, name):
        return [attributes["src"] for tag, attributes in self.tags if tag == name]


@pytest.fixture
def dataset(tmp_path):
    files = [write_noise(tmp_path / f"{n}.wav", *clip).name for n, clip in enumerate(CLIPS)]
    rows = [{"audio_filepath": name, "text": HOSTILE, HOSTILE: 1} for name in (*files, "<b>gone.wav")]
    manifest = write_lines(tmp_path / "m.json", [*rows, "{<i>"])
    spec = petaudio.make_transform_spec("asr")
    return convert(manifest, tmp_path / "<u>out", spec, memory_budget="1MiB", reader="petaudio")


def test_the_terminal_shows_the_figures_and_no_control_character(dataset, capsys):
    assert main(["inspect", dataset.url]) == 0
    printed = capsys.readouterr().out
    for words in ("13.5 s", "16,000 Hz (2 rows), 8,000 Hz (1 rows)", "audio_frames", "gone.wav", "the plan allows 1"):
        assert words in printed
    assert "\x1b" not in printed
    assert main(["inspect", dataset.url, "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["reject_kinds"] == dataset.rejects().kind.value_counts().to_dict()
    assert (figures["channels"], figures["row_groups"]) == ({"1": 2, "2": 1}, len(group_rows(paths(dataset))))
    assert 4 * 16000 * 12 <= figures["largest_group_bytes"] <= 1 << 20


def test_the_page_is_self_contained_escapes_text_and_plays_the_clips(dataset, tmp_path):
    assert main(["inspect", dataset.url, "--html", str(tmp_path / "page.html")]) == 0
    page = Page((tmp_path / "page.html").read_text())
    assert not {tag for tag, _ in page.tags} & {"script", "b", "i", "u", "link"}
    assert [source[:22] for source in page.sources("img")] == ["data:image/png;base64,"] * 5
    assert all(words in page.text for words in (HOSTILE, "<b>gone.wav", "Rejects (2 of 2)", "The first 10 s"))
    for number, source in enumerate(page.sources("audio")):
        played, rate = soundfile.read(io.BytesIO(base64.b64decode(source.partition(",")[2])))
        expected, expected_rate = soundfile.read(tmp_path / f"{number}.wav", 10 * rate, always_2d=True)
        assert rate == expected_rate
        np.testing.assert_allclose(played, expected.mean(axis=1), atol=1e-4)
    assert number == 2


def test_a_notebook_shows_rows_whose_audio_has_gone(dataset, tmp_path):
    (tmp_path / "0.wav").unlink()
    page = Page(petaudio.inspect_dataset(dataset, rows=3)._repr_html_())
    assert (len(page.sources("audio")), "0.wav" in page.text, page.tags[0][0]) == (2, True, "div")


@pytest.mark.parametrize("rows", [0, 5])
def test_plain_parquet_with_no_audio_is_shown(tmp_path, rows):
    pq.write_table(pa.table({"blob": pa.array([b"123"] * rows, pa.binary())}), tmp_path / "a.parquet")
    report = petaudio.inspect_dataset(tmp_path)
    assert report.to_dict()["rows"] == rows
    assert ("3 bytes" in report.to_html()) == ("no plan" in str(report)) == bool(rows)


def test_without_matplotlib_the_page_names_the_extra(dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(petaudio.PetaudioError, match=r"petaudio\[plot\]"):
        petaudio.inspect_dataset(dataset).to_html()


def test_each_version_of_an_edited_dataset_plays_its_stored_audio_and_shows_its_rejects(tmp_path):
    files = [write_noise(tmp_path / f"{seed}.wav", 0.5, seed=seed) for seed in range(3)]
    rows = [{"audio_filepath": file.name, "id": number} for number, file in enumerate(files)]
    manifest = write_lines(tmp_path / "m.json", [*rows, {"audio_filepath": "gone.wav", "id": 3}])
    convert(manifest, tmp_path / "out", embed_audio=True, shuffle=False).delete([("id", "=", 0)])
    expected = [soundfile.read(file)[0] for file in files]
    for file in files:
        file.unlink()
    for version, kept in ((1, expected), (2, expected[1:])):
        report = petaudio.inspect_dataset(petaudio.open_dataset(tmp_path / "out", version=version))
        page = Page(report.to_html())
        sounds = [io.BytesIO(base64.b64decode(source.partition(",")[2])) for source in page.sources("audio")]
        np.testing.assert_allclose([soundfile.read(sound)[0] for sound in sounds], kept, atol=1e-4)
        assert "Rejects (1 of 1)" in page.text
        assert "audio_encoded" in report.to_dict()["columns"] and "audio_tar" not in page.text
