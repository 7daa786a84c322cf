"""A corpus that is still in its tar file."""

import shutil
import tarfile

import pytest

import petaudio
from tests.sources.support import assert_audio, column, converted, texts, write
from tests.support import convert, plan, upload, wav_bytes, write_tar

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
CLIPS = {"7/1/7-1-0.flac": 0.1, "8/2/8-2-0.flac": 0.2}
LIBRISPEECH = CLIPS | {"7/1/7-1.trans.txt": "7-1-0 ONE A", "8/2/8-2.trans.txt": "8-2-0 TWO B"}
CORPORA = {
    "LibriSpeech": LIBRISPEECH,
    "a table": CLIPS | {"metadata.csv": "file_name,text\n7/1/7-1-0.flac,ONE A\n8/2/8-2-0.flac,TWO B"},
    "texts beside": CLIPS | {"7/1/7-1-0.lab": "ONE A", "8/2/8-2-0.lab": "TWO B", "README": "Hello"},
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PETAUDIO_CACHE_DIR", str(tmp_path / "cache"))
    yield
    assert not list(tmp_path.glob("cache/unpacked/[!.]*"))


def packed(tmp_path, files, name="corpus.tar.gz"):
    folder = write(tmp_path / name.partition(".")[0], files)
    with tarfile.open(tmp_path / name, "w:" + name.partition(".tar")[2].lstrip(".")) as archive:
        archive.add(folder, "Corpus")
    return tmp_path / name


@pytest.mark.parametrize(
    ("corpus", "name"), zip(CORPORA, ["corpus.tar.gz", "corpus.tar.bz2", "corpus.tar"], strict=True)
)
@pytest.mark.spark_once
def test_it_gives_the_rows_of_its_folder_on_both_engines(tmp_path, corpus, name, engine):
    source = packed(tmp_path, CORPORA[corpus], name)
    dataset = converted(source, tmp_path, engine=engine, shuffle=False, on_error="raise")
    source.unlink()
    assert_audio(dataset, tmp_path / "corpus", list(CLIPS))
    assert texts(dataset) == ["ONE A", "TWO B"]


def test_a_plan_a_trial_and_a_store_see_the_same_corpus(tmp_path, s3):
    source = packed(tmp_path, LIBRISPEECH)
    assert "text from 'text'" in str(plan(source)) and texts(converted(source, tmp_path, limit=1)) == ["ONE A"]
    url, options = s3
    (tmp_path / "up").mkdir()
    shutil.copy(source, tmp_path / "up")
    remote = f"{upload(tmp_path / 'up', url, options)}/{source.name}"
    assert sorted(texts(converted(remote, tmp_path, storage_options=options))) == ["ONE A", "TWO B"]


def test_a_loader_converts_it_once(tmp_path, capsys):
    source = packed(tmp_path, LIBRISPEECH)
    assert texts(source) == texts(source) == ["ONE A", "TWO B"]
    assert capsys.readouterr().err.count("Converting the source once") == 1


def test_an_append_knows_its_rows_again(tmp_path):
    source = packed(tmp_path, LIBRISPEECH)
    convert(source, tmp_path / "out")
    with pytest.warns(petaudio.PetaudioWarning, match="nothing is added"):
        assert len(convert(source, tmp_path / "out", append=True)) == 2


def test_splits_and_classes_are_kept_within_and_between_archives(tmp_path):
    pairs = {"train/a.wav": 0.1, "train/a.txt": "one", "test/b.wav": 0.1, "test/b.txt": "two"}
    assert column(converted(packed(tmp_path, pairs), tmp_path, shuffle=False), "split") == ["test", "train"]
    both = [packed(tmp_path, LIBRISPEECH, name) for name in ("dev-clean.tar.gz", "train-clean.tar.gz")]
    assert sorted(converted(both, tmp_path).split()) == ["dev-clean", "train-clean"]
    classes = packed(tmp_path, {"dog/a.wav": 0.1, "cat/b.wav": 0.1}, "pets.tar.gz")
    assert column(converted(classes, tmp_path, shuffle=False), "label") == ["cat", "dog"]


def test_what_it_leaves_unread_is_refused(tmp_path):
    with pytest.raises(petaudio.PetaudioError, match=r"not read: labels.xml\. Unpack"):
        converted(packed(tmp_path, CLIPS | {"labels.xml": "<a/>"}), tmp_path)


def test_a_member_is_never_written_outside_its_folder(tmp_path):
    source = write_tar(tmp_path / "c.tar", {"a.wav": wav_bytes(0.1), "README": "x", "../../../escaped.txt": "x"})
    with pytest.raises(petaudio.PetaudioError, match="leads outside"):
        converted(source, tmp_path)
    assert not list(tmp_path.rglob("escaped.txt"))
