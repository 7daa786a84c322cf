import datetime
import decimal
import functools
import itertools
import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import petaudio
from petaudio import PetaudioError, PetaudioWarning, TransformSpec, make_batch_reader
from petaudio.predicates import in_intersection, in_lambda, in_negate, in_pseudorandom_split, in_reduce, in_set
from petaudio.pytorch import BatchedDataLoader, DataLoader, InMemBatchedDataLoader
from petaudio.unischema import Unischema
from tests.support import REPOSITORY

SCRIPTS = Path(__file__).with_name("reader_scripts.py").read_text()
NAMES = re.findall(r"def script_(\w+)", SCRIPTS)
# Petastorm gives the fields that patterns match in the order of a set.
SAME_FIELD_ORDER = (
    "every_type",
    "fields_of_the_schema",
    "selected_fields_and_dropped_rows",
    "filters",
    "an_edited_field",
)
ALL = list(range(60))


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    root, ids = tmp_path_factory.mktemp("stores"), np.arange(60)
    kinds = {"tiny": "i1", "small": "i2", "byte": "u1", "single": "f4", "double": "f8"}
    columns = {"id": ids} | {name: ids.astype(kind) for name, kind in kinds.items()}
    columns |= {
        "flag": ids % 2 == 0,
        "vector": [np.arange(n, n + 3, dtype="f4") for n in ids],
        "text": [f"é{n}" for n in ids],
        "blob": [bytes([n, 0]) for n in ids],
        "tags": [["a", f"b{n}"] for n in ids],
        "gaps": [None if n == 13 else n for n in ALL],
        "price": [decimal.Decimal(n) / 4 for n in ALL],
        "day": [datetime.date(2020, 1, 1) + datetime.timedelta(n) for n in ALL],
        "time": [datetime.datetime(2020, 1, 1, 0, n) for n in ALL],
    }
    table = pa.table(columns)
    (root / "flat").mkdir()
    for number in range(2):
        pq.write_table(table[30 * number :][:30], root / f"flat/{number}.parquet", row_group_size=10)
    for month in range(1, 13):
        (folder := root / f"parted/month={month:02}").mkdir(parents=True)
        pq.write_table(table.select(["id", "double"])[5 * month - 5 :][:5], folder / "0.parquet")
    return f"file://{root}/flat", f"file://{root}/parted"


@pytest.fixture
def flat(stores):
    return stores[0]


def run_script(module, name, stores):
    names = {}
    exec(SCRIPTS.replace("from petastorm", f"from {module}"), names)
    if module == "petastorm":  # Its thread pool gives groups as they finish, and can end a short read early.
        names["make_batch_reader"] = functools.partial(names["make_batch_reader"], reader_pool_type="dummy")
    return names[f"script_{name}"](*stores)


def described(column):
    values = column.numpy() if isinstance(column, torch.Tensor) else np.asarray(column)
    kind = values.dtype.kind if values.dtype.kind == "U" else values.dtype
    return isinstance(column, torch.Tensor), kind, values.shape, repr(values.tolist())


def ids_of(url, **options):
    with make_batch_reader(url, **options) as reader:
        return [int(each) for frame in reader for each in frame.id]


@pytest.mark.petastorm
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_script_gets_the_rows_and_dtypes_that_petastorm_gives_it(name, stores):
    theirs, ours = (
        [[(field, described(column)) for field, column in batch.items()] for batch in run_script(module, name, stores)]
        for module in ("petastorm", "petaudio")
    )
    if "predicate" in name and "partitions" not in name:
        # Petastorm blanks the rows that fail before it drops them, which turns integers into floats.
        assert all(dict(frame)["id"][1] == np.int64 for frame in ours)
        theirs, ours = ([[json.loads(dict(frame)["id"][3])] for frame in each] for each in (theirs, ours))
    assert ours and list(map(sorted, ours)) == list(map(sorted, theirs))
    assert name not in SAME_FIELD_ORDER or ours == theirs


@pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_script_runs_with_its_imports_changed(name, stores):
    assert all(len(column) for batch in run_script("petaudio", name, stores) for column in batch.values())


