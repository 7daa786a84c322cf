import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import petaudio
from petaudio.cli.main import main
from tests.sources.support import assert_audio, column, converted, texts, write
from tests.support import convert, loaded, samples_of, wav_bytes, write_tar

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
AUDIO = {"audio/a.wav": 2, "audio/b.flac": 1}
PARTS = [("audio/a.wav", 0.5, 1.25), ("audio/b.flac", 0.25, 0.75)]
WHOLE = list(AUDIO)


def recording(name, **more):
    sources = [{"type": "file", "channels": [0], "source": name}]
    return {"id": name, "sources": sources, "sampling_rate": 16000, "num_samples": 1, "duration": 2} | more


def supervision(name, start, end, text):
    return {"id": text, "recording_id": name, "start": start, "duration": end - start, "channel": 0, "text": text}


def cut(name, start, end, text):
    own = {"id": text, "start": start, "duration": end - start, "channel": 0, "type": "MonoCut"}
    return own | {"supervisions": [supervision(name, 0, end - start, text)], "recording": recording(name)}


def each(make):
    return [make(*part, text) for part, text in zip(PARTS, ("one", "two"), strict=True)]


def task(name, start, end, text):
    values = [{"labels": ["speech"]}, {"text": [text]}]
    result = [{"id": "r", "value": {"start": start, "end": end} | value} for value in values]
    annotations = [{"id": 1, "result": result}, {"id": 2, "was_cancelled": True, "result": result}]
    return {"id": 1, "data": {"audio": f"/data/local-files/?d={name}"}, "annotations": annotations}


MANIFESTS = {
    "Lhotse's cuts": ({"data/manifests/cuts.jsonl.gz": each(cut)}, PARTS),
    "Lhotse's recordings and supervisions": (
        {
            "data/x_supervisions_dev.jsonl.gz": each(supervision),
            "data/x_recordings_dev.jsonl.gz": list(map(recording, WHOLE[::-1])),
        },
        PARTS,
    ),
    "SpeechBrain's JSON": (
        {
            "t.json": dict(
                each(
                    lambda name, start, end, text: (
                        text,
                        {
                            "words": text,
                            "wav": {
                                "file": f"{{data_root}}/{name}",
                                "start": round(16000 * start),
                                "stop": round(16000 * end),
                            },
                        },
                    )
                )
            )
        },
        PARTS,
    ),
    "nested segments": (
        {
            "t.json": {
                "name": "x",
                "audios": each(
                    lambda name, start, end, text: {
                        "path": name,
                        "duration": 9,
                        "segments": [{"begin_time": start, "end_time": end, "text_tn": text}],
                    }
                ),
                "version": 1,
            }
        },
        PARTS,
    ),
    "Label Studio": ({"t.json": json.dumps(each(task))}, PARTS),
    "a fairseq table": (
        {"t.tsv": "id\taudio\ttgt_text\n1\taudio/a.wav:8000:12000\tone\n2\taudio/b.flac:4000:8000\ttwo\n"},
        PARTS,
    ),
    "a fairseq manifest": ({"t.tsv": "audio\na.wav\t32000\nb.flac\t16000\n", "t.wrd": "one\ntwo\n"}, WHOLE),
    "rows under 'clips'": (
        {"t.json": {"clips": each(lambda name, start, end, text: {"wav": name, "txt": text})}},
        WHOLE,
    ),
    "JSON lines": (
        {
            "t.json": [
                {"audio_filepath": WHOLE[0], "text_filepath": "1.txt"},
                {"audio_filepath": WHOLE[1], "text": "two"},
            ],
            "1.txt": "one\n",
        },
        WHOLE,
    ),
    "no header, read as path, text": (
        {"t.csv": "audio/a.wav,1.txt\naudio/b.flac,2.txt\n", "1.txt": "one", "2.txt": "two"},
        WHOLE,
    ),
    "commas and a header": (
        {"t.csv": "ID,wav,wrd\n1,$data_root/audio/a.wav,one\n2,$data_root/audio/b.flac,two\n"},
        WHOLE,
    ),
    "tabs and a header": ({"t.tsv": "client_id\tpath\tsentence\nx\ta\tone\ny\tb\ttwo\n"}, WHOLE),
    "spaces and no header": ({"t.txt": "audio/a.wav one\naudio/b.flac two\n"}, WHOLE),
}


@pytest.mark.parametrize("kind", MANIFESTS)
def test_a_manifest_gives_its_audio_and_text_and_is_named(tmp_path, kind):
    files, expected = MANIFESTS[kind]
    dataset = converted((folder := write(tmp_path / "in", AUDIO | files)) / next(iter(files)), tmp_path)
    assert_audio(dataset, folder, expected)
    assert texts(dataset) == ["one", "two"] and kind in str(dataset)


