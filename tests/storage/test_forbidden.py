"""A 403 stands for a missing file only where the store answers so for every file that it lacks."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from tests.storage.servers import ForwardingProxy
from tests.support import convert, flat, loaded, upload, wav_bytes, write_lines, write_noise, write_tar


@pytest.fixture(params=["web", "s3"])
def store(request, web):
    """A folder on the web server, its URL, and the storage_options. As a bucket, the server can do only GetObject."""
    (folder := web.folder / "bucket/corpus").mkdir(parents=True)
    if request.param == "web":
        return folder, f"{web.url}/bucket/corpus", {}
    options = {"key": "test-key", "secret": "test-secret", "endpoint_url": web.url, "region_name": "us-east-1"}
    return folder, "s3://bucket/corpus", options


def write_corpus(folder):
    write_noise(folder / "rec.wav", 3)
    files = {
        "wav.scp": "rec rec.wav\n",
        "segments": "u1 rec 0 1\nu2 rec 1 3\n",
        "text": "u1 one\nu2 two\n",
        "utt2spk": "u1 ann\nu2 bob\n",
        "train.tsv": ".\nrec.wav\t48000\n",
        "train.wrd": "one two\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("source", "forbidden"),
    [("wav.scp", "segments"), ("wav.scp", "text"), ("wav.scp", "utt2spk"), ("train.tsv", "train.wrd")],
)
def test_a_forbidden_side_file_stops_the_conversion(web, tmp_path, source, forbidden):
    write_corpus(web.folder)
    web.status_of = lambda path: 403 if path == f"/{forbidden}" else None
    with pytest.raises(petaudio.PetaudioError, match=f"/{forbidden}: the server answered 403"):
        convert(f"{web.url}/{source}", tmp_path / "out")


@pytest.mark.parametrize("forbidden", ["segments", "_delta_log"])
def test_a_forbidden_file_is_an_error_in_a_bucket_that_can_be_listed(tmp_path, s3, forbidden):
    write_corpus(tmp_path)
    pq.write_table(pa.table({"id": [1]}), tmp_path / "a.parquet")
    url = upload(tmp_path, f"{s3[0]}/corpus", s3[1])
    with ForwardingProxy(s3[1]["endpoint_url"]) as endpoint:
        endpoint.status_of = lambda path: 403 if path.endswith(forbidden) else None
        source = f"{url}/{'wav.scp' if forbidden == 'segments' else 'a.parquet'}"
        with pytest.raises(petaudio.PetaudioError, match=f"{forbidden}: .*give credentials"):
            convert(source, tmp_path / "out", storage_options=s3[1] | {"endpoint_url": endpoint.url})


def test_forbidden_audio_is_not_replaced_by_a_namesake(web, tmp_path):
    for name in ("a.wav", "audio/a.wav", "b.wav"):
        write_noise(web.folder / name, 0.1)
    write_lines(web.folder / "m.json", [{"audio_filepath": name} for name in ("a.wav", "b.wav")])
    web.status_of = lambda path: 403 if path == "/a.wav" else None
    dataset = convert(f"{web.url}/m.json", tmp_path / "out")
    assert len(dataset) == 1 and "403" in dataset.rejects()["reason"][0]


def test_manifests_and_their_audio_need_only_the_right_to_get_files(web, store, tmp_path):
    folder, url, options = store
    web.missing_status = 403
    for name in ("x/a.wav", "clips/b.wav", "c.flac"):
        write_noise(folder / name, 0.1)
    write_lines(folder / "m.json", [{"audio_filepath": name} for name in ("x/a.wav", "b.wav", "c", "missing.wav")])
    dataset = convert(f"{url}/m.json", tmp_path / "out", storage_options=options)
    assert [row["audio_uri"] for row in loaded(dataset)] == [f"{url}/{n}" for n in ("x/a.wav", "clips/b.wav", "c.flac")]
    (reason,) = dataset.rejects()["reason"]
    assert "missing.wav" in reason and "a file that is not there" in reason


def test_side_files_shards_and_parquet_need_only_the_right_to_get_files(web, store, tmp_path, monkeypatch):
    folder, url, options = store
    web.missing_status = 403
    monkeypatch.setattr("petaudio.storage.patterns._LISTED_FROM", 2)
    write_corpus(folder)
    kaldi = convert(f"{url}/wav.scp", tmp_path / "kaldi", storage_options=options).to_pandas()
    assert kaldi[["text", "audio_frames"]].values.tolist() == [["one", 16000], ["two", 32000]]
    for number in range(2):
        write_tar(folder / f"{number}.tar", {f"{number}.wav": wav_bytes(seed=number)})
        pq.write_table(pa.table({"id": [number]}), folder / f"part-{number}.parquet")
    assert len(convert(f"{url}/{{0..1}}.tar", tmp_path / "shards", storage_options=options)) == 2
    assert flat(petaudio.make_torch_dataloader(f"{url}/part-{{0..1}}.parquet", storage_options=options)) == [0, 1]
    with pytest.raises(petaudio.PetaudioError, match="give credentials"):
        convert(url, tmp_path / "folder", storage_options=options)
