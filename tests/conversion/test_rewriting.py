"""Converting a dataset's own rows over it."""

import pyarrow as pa
import pytest

import petaudio
from tests.conversion.test_known_rows import clips, uids
from tests.support import convert, group_rows, paths

OWN_ROWS = {
    "dataset": lambda dataset: dataset,
    "list": lambda dataset: [dataset],
    "pandas": lambda dataset: dataset.to_pandas().assign(score=1.0),
    "path": lambda dataset: dataset.url,
    "arrow": lambda dataset: pa.table(dict(dataset.to_pandas().items())),
}


@pytest.mark.parametrize("kind", ["dataset", "list", "pandas"])
def test_rows_of_an_earlier_version_do_not_erase_an_append(tmp_path, kind):
    rows = OWN_ROWS[kind](convert(clips(tmp_path, range(4)), tmp_path / "out", embed_audio=True))
    convert(clips(tmp_path, range(4, 6)), tmp_path / "out", append=True)
    with pytest.raises(petaudio.PetaudioError, match=r"from version 1 .* at version 2"):
        convert(rows, tmp_path / "out", overwrite=True)
    assert uids(petaudio.open_dataset(tmp_path / "out")) == [*range(6)]


def test_a_dataframe_of_an_earlier_version_does_not_erase_an_append(tmp_path, spark):
    frame = convert(clips(tmp_path, range(4)), tmp_path / "out").to_spark().where("uid > 0")
    convert(clips(tmp_path, range(4, 6)), tmp_path / "out", append=True)
    with pytest.raises(petaudio.PetaudioError, match="from version 1"):
        convert(frame, tmp_path / "out", overwrite=True, engine="spark")


@pytest.mark.parametrize("kind", OWN_ROWS)
def test_the_settings_outlast_a_rewrite(tmp_path, kind):
    form = {"transcode": {"sample_rate": 8000, "format": "flac"}, "windows": {"seconds": 0.05, "hop_seconds": 0.025}}
    first = convert(clips(tmp_path, range(2)), tmp_path / "out", rows_per_group=2, **form)
    before = first.to_pandas()
    again = convert(OWN_ROWS[kind](first), tmp_path / "out", overwrite=True)
    assert again.to_pandas()["audio_encoded"].tolist() == before["audio_encoded"].tolist()
    grown = convert(clips(tmp_path, range(2, 4)), tmp_path / "out", append=True)
    rows = grown.to_pandas()
    assert len(rows) == 2 * len(before) and set(rows["audio_rate_hz"]) == {8000}
    assert {clip[:4] for clip in rows["audio_encoded"]} == {b"fLaC"} and max(group_rows(paths(grown))) == 2


def test_other_rows_replace_the_settings_too(tmp_path):
    convert(clips(tmp_path, range(2)), tmp_path / "out", transcode={"sample_rate": 8000})
    rows = convert(clips(tmp_path, range(2, 4)), tmp_path / "out", overwrite=True).to_pandas()
    assert set(rows["audio_rate_hz"]) == {16000} and "audio_encoded" not in rows