@pytest.mark.spark_once
def test_joins_and_records_of_many_rows_hold_across_tasks(tmp_path, engine):
    spans = [(n / 16000, 1 + n / 16000) for n in range(2500)]
    segments = [{"start": start, "end": end} for start, end in spans]
    files = {
        "nested.jsonl": [{"path": WHOLE[0], "segments": segments[at : at + 700]} for at in range(0, 2500, 700)],
        "supervisions.jsonl": [supervision(WHOLE[0], *span, "x") for span in spans],
        "recordings.jsonl": [recording(WHOLE[0])],
    }
    folder = write(tmp_path / "in", AUDIO | files)
    for name in list(files)[:2]:
        dataset = converted(folder / name, tmp_path, engine=engine, rows_per_group=100)
        assert column(dataset, "audio_start_frame") == list(range(2500)) and len(dataset.file_urls) > 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"type": "MixedCut"}, "MixedCut"),
        ({"recording": recording(WHOLE[0], transforms=[{"name": "Speed"}])}, "transform Speed"),
        ({"channel": 1}, "channel(s) [1]"),
        ({"recording": None}, "no recording"),
        ({"supervisions": [supervision(WHOLE[0], -1, 1, "early")]}, "trim_to_supervisions"),
        ({"start": None, "supervisions": 7}, "not a Lhotse cut"),
    ],
)
def test_a_cut_that_cannot_be_honoured_is_rejected_by_name(tmp_path, change, words):
    folder = write(tmp_path / "in", AUDIO | {"c.jsonl": [cut(*PARTS[0], "bad") | change, *each(cut)]})
    dataset = converted(folder / "c.jsonl", tmp_path, max_error_rate=None)
    assert texts(dataset) == ["one", "two"] and words in dataset.rejects()["reason"][0]


def test_a_supervision_with_no_recording_is_rejected_by_line(tmp_path):
    files = {"supervisions.jsonl": each(supervision), "recordings.jsonl": [recording(WHOLE[0])]}
    dataset = converted(write(tmp_path / "in", AUDIO | files), tmp_path, max_error_rate=None)
    assert texts(dataset) == ["one"] and dataset.rejects()["line"].tolist() == [2]


def test_shar_has_its_text_and_audio_that_is_cut_already(tmp_path):
    clips = [wav_bytes(0.75, seed, kind="FLAC") for seed in (1, 2)]
    for number, (record, clip) in enumerate(zip(each(cut), clips, strict=True)):
        record["recording"]["sources"][0] |= {"type": "shar", "source": ""}
        write(tmp_path / "in", {f"cuts.00000{number}.jsonl.gz": [record]})
        write_tar(
            tmp_path / f"in/recording.00000{number}.tar", {f"{record['id']}.flac": clip, f"{record['id']}.json": {}}
        )
        (tmp_path / f"{number}.flac").write_bytes(clip)
    for source in (tmp_path / "in", f"{tmp_path}/in/recording.*.tar", f"{tmp_path}/in/cuts.*.gz"):
        assert_audio(dataset := converted(source, tmp_path), tmp_path, ["0.flac", "1.flac"])
        assert texts(dataset) == ["one", "two"]


def test_rttm_gives_a_row_for_each_turn(tmp_path):
    lines = ";; x\nSPEAKER a 1  0.5 0.75 <NA> <NA> ann <NA>\nSPEAKER b 1 0.25\t0.5 <NA> <NA> bo <NA> <NA>\n"
    dataset = converted((folder := write(tmp_path / "in", AUDIO | {"t.rttm": lines})) / "t.rttm", tmp_path)
    assert_audio(dataset, folder, PARTS)
    assert column(dataset, "speaker") == ["ann", "bo"] and dataset.rejects()["kind"].tolist() == ["skipped"]


def test_transcripts_by_line_must_be_as_many_as_the_clips(tmp_path):
    folder = write(tmp_path / "in", AUDIO | MANIFESTS["a fairseq manifest"][0] | {"t.wrd": "one\n"})
    with pytest.raises(petaudio.PetaudioError, match=r"t.wrd has 1 lines for the 2 clips"):
        converted(folder / "t.tsv", tmp_path)


def test_an_outer_object_with_two_lists_of_rows_is_refused_and_one_record_stays_a_row(tmp_path):
    rows, record = [{"wav": WHOLE[0]}], {"audio_filepath": WHOLE[0], "noises": [{"path": WHOLE[1]}]}
    folder = write(tmp_path / "in", AUDIO | {"1.json": {"train": rows, "test": rows}, "2.json": [record]})
    with pytest.raises(petaudio.PetaudioError, match="both 'train' and 'test'"):
        converted(folder / "1.json", tmp_path)
    assert_audio(converted(folder / "2.json", tmp_path), folder, WHOLE[:1])


