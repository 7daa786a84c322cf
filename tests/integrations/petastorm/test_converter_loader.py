import itertools

import numpy as np
import pandas as pd
import pytest

import petaudio
from petaudio import TransformSpec, make_spark_converter
from petaudio.predicates import in_lambda
from petaudio.pytorch import BatchedDataLoader
from tests.support import flat, ids, numbered


@pytest.fixture(scope="module")
def converter(tmp_path_factory):
    columns = {"x_a": np.arange(95) * 0.5, "x_b": np.arange(95) % 2 == 0}
    return make_spark_converter(numbered(tmp_path_factory.mktemp("numbered"), 95, 10, **columns).url)


def epoch(converter, **options):
    return flat(converter.make_torch_dataloader(num_epochs=1, **options))


def test_by_default_it_is_endless_with_full_batches_and_ignores_ranks(converter, monkeypatch):
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "2")
    with converter.make_torch_dataloader() as loader:
        batches = list(itertools.islice(loader, 9))
    rows = flat(batches)
    assert {len(batch["id"]) for batch in batches} == {32} and not hasattr(loader, "__len__")
    assert [sorted(rows[start : start + 95]) for start in (0, 95, 190)] == [list(range(95))] * 3
    assert rows[:95] != rows[95:190]


def test_epochs_run_into_each_other_and_a_loader_can_be_run_again(converter):
    with converter.make_torch_dataloader(50, num_epochs=2, shuffle_row_groups=False) as loader:
        for _ in range(2):
            batches = ids(loader)
            assert [len(batch) for batch in batches] == [50, 50, 50, 40]
            assert list(itertools.chain(*batches)) == [*range(95)] * 2


def test_groups_are_shuffled_whole_and_rows_only_when_asked(converter):
    def steps_of_one(rows):
        return sum(after == before + 1 for before, after in itertools.pairwise(rows))

    assert epoch(converter, seed=1) == epoch(converter, seed=1, workers_count=5) != epoch(converter, seed=2)
    assert len({tuple(epoch(converter)) for _ in range(3)}) > 1
    assert steps_of_one(epoch(converter, seed=1)) >= 85
    for options in ({"shuffling_queue_capacity": 50}, {"shuffle_rows": True}):
        rows = epoch(converter, seed=1, **options)
        assert sorted(rows) == list(range(95)) and steps_of_one(rows) < 10


@pytest.mark.parametrize("options", [{}, {"shard_seed": 4}, {"shuffling_queue_capacity": 20, "shard_seed": 1}])
@pytest.mark.parametrize("count", [3, 20])
def test_shards_are_disjoint_even_and_fixed_whatever_each_ones_seed(converter, count, options):
    shards = [epoch(converter, cur_shard=n, shard_count=count, seed=n, **options) for n in range(count)]
    assert sorted(itertools.chain(*shards)) == list(range(95))
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
    assert sorted(epoch(converter, cur_shard=0, shard_count=count, **options)) == sorted(shards[0])
    assert (sorted(shards[0]) == list(range(len(shards[0])))) == ("shard_seed" not in options)


@pytest.mark.parametrize("frame_rows", [None, 3])
@pytest.mark.parametrize("copies", [lambda n: n % 3, lambda n: 1 * (n > 60), lambda n: 5 + 0 * n])
def test_batches_are_full_when_a_function_drops_or_adds_rows(converter, copies, frame_rows):
    def func(frame):
        frame = frame.loc[frame.index.repeat(copies(frame["id"]))]
        return frame.assign(wide=[np.full((100, 100), n, np.float32) for n in frame["id"]])

    options = {"num_epochs": 1, "shuffle_row_groups": False, "frame_rows": frame_rows}
    batches = list(converter.make_torch_dataloader(8, transform_spec=TransformSpec(func), **options))
    assert flat(batches) == [n for n in range(95) for _ in range(copies(n))]
    assert {len(batch["id"]) for batch in batches[:-1]} == {8}
    assert all((batch["wide"] == batch["id"][:, None, None]).all() for batch in batches)


def frame_sizes(frame):
    return frame.assign(size=len(frame), wide=[np.zeros(500_000, np.float32)] * len(frame))


def test_a_function_sees_whole_groups_only_when_they_fit(converter):
    def sizes(budget):
        options = {"transform_spec": TransformSpec(frame_sizes), "memory_budget": budget, "workers_count": 2}
        return {size for batch in converter.make_torch_dataloader(2, 1, **options) for size in batch["size"].tolist()}

    assert sizes("1GiB") == {10, 5} and max(sizes("90MiB")) == 4


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("ranks", [1, 2, 97])
def test_the_main_loader_can_show_whole_groups_too(converter, shuffle, ranks, recwarn):
    spec = TransformSpec(lambda frame: frame.assign(size=len(frame))[frame["id"] % 10 != 3] if ranks < 9 else frame)
    options = {"batch_size": 7, "frame_rows": "group", "shuffle": shuffle, "shard_count": ranks, "even_batches": True}
    loaders = [petaudio.make_torch_dataloader(converter, spec, cur_shard=n, **options) for n in range(ranks)]
    epochs = [list(loader) for loader in loaders]
    assert {len(batches) for batches in epochs} == {len(loaders[0])}
    rows = [row for batches in epochs for row in flat(batches)]
    if ranks == 97:
        assert sorted(set(rows)) == list(range(95)) and sum(loader.stats.repeated_rows for loader in loaders) == 2
    else:
        assert sorted(rows) == [n for n in range(95) if n % 10 != 3]
        assert sum(loader.stats.filtered_rows for loader in loaders) == 10
    if ranks == 1:
        assert {size for batch in epochs[0] for size in batch["size"].tolist()} == {10, 5}


