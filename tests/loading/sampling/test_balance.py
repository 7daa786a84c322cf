import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import petaudio
from petaudio import balance, make_torch_dataloader, make_transform_spec
from petaudio.steps import EncodeLabel
from tests.support import convert, flat, ids, numbered

SIZES = {"a": 144, "b": 36, "c": 16, "d": 4}


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    labels = [label for label, rows in SIZES.items() for _ in range(rows)]
    return numbered(tmp_path_factory.mktemp("skewed"), 200, label=labels, weight=[0.0, 1.0, 3.0, 0.0] * 50)


def values(loader, name):
    return [value for batch in loader for value in batch[name]]


@pytest.mark.parametrize("exponent", [0, 0.5, 1])
def test_classes_come_in_their_shares_and_rows_repeat_as_little_as_they_can(skewed, exponent):
    loader = make_torch_dataloader(balance(skewed, "label", exponent=exponent))
    first, total = flat(loader), sum(rows**exponent for rows in SIZES.values())
    counts = np.split(np.bincount(first, minlength=200), np.cumsum([*SIZES.values()])[:-1])
    for own in counts:
        assert abs(own.sum() - 200 * len(own) ** exponent / total) < 1 and np.ptp(own) <= 1
    assert first != flat(loader) and first == flat(
        make_torch_dataloader(balance(skewed, exponent=exponent), workers_count=1)
    )


def test_a_column_of_weights_and_filters(skewed):
    counts = np.bincount(flat(make_torch_dataloader(balance(skewed, weights="weight"))), minlength=200)
    assert counts.tolist() == [0, 1, 3, 0] * 50
    loader = make_torch_dataloader(balance(skewed), filters=("label", "in", ["b", "d"]))
    assert Counter(values(loader, "label")) == {"b": 20, "d": 20}


@pytest.mark.parametrize("exponent", [0, 1])
@pytest.mark.parametrize(("ranks", "then"), [(1, 3), (3, 2), (2, 2)])
def test_batches_have_p_classes_of_k_rows_on_every_rank_and_after_resuming(skewed, exponent, ranks, then):
    def loaders(count):
        chosen = balance(skewed, exponent=exponent, rows_per_value=4)
        return [make_torch_dataloader(chosen, batch_size=12, cur_shard=n, shard_count=count) for n in range(count)]

    whole, before = ids(loaders(1)[0]), loaders(ranks)
    batches = [batch for loader in before for batch in itertools.islice(loader, 3)]
    for loader in (after := loaders(then)):
        loader.load_state_dict(before[0].state_dict())
    later = [list(loader) for loader in after]
    for batch in (batches := batches + [batch for each in later for batch in each]):
        assert sorted(Counter(batch["label"]).values()) == [4, 4, 4] and len(set(batch["id"].tolist())) == 12
    assert len(set(map(len, later))) == 1 and set(map(tuple, ids(batches))) == set(map(tuple, whole))
    assert len(batches) - len(whole) < then


def test_ten_thousand_classes_all_come_and_meet_others(tmp_path):
    dataset = numbered(tmp_path, 80_000, 8000, speaker=np.arange(80_000) % 10_000)
    batches = [
        batch["speaker"].tolist()
        for batch in make_torch_dataloader(balance(dataset, "speaker", rows_per_value=2), batch_size=200)
    ]
    assert set(Counter(itertools.chain(*batches)).values()) == {8}
    assert len({each for batch in batches if 0 in batch for each in batch}) > 350


def test_lists_of_labels_are_balanced_and_become_multi_hot(tmp_path):
    dataset = convert(pa.table({"label": [["x"]] * 18 + [["x", "y"], []], "joined": ["y, x"] * 20}), tmp_path)
    steps = [
        EncodeLabel(labels=["x", "y"]),
        EncodeLabel(labels=["x", "z", "y"], field="joined", into="j", separator=","),
    ]
    (batch,) = make_torch_dataloader(balance(dataset), make_transform_spec(steps))
    counts = Counter(map(tuple, batch["label"].tolist()))
    assert (
        counts.keys() == {(1, 0), (1, 1), (0, 0)} and min(counts.values()) >= 6 and batch["j"][0].tolist() == [1, 0, 1]
    )


def test_a_state_is_refused_by_another_sampling_and_mistakes_by_name(skewed):
    state = make_torch_dataloader(balance(skewed)).state_dict()
    with pytest.raises(petaudio.PetaudioError, match=r"saved with .*balance\(by='label'"):
        make_torch_dataloader(skewed, shuffle=True).load_state_dict(state)
    for chosen, message in (
        (balance(skewed, "lable"), "did you mean"),
        (balance(skewed, rows_per_value=4), "up to 16"),
    ):
        with pytest.raises(petaudio.PetaudioError, match=message):
            make_torch_dataloader(chosen)


@pytest.mark.parametrize(
    ("options", "message", "advised", "kept"),
    [
        ({"by": "label"}, r"row 3 has no label.*field\('label'\).is_valid", pc.field("label").is_valid(), {0, 1, 2}),
        ({"weights": "w"}, r"row 1 has nan.*'>=', 0", [("w", ">=", 0), ("w", "<", np.inf)], {0, 3}),
    ],
)
def test_a_row_that_cannot_be_balanced_is_named_with_a_filter_that_leaves_it_out(
    tmp_path, options, message, advised, kept
):
    rows = numbered(tmp_path, 4, label=["a", "b", "c", None], w=[1, np.nan, np.inf, 1])
    with pytest.raises(petaudio.PetaudioError, match=message):
        make_torch_dataloader(balance(rows, **options))
    assert set(flat(make_torch_dataloader(balance(rows, **options), filters=advised))) == kept


def test_only_a_loader_takes_a_mix_or_a_balanced_dataset(skewed, tmp_path):
    for sampled in (balance(skewed), petaudio.mix([skewed])):
        for call in (
            petaudio.inspect_dataset,
            petaudio.plan_row_groups,
            lambda given: convert(given, tmp_path),
            lambda given: petaudio.feature_statistics(given, None, "weight"),
        ):
            with pytest.raises(petaudio.PetaudioError, match="only a loader"):
                call(sampled)
    assert len(flat(make_torch_dataloader(balance([skewed, skewed])))) == 400


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    return petaudio.mix([convert(pa.table({"id": range(30 * n, 30 * n + 30)}), folder / str(n)) for n in range(15)])


def test_any_two_sources_of_a_large_mix_can_meet(many):
    batches = list(make_torch_dataloader(many, batch_size=5, shuffle=True, num_epochs=4))
    assert len({pair for batch in batches for pair in itertools.combinations(sorted(set(batch["source"])), 2)}) == 105
    assert sorted(flat(batches[:90])) == list(range(450))


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("ranks", [1, 3])
def test_a_large_mix_resumes_with_each_row_once(many, released, ranks):
    def loader(**options):
        return make_torch_dataloader(many, shuffle=True, **{"batch_size": 5} | options)

    first = loader(batch_size=15 if released else 5)  # Such batches come as the first release gave them.
    seen, state = flat(itertools.islice(first, 7)), first.state_dict()
    if released:
        state["stints"][0] |= {"batch_size": 5, "steps": 21}
    for rank in range(ranks):
        (resumed := loader(cur_shard=rank, shard_count=ranks)).load_state_dict(state)
        seen += flat(resumed)
    assert sorted(seen) == list(range(450))
