"""Each test provokes a message, does as it says, and checks that this cures the case."""

import ast
import gzip
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.cli.main import main
from tests.sources.support import assert_audio, write
from tests.storage.servers import WebServer
from tests.support import convert, loaded, rows_of, wav_bytes, write_noise, write_tar

LOAD = petaudio.make_transform_spec([petaudio.steps.LoadAudio()])


def error_of(function, *arguments, **options):
    with pytest.raises(petaudio.PetaudioError) as caught:
        function(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "option"),
    [
        ("a.csv", "path,tmin,tmax,start,end\na.wav,0.1,0.2,0.3,0.4\n", "segments"),
        ("a.txt", "a.wav|foo|bar\nb.wav|baz|qux\n", "column_names"),
    ],
)
def test_a_loader_sends_its_user_to_convert_for_options_that_it_lacks(tmp_path, name, text, option):
    source = write(tmp_path, {"a.wav": 0.5, "b.wav": 0.5, name: text}) / name
    message = error_of(petaudio.make_torch_dataloader, source, LOAD, cache_dir=tmp_path / "cache")
    value = re.search(rf"petaudio\.convert.*?{option}=(\{{.*?\}}|\[.*?\])", message)[1]
    assert len(loaded(convert(source, tmp_path / "out", **{option: ast.literal_eval(value)}))) == text.count(".wav")


def test_each_start_is_offered_with_its_own_end(tmp_path):
    write(tmp_path, {"a.wav": 0.5, "a.csv": "path,start_time,end_time,start,end\na.wav,0.1,0.4,0.2,0.3\n"})
    offered = re.findall(r"segments=(\{.*?\})", error_of(convert, tmp_path / "a.csv", tmp_path / "out"))
    for segments, span in zip(offered, [(0.1, 0.4), (0.2, 0.3)], strict=True):
        dataset = convert(tmp_path / "a.csv", tmp_path / "out", segments=ast.literal_eval(segments), overwrite=True)
        assert_audio(dataset, tmp_path, [("a.wav", *span)])


@pytest.mark.parametrize(
    "options", [{}, {"on_error": "raise"}, {"transform_spec": petaudio.TransformSpec(lambda x: x)}]
)
def test_rows_with_no_audio_at_all_can_be_converted_without_it(tmp_path, options):
    rows = pa.table({"path": [str(tmp_path / "gone.wav")]})
    assert "pass audio_column=False" in error_of(convert, rows, tmp_path / "out", **options)
    assert len(convert(rows, tmp_path / "out", audio_column=False, **options)) == 1


def test_doing_without_audio_is_not_advised_where_it_is_needed_or_mostly_there(tmp_path):
    rows = pa.table({"path": ["gone.wav", write_noise(tmp_path / "a.wav", 0.1).name]})
    for message in (
        error_of(petaudio.apply, rows, LOAD, audio_root=tmp_path),
        error_of(convert, rows[:1], tmp_path / "out", LOAD, audio_root=tmp_path),
        error_of(convert, rows, tmp_path / "out", audio_root=tmp_path, on_error="raise"),
    ):
        assert "not found" in message and "audio_column" not in message


@pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
@pytest.mark.parametrize(
    ("first", "wrong", "words"),
    [
        ({"audio_column": False}, {"embed_audio": True}, "leave embed_audio out"),
        ({"audio_column": False}, {"transcode": {"format": "flac"}}, "leave transcode out"),
        ({"audio_column": False}, {"audio_column": "path"}, "leave audio_column out"),
        ({}, {"transcode": {"format": "flac"}}, "without embed_audio and transcode"),
        ({}, {"audio_column": False}, "read with none; set audio_column"),
    ],
)
def test_an_append_names_the_option_that_does_not_suit_the_dataset(tmp_path, first, wrong, words):
    old, new = (pa.table({"path": [str(write_noise(tmp_path / name, 0.1))]}) for name in ("a.wav", "b.wav"))
    convert(old, output := tmp_path / "out", **first)
    assert words in error_of(convert, new, output, append=True, **wrong)
    assert len(convert(new, output, append=True, audio_column="path" if "set" in words else None)) == 2


def test_a_command_that_picks_a_channel_is_not_to_be_replaced_by_its_file(tmp_path):
    write_noise(tmp_path / "a.wav", 0.1, channels=2)
    for command, resamples in [
        ("sph2pipe -c 1 a.wav", False),
        ("sph2pipe -c 2 a.wav", False),
        ("sox a.wav -r 8k -", True),
    ]:
        message = error_of(convert, write(tmp_path, {"wav.scp": f"a {command} |\n"}), tmp_path / "out")
        assert "write its output to a file" in message and ("name the original file" in message) == resamples


def test_the_file_of_a_kaldi_directory_that_is_empty_is_named(tmp_path):
    write(tmp_path, {"a.wav": 0.1, "wav.scp": "a a.wav\n", "segments": ""})
    assert f"{tmp_path}/segments is empty" in error_of(convert, tmp_path, tmp_path / "out")


def test_compressed_parquet_is_to_be_unpacked(tmp_path):
    pq.write_table(pa.table({"id": [1]}), plain := tmp_path / "a.parquet")
    (packed := tmp_path / "a.parquet.gz").write_bytes(gzip.compress(plain.read_bytes()))
    assert "unpack it" in error_of(convert, packed, tmp_path / "out")
    assert rows_of(convert(plain, tmp_path / "out")) == [{"id": 1}]


def test_a_shard_that_was_cut_short_is_to_be_restored(tmp_path):
    whole = (shard := write_tar(tmp_path / "a.tar", {"a.wav": wav_bytes()})).read_bytes()
    dataset = convert(shard, tmp_path / "out")
    shard.write_bytes(whole[:600])
    assert "ends before the member does); restore it" in error_of(loaded, dataset)
    shard.write_bytes(whole)
    assert len(loaded(dataset)) == 1


def test_windows_that_overlap_too_much_are_told_the_hop_that_works(tmp_path):
    file = write_noise(tmp_path / "a.wav", 0.1)
    message = error_of(convert, file, tmp_path / "out", windows={"seconds": 1, "hop_seconds": 0.01})
    assert message.endswith("raise windows.hop_seconds above 0.02")
    assert len(convert(file, tmp_path / "out", windows={"seconds": 1, "hop_seconds": 0.021})) == 1


def test_a_web_server_is_told_from_a_folder_and_its_refusal_from_a_missing_file(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (file,) = convert(pa.table({"id": [1]}), tmp_path / "d").file_urls
    with WebServer(tmp_path) as web:
        assert "list the URLs of its Parquet files" in error_of(petaudio.open_dataset, f"{web.url}/d")
        assert len(petaudio.open_dataset([f"{web.url}/d/{file.rpartition('/')[2]}"])) == 1
        web.missing_status = 403
        assert "403" in error_of(petaudio.open_dataset, f"{web.url}/a.parquet")
        assert "403" in error_of(convert, pa.table({"path": [f"{web.url}/a.wav"]}), tmp_path / "out")


def test_the_command_line_is_told_how_it_spells_no_limit(tmp_path, capsys):
    words = ["convert", str(write_noise(tmp_path / "a.wav", 0.1)), str(tmp_path / "out"), "--engine", "local"]
    assert main([*words, "max_error_rate=None"]) == 2 and "null" in capsys.readouterr().err
    assert main([*words, "max_error_rate=null"]) == 0