def test_schema_fields_are_patterns_for_whole_names(converter):
    assert list(next(iter(converter.make_torch_dataloader(schema_fields=["x_.", "i"])))) == ["x_a", "x_b"]


def test_a_data_loader_fn_gets_a_reader_of_named_tuples(converter):
    def make(reader, batch_size, shuffling_queue_capacity):
        assert (batch_size, shuffling_queue_capacity, reader.batched_output) == (4, 9, True)
        return (pd.DataFrame(frame._asdict()) for frame in reader)

    with converter.make_torch_dataloader(4, 1, 1, 9, make, shuffle_row_groups=False) as frames:
        assert list(pd.concat(frames)["x_a"]) == [n / 2 for n in range(95)]


def test_an_endless_loader_of_nothing_is_an_error_and_no_hang(converter):
    with pytest.raises(petaudio.PetaudioError, match="dropped every row"):
        next(iter(converter.make_torch_dataloader(transform_spec=TransformSpec(lambda frame: frame[:0]))))


@pytest.mark.parametrize(
    "options",
    [
        {"predicate": object()},
        {"filters": [("nothing", "=", 1)]},
        {"rowgroup_selector": object()},
        {"filesystem": object()},
        {"shuffle_row_drop_partitions": 0},
        {"shufle": True},
        {"schema_fields": ["nothing"]},
        {"schema_fields": "id"},
        {"shard_count": 96, "cur_shard": 95},
        {"cur_shard": 1},
        {"frame_rows": "group", "shuffle_rows": True},
        {"memory_budget": "1MiB"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_what_cannot_be_honoured_is_refused_by_name(converter, options):
    with pytest.raises(petaudio.PetaudioError, match=next(iter(options))):
        converter.make_torch_dataloader(**options)


def test_it_takes_a_predicate_and_filters(converter):
    chosen = {"predicate": in_lambda(["x_b"], lambda even: even), "filters": [("id", "<", 20)]}
    assert sorted(epoch(converter, **chosen)) == list(range(0, 20, 2))


def test_petaudios_own_loaders_serve_as_a_data_loader_fn_again_and_again(converter):
    loader, orders = converter.make_torch_dataloader(4, 1, 1, 30, BatchedDataLoader), []
    for _ in range(2):
        with loader as batches:
            orders.append(flat(batches))
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]) == list(range(95))
    assert loader.stats.rows == 95


@pytest.mark.filterwarnings("error")
def test_petastorms_defaults_may_be_spelled_out(converter):
    assert len(epoch(converter, reader_pool_type="thread", predicate=None, cache_type="null")) == 95


@pytest.mark.parametrize(
    "lengths", [lambda n: 10 if n < 3 else 20, lambda n: 10 if n == 47 else None], ids=["uneven", "sample all dropped"]
)
def test_whole_groups_are_not_chosen_where_their_size_is_uncertain(tmp_path, lengths):
    sizes = []

    def func(frame):
        sizes.append(len(frame))
        kept = [n for n in frame["id"] if lengths(n)]
        return {"id": kept, "x": [np.zeros(lengths(n)) for n in kept]}

    one_group = make_spark_converter(numbered(tmp_path, 3000, 3000).url)
    assert epoch(one_group, transform_spec=TransformSpec(func)) == [n for n in range(3000) if lengths(n)]
    assert max(sizes) <= 1024


def test_what_petastorm_stacks_is_a_tensor_here_too(converter):
    def func(frame):
        return {"open": [np.ones(4)] * len(frame), "mixed": [[0.5, 0.5] if n % 2 else [0, 0] for n in frame["id"]]}

    spec = TransformSpec(func, [("open", np.float64, (None,), False)])
    batch = next(iter(converter.make_torch_dataloader(4, transform_spec=spec, shuffle_row_groups=False)))
    assert batch["open"].shape == (4, 4) and batch["mixed"].tolist() == [[0, 0], [0.5, 0.5]] * 2


def test_relative_audio_starts_where_the_converter_was_made(notes, tmp_path, monkeypatch):
    monkeypatch.chdir(notes.parent)
    made = make_spark_converter(pd.read_json(notes, orient="index"), parent_cache_dir_url=tmp_path)
    monkeypatch.undo()
    batch = next(iter(made.make_torch_dataloader(2, transform_spec=petaudio.make_transform_spec("nsynth"))))
    assert batch["phase"].shape == (2, 513, 251)
