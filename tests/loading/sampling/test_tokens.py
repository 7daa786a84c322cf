"""Batches that are filled to a number of tokens, and packed or padded."""

import numpy as np
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec, steps
from petaudio.errors import OptionError
from tests.loading.support import in_lockstep, on_ranks
from tests.support import flat, ids, numbered

ROWS = 600
LIMIT = {"max_batch_tokens": 1024, "length_column": "n"}
LENGTHS = np.random.default_rng(0).lognormal(4, 0.8, ROWS).clip(1, 1000).astype(int)
PACK = make_transform_spec([steps.Pack("codes")], keep=["id"])


def codes_of(row):
    return (row + np.arange(2 * LENGTHS[row], dtype=np.int16)).astype(np.int16).reshape(2, -1)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    codes = [list(codes_of(row)) for row in range(ROWS)]
    return numbered(tmp_path_factory.mktemp("tokens"), ROWS, 50, n=LENGTHS, codes=codes)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "process": True}], ids=str)
def test_packed_batches_are_full_and_their_offsets_give_the_rows_back(dataset, options):
    with make_torch_dataloader(dataset, PACK, output="numpy", **LIMIT, **options) as loader:
        batches = list(loader)
    assert sorted(flat(batches)) == list(range(ROWS))
    assert LENGTHS.sum() >= 0.95 * 1024 * len(batches)
    for batch in batches:
        codes, offsets = batch["codes"], batch["cu_seqlens"]
        assert (codes.dtype, offsets.dtype, offsets[0]) == (np.int16, np.int32, 0)
        assert codes.shape[1] == offsets[-1] <= 1024
        for row, own in zip(batch["id"], np.split(codes, offsets[1:-1], axis=1), strict=True):
            np.testing.assert_array_equal(own, codes_of(row))


def test_with_pad_the_limit_counts_the_padding(dataset):
    spec = make_transform_spec([steps.Pad("codes", multiple=8)], keep=["id"])
    batches = list(make_torch_dataloader(dataset, spec, shuffle=True, **LIMIT))
    assert sorted(flat(batches)) == list(range(ROWS))
    assert max(batch["codes"][:, 0].numel() for batch in batches) <= 1024


def test_ranks_keep_step_and_resume_on_another_number(dataset):
    loaders = on_ranks(dataset, 3, PACK, shuffle=True, **LIMIT)
    before, state = in_lockstep(loaders, 5)
    batches = [ids(loader) for loader in on_ranks(dataset, 2, PACK, state, shuffle=True, **LIMIT)]
    assert len(batches[0]) == len(batches[1])
    assert sorted(before + [row for each in batches for batch in each for row in batch]) == list(range(ROWS))


def test_the_smallest_budget_lasts_an_epoch(dataset):
    with pytest.raises(petaudio.MemoryBudgetError) as refusal:
        make_torch_dataloader(dataset, PACK, memory_budget=1, **LIMIT)
    assert len(flat(make_torch_dataloader(dataset, PACK, memory_budget=refusal.value.needed_bytes, **LIMIT))) == ROWS


def test_a_row_over_the_limit_is_refused_with_a_filter_that_works(dataset):
    limit = LIMIT | {"max_batch_tokens": 200}
    with pytest.raises(OptionError, match=r"row \d+ takes \d+ tokens.*filters=\('n', '<=', 200\)"):
        make_torch_dataloader(dataset, PACK, **limit)
    loader = make_torch_dataloader(dataset, PACK, filters=("n", "<=", 200), **limit)
    assert sorted(flat(loader)) == np.flatnonzero(LENGTHS <= 200).tolist()


@pytest.mark.parametrize("step", [steps.Pack("codes"), steps.Pad("codes")], ids=["Pack", "Pad"])
def test_a_length_column_that_counts_too_few_is_refused(tmp_path, step):
    dataset = numbered(tmp_path, 4, n=[2] * 4, codes=[list(range(5))] * 4)
    with pytest.raises(OptionError, match="20 tokens in 'codes'"):
        list(make_torch_dataloader(dataset, make_transform_spec([step]), max_batch_tokens=8, length_column="n"))


def test_time_may_be_the_first_axis(tmp_path):
    dataset = numbered(tmp_path, 2, codes=[[[1, 2]] * 3, [[3, 4]]])
    (batch,) = make_torch_dataloader(dataset, make_transform_spec([steps.Pack("codes", axis=0)]))
    assert (batch["codes"].tolist(), batch["cu_seqlens"].tolist()) == ([[1, 2]] * 3 + [[3, 4]], [0, 3, 4])
