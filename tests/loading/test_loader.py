import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.loading.host import cgroup_free_bytes
from petaudio.steps import Filter, Map
from tests.support import flat, ids, numbered

WIDE = Map(lambda row: {"x": np.full(50_000, row["id"], np.float32)})


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered"), 23)


def keeping(rule):
    return make_transform_spec([Filter(lambda row: rule(row["id"])), WIDE])


def checked_ids(batches):
    batches = list(batches)
    assert all((batch["x"] == batch["id"][:, None]).all() for batch in batches)
    return ids(batches)


@pytest.mark.parametrize(("drop_last", "rows"), [(False, 23), (True, 20)])
def test_batches_come_in_source_order(dataset, drop_last, rows):
    loader = make_torch_dataloader(dataset, batch_size=4, drop_last=drop_last)
    assert ids(loader) == [list(range(start, min(start + 4, rows))) for start in range(0, rows, 4)]
    assert len(loader) == loader.stats.batches == -(-rows // 4) and loader.stats.rows == rows


def test_the_shuffle_depends_on_seed_and_epoch_alone(dataset):
    loader = make_torch_dataloader(dataset, batch_size=4, shuffle=True, seed=5)
    first, second = flat(loader), flat(loader)
    assert sorted(first) == sorted(second) == list(range(23)) and first != second
    loader.set_epoch(0)
    assert flat(loader) == first != flat(make_torch_dataloader(dataset, shuffle=True, seed=6))
    for workers, budget in ((1, "30MiB"), (3, "1GiB"), (16, "40MiB")):
        options = {"workers_count": workers, "memory_budget": budget, "shuffle": True, "seed": 5, "num_epochs": 2}
        assert (
            flat(make_torch_dataloader(dataset, make_transform_spec([WIDE]), batch_size=3, **options)) == first + second
        )


def test_an_endless_iterator_moves_the_epoch_on(dataset):
    plain = make_torch_dataloader(dataset, batch_size=23, shuffle=True)
    endless = make_torch_dataloader(dataset, batch_size=23, shuffle=True, num_epochs=None)
    batches = [batch for _, batch in zip(range(3), endless, strict=False)] + [next(iter(endless))]
    assert ids(batches) == [flat(plain) for _ in range(4)]


@pytest.mark.parametrize("rows_per_group", [11, 3000])
def test_rows_of_many_windows_arrive_once_and_whole(tmp_path, rows_per_group):
    table = pa.table({"id": range(3000), "blob": [n.to_bytes(2) * 15_000 for n in range(3000)]})
    pq.write_table(table, tmp_path / "a.parquet", rows_per_group, use_dictionary=False, write_batch_size=16)
    seen = []
    for batch in make_torch_dataloader(tmp_path, batch_size=64, shuffle=True):
        assert batch["blob"] == [n.to_bytes(2) * 15_000 for n in batch["id"].tolist()]
        seen += batch["id"].tolist()
    assert sorted(seen) == list(range(3000)) != seen


def test_kept_batches_and_their_aliases_are_never_overwritten_and_never_block(dataset):
    with pytest.raises(petaudio.MemoryBudgetError) as refusal:
        make_torch_dataloader(dataset, make_transform_spec([WIDE]), batch_size=4, memory_budget=1)
    options = {"batch_size": 4, "memory_budget": refusal.value.needed_bytes, "num_epochs": 3}
    loader = make_torch_dataloader(dataset, make_transform_spec([WIDE]), **options)
    kept = [(int(batch["id"][0]), batch["x"].detach()[0].view(-1, 10).numpy()) for batch in loader]
    assert len(kept) == 18 and all((row == number).all() for number, row in kept)


def test_buffers_are_reused_across_batches_and_epochs(dataset, monkeypatch):
    from petaudio.loading.memory import buffers

    made, original = [], buffers._Buffer
    monkeypatch.setattr(buffers, "_Buffer", lambda *arguments: made.append(1) or original(*arguments))
    loader = make_torch_dataloader(dataset, make_transform_spec([WIDE]), batch_size=2, workers_count=1)
    for _ in range(4):
        for batch in loader:
            assert batch["x"][0, 0] == batch["id"][0]
    assert 2 <= len(made) <= 4


def test_tuples_and_other_devices(dataset):
    spec = make_transform_spec([WIDE, Map(lambda row: {"text": "a", "ragged": np.ones(row["id"])})])
    row_id, wide, text, ragged = next(
        iter(make_torch_dataloader(dataset, spec, batch_size=2, output="tuple", device="meta"))
    )
    assert row_id.is_meta and wide.shape == (2, 50_000) and text == ["a", "a"] and ragged[1].is_meta


def test_a_filtered_row_shortens_its_batch(dataset):
    loader = make_torch_dataloader(dataset, keeping(lambda n: n % 3), batch_size=12)
    assert checked_ids(loader) == [[n for n in rows if n % 3] for rows in (range(12), range(12, 23))]
    assert (loader.stats.filtered_rows, loader.stats.skipped_rows, loader.stats.repeated_rows) == (8, 0, 0)


@pytest.mark.parametrize(
    ("options", "expected", "repeated"),
    [
        ({}, [[8, 9], [16, 17, 18, 19]], 0),
        ({"even_batches": True}, [[9], [9], [8, 9], [9], [16, 17, 18, 19], [19]], 4),
        ({"even_batches": True, "drop_last": True}, [[9] * 4, [9] * 4, [8, 9, 8, 9], [9] * 4, [16, 17, 18, 19]], 14),
        ({"even_batches": False}, [[8, 9], [16, 17, 18, 19]], 0),
        ({"even_batches": False, "drop_last": True}, [[16, 17, 18, 19]], 0),
    ],
)
def test_rows_are_repeated_only_to_keep_the_count_of_batches(dataset, recwarn, options, expected, repeated):
    loader = make_torch_dataloader(dataset, keeping(lambda n: n in (8, 9, 16, 17, 18, 19)), batch_size=4, **options)
    assert checked_ids(loader) == expected
    assert loader.stats.repeated_rows == repeated
    assert sum("being repeated" in str(warning.message) for warning in recwarn) == bool(repeated)


@pytest.mark.parametrize("options", [{}, {"even_batches": False, "num_epochs": None}])
def test_a_filter_that_drops_everything_is_an_error_and_no_hang(dataset, options):
    with pytest.raises(petaudio.PetaudioError, match="filter"):
        list(make_torch_dataloader(dataset, keeping(lambda n: False), **options))


def test_skipped_rows_are_named_counted_and_limited(dataset):
    spec = make_transform_spec([Map(lambda row: {"y": 1 // (int(row["id"]) % 6)}), WIDE])
    loader = make_torch_dataloader(dataset, spec, batch_size=23, on_error="skip", max_error_rate=0.2)
    with pytest.warns(petaudio.PetaudioWarning, match=r"skipped .*\.parquet row \d+: ZeroDivisionError"):
        assert checked_ids(loader) == checked_ids(loader) == [[n for n in range(23) if n % 6]]
        with pytest.raises(petaudio.PetaudioError, match=r"4 rows have failed.*allows 3 of 23"):
            list(make_torch_dataloader(dataset, spec, on_error="skip"))
    assert (loader.stats.skipped_rows, loader.stats.filtered_rows) == (8, 0)


def test_the_rank_is_found_when_iteration_starts(dataset, monkeypatch):
    loader, whole = (make_torch_dataloader(dataset, batch_size=4, shard_count=count) for count in (None, 1))
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(loader) == 3 and flat(loader) == list(range(12, 23)) and len(flat(whole)) == 23
    shards = [make_torch_dataloader(dataset, shuffle=True, cur_shard=n, shard_count=3) for n in range(3)]
    assert sorted(row for shard in shards for row in flat(shard)) == list(range(23))


def test_a_spec_for_training_warns_without_shuffle(note_dataset):
    with pytest.warns(petaudio.PetaudioWarning, match="shuffle=True"):
        make_torch_dataloader(note_dataset, make_transform_spec("nsynth", training=True))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"workers_count": 0},
        {"seed": -1},
        {"shuffle": "no"},
        {"num_epochs": 0},
        {"cur_shard": 1},
        {"cur_shard": 2, "shard_count": 2},
        {"device": "gpu"},
        {"device": "cuda:99"},
        {"output": "list"},
        {"on_error": "ignore"},
        {"max_error_rate": 5},
        {"memory_budget": "plenty"},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(dataset, options):
    with pytest.raises(petaudio.PetaudioError, match=next(iter(options))):
        make_torch_dataloader(dataset, **options)


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/job/step", "memory/job", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_the_default_budget_heeds_a_limit_on_any_enclosing_cgroup(tmp_path, membership, folder, names):
    (tmp_path / folder / "step").mkdir(parents=True)
    files = {f"step/{names[0]}": "max", names[0]: "1000", names[1]: "700", "memory.stat": f"{names[2]} 200"}
    for name, content in files.items():
        (tmp_path / folder / name).write_text(content + "\n")
    (tmp_path / "membership").write_text(membership + "\n")
    assert cgroup_free_bytes(tmp_path, tmp_path / "membership") == 500
