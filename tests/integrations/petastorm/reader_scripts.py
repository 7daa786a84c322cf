"""Scripts for Petastorm's batch reader and PyTorch loaders. Tests run them as they are, and with the imports changed.

Each takes the URLs of a flat and of a partitioned store, and returns frames or batches as dicts.
"""

import numpy as np
import torch
from petastorm import TransformSpec, make_batch_reader
from petastorm.predicates import PredicateBase, in_lambda, in_negate, in_pseudorandom_split, in_reduce, in_set
from petastorm.pytorch import BatchedDataLoader, DataLoader, InMemBatchedDataLoader, decimal_friendly_collate
from petastorm.transform import edit_field
from petastorm.unischema import UnischemaField

NUMBERS = ["id", "tiny", "small", "byte", "single", "double", "flag", "vector"]


def read(url, **options):
    with make_batch_reader(url, shuffle_row_groups=False, **options) as reader:
        return [frame._asdict() for frame in reader]


def in_order(url, **options):
    return make_batch_reader(url, schema_fields=NUMBERS, shuffle_row_groups=False, **options)


def add_grid(frame):
    frame["grid"] = [np.full((2, 3), value, np.float32) for value in frame["id"]]
    frame["wide"] = frame["id"].astype(np.uint16)
    return frame


def script_every_type(flat, parted):
    return read(flat)


def script_a_list_of_files(flat, parted):
    return read([f"{flat}/0.parquet", f"{flat}/1.parquet"], schema_fields=["id"])


def script_names_and_patterns(flat, parted):
    return read(flat, schema_fields=["id", "s.*", "d"])


def script_fields_of_the_schema(flat, parted):
    with make_batch_reader(flat) as reader:
        fields = reader.schema.fields
        chosen = [fields["vector"], reader.schema.id]
    described = {name: np.array([f"{field.numpy_dtype.__name__} {field.shape}"]) for name, field in fields.items()}
    return [described, *read(flat, schema_fields=chosen)]


def script_a_transform(flat, parted):
    fields = [edit_field("grid", np.float32, (2, 3)), UnischemaField("wide", np.uint16, (), None, False)]
    spec = TransformSpec(add_grid, fields, removed_fields=["tiny"])
    return read(flat, schema_fields=NUMBERS, transform_spec=spec) + list(
        DataLoader(in_order(flat, transform_spec=spec), 9)
    )


def script_an_edited_field(flat, parted):
    return read(parted, transform_spec=TransformSpec(lambda frame: frame, [edit_field("id", np.int64, ())]))


def script_selected_fields_and_dropped_rows(flat, parted):
    spec = TransformSpec(lambda frame: frame[frame["id"] % 3 > 0][["text", "id"]], selected_fields=["text", "id"])
    return read(flat, transform_spec=spec)


def script_a_function_as_predicate(flat, parted):
    predicate = in_lambda(["id", "flag"], lambda ids, flags, least: (ids >= least) & flags, 25)
    return read(flat, schema_fields=["id", "flag", "text"], predicate=predicate)


def script_a_class_as_predicate(flat, parted):
    class Odd(PredicateBase):
        def get_fields(self):
            return {"id"}

        def do_include(self, values):
            return values["id"] % 2 == 1

    return read(flat, schema_fields=["id", "double"], predicate=Odd())


def script_predicates_on_partitions(flat, parted):
    early, third = in_lambda(["month"], lambda month: month < 7), in_set({3}, "month")
    predicates = [third, in_negate(third), in_reduce([early, in_negate(third)], all), in_reduce([early, third], any)]
    predicates += [in_pseudorandom_split([0.3, 0.3, 0.4], number, "month") for number in range(3)]
    return [frame for predicate in predicates for frame in read(parted, predicate=predicate)]


def script_filters(flat, parted):
    choices = [
        [("month", "=", 3)],
        [("month", "=", "3")],
        [("month", ">", 9)],
        [[("month", "in", {1})], [("month", "=", 12)]],
    ]
    return [frame for filters in choices for frame in read(parted, filters=filters)]


def script_shuffled_shards_and_epochs(flat, parted):
    rows = []
    for shard in range(3):
        options = {"cur_shard": shard, "shard_count": 3, "seed": 5, "shuffle_rows": True}
        with make_batch_reader(flat, ["id"], num_epochs=2, **options) as reader:
            rows += [frame.id for frame in reader]
    return [{"id": np.sort(np.concatenate(rows))}]


def script_reset(flat, parted):
    with in_order(flat) as reader:
        ends, frames = [reader.last_row_consumed], []
        for _ in range(2):
            frames += [frame._asdict() for frame in reader]
            ends += [reader.last_row_consumed, next(reader, None) is None]
            reader.reset()
            ends.append(reader.last_row_consumed)
    return [*frames, {"ends": np.array([*ends, reader.stopped, reader.batched_output])}]


def script_the_loaders(flat, parted):
    batches = []
    for kind in (DataLoader, BatchedDataLoader):
        with kind(in_order(flat, num_epochs=2), batch_size=7) as loader:
            batches += list(loader)
        with kind(in_order(flat), batch_size=12) as loader:
            batches += [*loader, *loader, {"end": np.array([loader.reader.last_row_consumed])}]
    return batches


def script_functions_in_the_loaders(flat, parted):
    def collate(rows):
        return decimal_friendly_collate(
            [{"sum": row["vector"].sum() + row["small"], "flag": row["flag"]} for row in rows]
        )

    with DataLoader(in_order(flat), 8, collate_fn=collate) as collated:
        batches = list(collated)
    with BatchedDataLoader(in_order(flat), 8, transform_fn=lambda column: torch.tensor(column).double()) as converted:
        return batches + list(converted)


def script_a_shuffling_queue(flat, parted):
    with BatchedDataLoader(in_order(flat), batch_size=10, shuffling_queue_capacity=30) as loader:
        ids = torch.cat([batch["id"] for batch in loader])
    return [{"id": ids.sort().values, "shuffled": (ids != ids.sort().values).any()[None]}]


def script_rows_in_memory(flat, parted):
    batches = []
    for capacity, epochs in ((25, None), (1024, 1)):
        options = {"num_epochs": 2, "seed": 3, "rows_capacity": capacity, "shuffle": epochs is None}
        with InMemBatchedDataLoader(in_order(flat, num_epochs=epochs), 8, **options) as loader:
            batches += list(loader)
    return batches
