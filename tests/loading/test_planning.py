"""The rows of several batches are planned together, and must come apart as they were."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.steps import Pad, PickText, Tokenize

LABELS = [*" abcdefghij", "<noise>"]


def text_of(number):
    word = "".join(LABELS[1 + int(digit)] for digit in str(number))
    return {3: None, 5: f"{word} <noise>", 7: f"{word}, {word}"}.get(number % 11, word)


def tokens_of(number):
    word = [1 + int(digit) for digit in str(number)]
    return {5: [*word, 0, 11], 7: [*word, 0, *word]}.get(number % 11, word)


def rows_in(path, numbers):
    pq.write_table(pa.table({"id": numbers, "text": [text_of(number) for number in numbers]}), path, row_group_size=70)
    return petaudio.open_dataset(path)


@pytest.mark.filterwarnings("ignore:.*skip")
@pytest.mark.parametrize("missing", ["drop", "error"])
@pytest.mark.parametrize("mixed", [False, True])
def test_each_batch_has_its_own_rows_whatever_the_first_steps_drop(tmp_path, missing, mixed):
    data = rows_in(tmp_path / "a.parquet", range(400))
    if mixed:
        data = [data, rows_in(tmp_path / "b.parquet", range(400, 600))]
    options = {"batch_size": 7, "shuffle": True}
    stored = [batch["id"].tolist() for batch in petaudio.make_torch_dataloader(data, **options)]
    steps = [PickText(["text"], missing=missing), Tokenize(labels=LABELS), Pad("tokens", lengths="lengths")]
    spec = petaudio.make_transform_spec(steps)
    loader = petaudio.make_torch_dataloader(data, spec, on_error="skip", max_error_rate=None, **options)
    batches = list(loader)
    assert [batch["id"].tolist() for batch in batches] == [[n for n in ids if text_of(n)] for ids in stored]
    for batch in batches:
        for number, tokens, length in zip(batch["id"].tolist(), batch["tokens"], batch["lengths"], strict=True):
            assert tokens[:length].tolist() == tokens_of(number)
    lost = sum(not text_of(number) for ids in stored for number in ids)
    assert (loader.stats.filtered_rows, loader.stats.skipped_rows) == ((lost, 0) if missing == "drop" else (0, lost))


def test_a_bad_row_is_named_after_the_batches_before_it(tmp_path):
    texts = ["a"] * 300
    texts[250] = None
    pq.write_table(pa.table({"id": range(300), "text": texts}), tmp_path / "a.parquet")
    spec = petaudio.make_transform_spec([PickText(["text"])])
    batches = []
    with pytest.raises(petaudio.PetaudioError, match="250"):
        batches.extend(petaudio.make_torch_dataloader(tmp_path / "a.parquet", spec, batch_size=4))
    assert len(batches) == 62