def test_frames_are_row_groups_with_numpy_types(flat):
    frames = list(make_batch_reader(flat, shuffle_row_groups=False))
    assert [frame.id.tolist() for frame in frames] == [ALL[start : start + 10] for start in range(0, 60, 10)]
    first = frames[0]
    assert (first.text.dtype.kind, first.time[1], first.vector.shape) == (
        "U",
        np.datetime64("2020-01-01T00:01"),
        (10, 3),
    )


def test_a_group_that_does_not_fit_the_budget_comes_in_parts(tmp_path):
    pq.write_table(pa.table({"id": np.arange(4_000_000)}), tmp_path / "a.parquet", row_group_size=4_000_000)
    sizes = [len(frame.id) for frame in make_batch_reader(tmp_path, memory_budget="64MiB")]
    assert sum(sizes) == 4_000_000 and max(sizes) * 8 <= 2**20


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        (in_set({"é3", "é40"}, "text"), [3, 40]),
        (in_set([12, 14], "gaps"), [12, 14]),
        (in_intersection([2, 61], "vector"), [0, 1, 2, 59]),
        (in_negate(in_lambda(["id"], lambda ids: ids > 1)), [0, 1]),
        (in_reduce([in_set(range(5), "id"), in_set([True], "flag")], all), [0, 2, 4]),
        (in_reduce([in_set([1], "id"), in_set([59], "tiny")], any), [1, 59]),
        (in_reduce([in_set([1, 2], "id"), in_set([2, 3], "id")], lambda found: found[0] ^ found[1]), [1, 3]),
    ],
)
def test_predicates_work_on_any_column_even_one_that_is_not_read(flat, predicate, expected):
    assert sorted(ids_of(flat, schema_fields=["id"], predicate=predicate)) == expected


def test_a_pseudorandom_split_has_each_row_once_and_a_null_moves_no_other(flat):
    by_id, by_gaps = (
        [set(ids_of(flat, predicate=in_pseudorandom_split([0.7, 0.3], part, name))) - {13} for part in range(2)]
        for name in ("id", "gaps")
    )
    assert by_id == by_gaps and sorted([*by_id[0], *by_id[1], 13]) == ALL and len(by_id[0]) > len(by_id[1]) > 0


def test_shards_divide_the_chosen_rows_evenly_whatever_their_seeds(flat):
    shards = [ids_of(flat, filters=[("id", ">=", 40)], cur_shard=n, shard_count=4, seed=n) for n in range(4)]
    assert sorted(itertools.chain(*shards)) == ALL[40:] and set(map(len, shards)) == {5}
    with pytest.raises(petaudio.NoDataAvailableError):
        [make_batch_reader(flat, filters=[("id", "=", 1)], cur_shard=n, shard_count=2) for n in range(2)]


def test_a_predicate_that_keeps_nothing_is_refused(flat):
    with pytest.raises(PetaudioError, match="keeps none of the 60 rows"):
        make_batch_reader(flat, ["id"], predicate=in_set(["3"], "id"))


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (lambda row: True, "in_lambda"),
        (in_set([1], "idd"), "did you mean 'id'"),
        (in_lambda(["text"], lambda text: len(text) > 2), r"returned bool of the shape \(\).*column.map"),
        (in_lambda(["id"], lambda ids: ids % 2), "returned int64"),
        (in_lambda(["id"], lambda ids: 1 < ids < 5), r"0.parquet row 0 \(ValueError.*with & and \|"),
        (in_intersection(["é"], "text"), "use in_set"),
    ],
)
def test_a_predicate_that_cannot_work_is_explained(flat, predicate, message):
    with pytest.raises(PetaudioError, match=message):
        make_batch_reader(flat, predicate=predicate)


def test_tuning_arguments_give_one_warning_at_the_call(flat):
    tuning = {"reader_pool_type": "process", "results_queue_size": 2, "cache_type": "local-disk", "cache_location": "x"}
    converter = petaudio.make_spark_converter(flat)
    for make in (functools.partial(make_batch_reader, flat), converter.make_torch_dataloader):
        with pytest.warns(PetaudioWarning) as caught:
            assert next(iter(make(schema_fields=["id"], **tuning)))
        (warning,) = (each for each in caught if each.category is PetaudioWarning)
        assert all(name in str(warning.message) for name in tuning) and warning.filename == __file__