def test_a_missing_text_file_rejects_its_row(tmp_path):
    rows = [{"audio_filepath": WHOLE[0], "text_filepath": name} for name in ("gone.txt", "1.txt")]
    folder = write(tmp_path / "in", AUDIO | {"t.json": rows, "1.txt": "one"})
    dataset = converted(folder / "t.json", tmp_path, max_error_rate=None)
    assert texts(dataset) == ["one"] and "gone.txt" in dataset.rejects()["reason"][0]


@pytest.mark.parametrize("shape", [(800,), (2, 800)])
def test_audio_stored_as_arrays_is_embedded_once(tmp_path, shape):
    samples = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    pq.write_table(pa.table({"speech": [{"array": samples.tolist(), "sampling_rate": 8000}]}), tmp_path / "t.parquet")
    dataset = converted(tmp_path / "t.parquet", tmp_path)
    assert column(dataset, "speech") == [{"array": None, "sampling_rate": 8000}]
    for source in (dataset, tmp_path / "t.parquet"):
        np.testing.assert_array_equal(loaded(source)[0]["samples"], np.atleast_2d(samples).T)


@pytest.mark.parametrize(("name", "mode"), [("s.tar", "w"), ("s.tar.gz", "w:gz")])
@pytest.mark.parametrize("limit", [None, 2])
def test_members_of_a_sample_need_not_be_neighbours_and_shards_may_be_listed(tmp_path, name, mode, limit):
    clips = {f"{n}.wav": wav_bytes(seed=n) for n in range(3)}
    write_tar(tmp_path / "shards" / name, clips | {f"{n}.txt": f"text {n}" for n in (2, 0, 1)}, mode)
    source = write(tmp_path, {"data/data.list": f"shards/{name}\n"}) / "data/data.list"
    rows = loaded(converted(source, tmp_path, shuffle=False, limit=limit))
    assert [row["text"] for row in rows] == ["text 0", "text 1", "text 2"][:limit]
    (tmp_path / "1.wav").write_bytes(clips["1.wav"])
    np.testing.assert_array_equal(rows[1]["samples"], samples_of(tmp_path / "1.wav"))


@pytest.mark.parametrize("pattern", ["*/000.tar", ""])
def test_moved_shards_of_one_name_keep_their_own_audio(tmp_path, pattern):
    shards = [write_tar(tmp_path / f"c/{name}/000.tar", {"a.wav": wav_bytes(seed=len(name))}) for name in ("en", "deu")]
    expected = loaded(dataset := convert(shards, tmp_path / "out"))
    (tmp_path / "c").rename(tmp_path / "moved")
    for row, wanted in zip(loaded(dataset, audio_root=f"{tmp_path}/moved/{pattern}"), expected, strict=True):
        np.testing.assert_array_equal(row["samples"], wanted["samples"])


@pytest.mark.parametrize("key", ["audio_filepath", "path"])
def test_a_path_beats_a_notes_name(tmp_path, key):
    files = {"audio/x.wav": 0.1, "clean/x.wav": 0.1, "t.json": [{"note_str": "x", "pitch": 40, key: "clean/x.wav"}]}
    assert_audio(converted((folder := write(tmp_path / "in", files)) / "t.json", tmp_path), folder, ["clean/x.wav"])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_samples_that_are_no_numbers_are_never_delivered(tmp_path, capsys, value):
    samples = np.zeros(32000, np.float32)
    soundfile.write(path := tmp_path / "a.wav", samples, 16000, "FLOAT")
    dataset, samples[20000] = convert([path], tmp_path / "out"), value
    soundfile.write(path, samples, 16000, "FLOAT")
    with pytest.raises(petaudio.PetaudioError, match=r"a.wav.*NaN or infinite"):
        converted([path], tmp_path)
    with pytest.raises(petaudio.PetaudioError, match=r"a.wav was replaced or damaged"):
        loaded(dataset)
    assert main(["verify", dataset.url, "--audio"]) == 1 and "a.wav" in capsys.readouterr().out


def test_an_unknown_codec_costs_one_row(tmp_path):
    content = bytearray((write(tmp_path / "in", AUDIO) / WHOLE[0]).read_bytes())
    struct.pack_into("<H", content, 20, 0x1234)
    (tmp_path / "in" / WHOLE[0]).write_bytes(content)
    assert converted(tmp_path / "in", tmp_path, max_error_rate=None).rejects()["kind"].tolist() == ["undecodable audio"]


def test_no_command_prints_a_terminal_escape_from_the_data(tmp_path, capsys):
    source = str(write(tmp_path, {"t.json": [{"a\x1b[2Jb": 1}]}) / "t.json")
    for words in (["size", source], ["size", source, "--audio-column", "x"]):
        main([*words, "--engine", "local"])
        printed = "".join(capsys.readouterr())
        assert "\x1b" not in printed and "a\\x1b[2Jb" in printed
