import pyarrow.compute as pc
import pytest

from petaudio import PetaudioError, make_torch_dataloader
from petaudio.dataset.views import filtering
from tests.loading.support import on_ranks
from tests.support import convert, flat, numbered, write_lines, write_noise


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    rows = [
        {"audio_filepath": write_noise(folder / f"{n}.wav", (n + 1) / 10).name, "id": n, "lang": lang}
        for n, lang in enumerate(["en", "de", None, "en", "fr", "en"])
    ]
    return convert(write_lines(folder / "m.json", rows), folder / "out", rows_per_group=2)


@pytest.mark.parametrize(
    ("filters", "kept"),
    [
        (("audio_seconds", "<=", 0.3), [0, 1, 2]),
        ([["duration", ">", 0.15], ["lang", "==", "en"]], [3, 5]),
        ([[("id", "=", 0)], [("lang", "in", {"de", "fr"})]], [0, 1, 4]),
        (("lang", "!=", "en"), [1, 4]),
        (pc.field("lang").is_null() | (pc.field("audio_seconds") > 0.55), [2, 5]),
        ([], [0, 1, 2, 3, 4, 5]),
    ],
)
def test_filters_apply_before_batches_are_planned(clips, filters, kept):
    loader = make_torch_dataloader(clips, filters=filters, batch_size=2)
    assert (flat(loader), len(loader)) == (kept, -(-len(kept) // 2))
    assert [row for each in on_ranks(clips, 2, filters=filters) for row in flat(each)] == kept


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        (("lnag", "==", "en"), "did you mean 'lang'"),
        (("lang", "~", "en"), "operator"),
        (("lang", "in", "en"), "needs a list"),
        (("lang", "<", 3), "does not fit the columns.*: lang is string$"),
        (pc.field("nothing") > 1, "does not fit the columns.*id is int64"),
        (("lang", "!=", None), "is_valid"),
        ("id < 3", "not understood"),
        (("id", "<", object()), "not understood"),
        (("id", ">", 9), "keeps none of the 6 rows"),
    ],
)
def test_a_filter_that_cannot_work_is_refused(clips, filters, message):
    with pytest.raises(PetaudioError, match=message):
        make_torch_dataloader(clips, filters=filters)


@pytest.mark.parametrize(
    ("test", "kept"), [(("<", 1e6), [0, 1]), ((">", 1.5), [1, 2]), (("<=", 1.5), [0]), (("==", 2.0), [1])]
)
def test_a_column_of_large_integers_is_compared_with_a_float(tmp_path, test, kept):
    dataset = numbered(tmp_path / "out", 3, size=[1, 2, 2**60 + 1])
    assert flat(make_torch_dataloader(dataset, filters=("size", *test))) == kept


def test_a_filter_on_many_columns_is_tried_only_a_few_times(tmp_path, monkeypatch):
    """Each try takes time in proportion to the columns."""
    dataset = numbered(tmp_path, 6, **{f"c{number}": range(6) for number in range(1000)})
    tries, tried = [], filtering._fault
    monkeypatch.setattr(filtering, "_fault", lambda *arguments: tries.append(1) or tried(*arguments))
    assert flat(make_torch_dataloader(dataset, filters=[("c1", ">", 2), ("c777", "<", 5)])) == [3, 4]
    assert len(tries) < 50


def test_a_filter_on_unmeasured_clips_says_to_convert_them(tmp_path):
    with pytest.raises(PetaudioError, match="have not been measured; convert"):
        make_torch_dataloader(numbered(tmp_path, 3), filters=("audio_seconds", "<", 1))