def test_the_dummy_pool_has_one_worker_and_a_local_filesystem_is_accepted(flat):
    with pytest.warns(PetaudioWarning):
        reader = make_batch_reader(
            flat, reader_pool_type="dummy", workers_count=4, filesystem=fsspec.filesystem("file")
        )
    assert reader.diagnostics["workers"] == 1


def test_each_pass_has_a_new_order_even_through_a_new_loader(flat):
    def orders():
        reader = make_batch_reader(flat, ["id"], seed=1)
        return [torch.cat([batch["id"] for batch in DataLoader(reader, 16)]).tolist() for _ in range(3)]

    first = orders()
    assert first == orders() and len(set(map(tuple, first))) == 3 and all(sorted(each) == ALL for each in first)


@pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
def test_a_pass_goes_on_in_a_new_loader_and_an_endless_one_in_any(flat):
    read = functools.partial(make_batch_reader, flat, ["id"], shuffle_row_groups=False)
    endless, finite = DataLoader(read(num_epochs=None), 5), DataLoader(read(), 5)
    for loader, expected in ((endless, [0, 5, 10]), (finite, [0, 0, 5])):
        assert [int(next(iter(each))["id"][0]) for each in (loader, loader, DataLoader(loader.reader, 5))] == expected


@pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
def test_a_pass_that_cannot_go_on_is_refused_unless_it_was_one_look(flat):
    next(reader := make_batch_reader(flat, ["id"], frame_rows=5))
    assert len(list(DataLoader(reader))) == 60
    reader.reset()
    next(reader), next(reader)
    with pytest.raises(PetaudioError, match=r"rows again; call reader.reset\(\)"):
        list(DataLoader(reader))
    reader.reset()
    next(first := iter(loader := DataLoader(reader)))
    next(iter(loader))
    with pytest.raises(PetaudioError, match="another pass"):
        next(first)


def test_a_refused_budget_names_the_options_that_cost_memory(flat):
    with pytest.raises(petaudio.MemoryBudgetError, match="dropping shuffle_rows or frame_rows"):
        make_batch_reader(flat, shuffle_rows=True, frame_rows=5, memory_budget="1MiB")


def test_a_stopped_reader_says_so_and_leaves_no_thread(flat):
    before = set(threading.enumerate())
    with DataLoader(reader := make_batch_reader(flat, ["id"], num_epochs=None), 4) as loader:
        next(batches := iter(loader))
    for read in (reader, batches):
        with pytest.raises(PetaudioError, match="has stopped"):
            next(read)
    assert set(threading.enumerate()) <= before


def test_an_error_never_looks_like_the_end_of_the_rows(flat):
    def func(frame):
        assert 37 not in frame["id"].values
        return frame

    reader = make_batch_reader(flat, ["id"], transform_spec=TransformSpec(func))
    for message in ("1.parquet row 7", "has stopped"):
        with pytest.raises(PetaudioError, match=message):
            list(reader)
    assert not reader.last_row_consumed


def test_a_recipe_works_in_the_reader_and_its_loaders(note_dataset):
    spec = petaudio.make_transform_spec("nsynth", seconds=0.25, removed_fields=["note_str"])
    (expected,) = petaudio.make_torch_dataloader(note_dataset, spec, batch_size=40)
    read = functools.partial(make_batch_reader, note_dataset.url, shuffle_row_groups=False, transform_spec=spec)
    for kind in (BatchedDataLoader, InMemBatchedDataLoader):
        torch.testing.assert_close(list(kind(read(), 40)), [expected], rtol=0, atol=0)
    np.testing.assert_array_equal(np.concatenate([frame.spectrogram for frame in read()]), expected["spectrogram"])


