import pandas as pd
import pytest

import petaudio
from tests.forks import FORKS, ON_ONE_WORKER, on_two_ranks
from tests.support import assert_nsynth_batch, flat, write_lines


def conversions(cache):
    return sorted(cache.glob("sources/*/_petaudio/*.started"))


def test_a_source_is_converted_once_until_it_changes(tmp_path):
    source, cache = write_lines(tmp_path / "in.json", [{"id": 1}]), tmp_path / "cache"
    for expected, count in (([1], 1), ([1], 1), ([1, 2], 2)):
        if count == 2:
            write_lines(source, [{"id": 1}, {"id": 2}])
        assert flat(petaudio.make_torch_dataloader(source, cache_dir=cache)) == expected
        assert len(conversions(cache)) == count
    for values in ([5, 6], [5, 6], [5, 7]):
        assert flat(petaudio.make_torch_dataloader(pd.DataFrame({"id": values}), cache_dir=cache)) == values
    assert len(conversions(cache)) == 4


def test_a_recipe_runs_straight_from_its_source(notes):
    loader = petaudio.make_torch_dataloader(notes, petaudio.make_transform_spec("nsynth"), batch_size=2)
    assert_nsynth_batch(next(iter(loader)), notes.parent / "audio")


def test_bad_rows_follow_the_loaders_on_error(tmp_path):
    source = write_lines(tmp_path / "in.json", [{"id": 1}, "{broken", {"id": 2}])
    with pytest.raises(petaudio.PetaudioError, match=r"in\.json line 2.*on_error='skip'"):
        petaudio.make_torch_dataloader(source)
    with pytest.warns(petaudio.PetaudioWarning, match=r"1 row\(s\) of the source are left out"):
        assert flat(petaudio.make_torch_dataloader(source, on_error="skip")) == [1, 2]


def load_share(rank, source, cache, start):
    start.wait()
    loader = petaudio.make_torch_dataloader(source, batch_size=9999, cache_dir=cache, cur_shard=rank, shard_count=2)
    return flat(loader)


@ON_ONE_WORKER
def test_ranks_that_start_together_share_one_conversion(tmp_path):
    source = write_lines(tmp_path / "in.json", [{"id": n} for n in range(60000)])
    with FORKS.Manager() as manager:
        first, second = on_two_ranks(load_share, source, tmp_path / "cache", manager.Barrier(2))
    assert first + second == list(range(60000))
    assert len(conversions(tmp_path / "cache")) == 1