def test_rows_in_memory_must_be_numbers_and_fit_the_budget(flat):
    with pytest.raises(PetaudioError, match="'text' has text"):
        InMemBatchedDataLoader(make_batch_reader(flat, ["id", "text"]))
    spec = TransformSpec(lambda frame: {"x": np.ones((len(frame), 2**17))})
    read = functools.partial(make_batch_reader, flat, ["id"], workers_count=1, frame_rows=1, transform_spec=spec)
    with pytest.raises(petaudio.MemoryBudgetError, match="rows_capacity") as refusal:
        InMemBatchedDataLoader(read(memory_budget="64MiB"), rows_capacity=60)
    assert len(list(InMemBatchedDataLoader(read(memory_budget=refusal.value.needed_bytes), rows_capacity=60))) == 60


MEMORY = """
import sys, numpy as np, petaudio
from benchmarks.peak import PeakGrowth
from petaudio.pytorch import DataLoader

spec = petaudio.TransformSpec(lambda frame: {"x": [np.ones(2**18, "f4") for _ in frame["id"]]})
def read(**more):
    return petaudio.make_batch_reader(sys.argv[1], transform_spec=spec, workers_count=2, memory_budget="128MiB", **more)

list(DataLoader(read(filters=[("id", "=", 0)])))
with PeakGrowth() as peak:
    with read() as reader:
        rows = sum(len(frame.x) for frame in reader)
    with DataLoader(read(), 16, shuffling_queue_capacity=1000) as loader:
        rows += sum(len(batch["x"]) for batch in loader)
print(rows, peak.size_bytes)
"""


def test_a_gigabyte_group_and_shuffling_queue_stay_within_the_budget(tmp_path):
    pq.write_table(pa.table({"id": np.arange(1000)}), tmp_path / "a.parquet")
    output = subprocess.run(
        [sys.executable, "-c", MEMORY, tmp_path], stdout=subprocess.PIPE, check=True, cwd=REPOSITORY
    )
    rows, growth_bytes = map(int, output.stdout.split())
    assert rows == 2000 and growth_bytes <= 128 * 2**20


def test_unischema_stores_are_refused_with_the_way_to_move_them(tmp_path):
    pq.write_table(table := pa.table({"id": [1]}), tmp_path / "a.parquet")
    pq.write_metadata(table.schema, tmp_path / "_common_metadata")
    assert ids_of(tmp_path) == [1]
    pq.write_metadata(table.schema.with_metadata({"dataset-toolkit.unischema.v1": "x"}), tmp_path / "_common_metadata")
    for refused in (make_batch_reader, petaudio.make_reader, Unischema):
        with pytest.raises(PetaudioError, match="write its rows as plain Parquet"):
            refused(tmp_path)


@pytest.mark.petastorm
@pytest.mark.own_spark
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_manuals_script_moves_a_real_unischema_store(spark, tmp_path):
    from petastorm import codecs, unischema
    from petastorm.etl.dataset_metadata import materialize_dataset
    from pyspark.sql.types import IntegerType

    fields = [
        ("id", np.int32, (), codecs.ScalarCodec(IntegerType())),
        ("mel", np.float32, (2, 3), codecs.NdarrayCodec()),
        ("extra", np.float32, (2, 3), codecs.NdarrayCodec()),
    ]
    schema, url = (
        unischema.Unischema("Old", [unischema.UnischemaField(*each, True) for each in fields]),
        f"file://{tmp_path}/store",
    )
    mels = np.arange(30, dtype="f4").reshape(5, 2, 3)
    with materialize_dataset(spark, url, schema):
        rows = [
            unischema.dict_to_spark_row(schema, {"id": n, "mel": mel, "extra": mel if n else None})
            for n, mel in enumerate(mels)
        ]
        spark.createDataFrame(rows, schema.as_spark_schema()).coalesce(1).write.parquet(url)
    with pytest.raises(PetaudioError, match="is a Unischema store"):
        make_batch_reader(url)
    (script,) = re.findall(r"```py\n(.*?)```", (REPOSITORY / "docs/petastorm.md").read_text(), re.DOTALL)
    exec(script.replace("/data/", f"{tmp_path}/"), {})
    (frame,) = make_batch_reader(tmp_path / "plain")
    np.testing.assert_array_equal(frame.mel[np.argsort(frame.id)], mels)
    assert [each is None for each in frame.extra] == list(frame.id == 0)
