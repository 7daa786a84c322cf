import collections
import time
import types

import numpy as np
import pyarrow as pa
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.steps import Filter, Map, MapText, Pad, PickText, Step, Tokenize
from tests.support import convert, numbered, plan


def column(dataset, steps, name, **options):
    batches = make_torch_dataloader(dataset, make_transform_spec(steps), **options)
    return [value if isinstance(value, str) else value.tolist() for batch in batches for value in batch[name]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"drop_unknown": True}, [[1, 2, 0, 3], [1, 0, 4, 0, 0, 1], [1]]),
        ({"unknown_id": 9}, [[1, 2, 0, 3], [1, 0, 4, 0, 0, 9, 9, 9, 1], [9, 1]]),
        ({"lowercase": False, "drop_unknown": True}, [[2, 0], [1, 0, 4, 0, 0, 1], [1]]),
        ({"max_tokens": 2, "drop_unknown": True}, [[1, 2], [1, 0], [1]]),
    ],
)
def test_characters_become_their_positions(tmp_path, options, expected):
    dataset = numbered(tmp_path, 3, text=[" Ab Я\n", "a <x>  <x>a", "\U0001f600a"])
    assert column(dataset, [Tokenize(labels=[" ", "a", "b", "я", "<x>"], **options)], "tokens") == expected


class Fragile:
    """Like a Hugging Face tokenizer: calling it gives more than ids, and it has state that two threads would spoil."""

    def encode(self, text):
        self.text = text
        time.sleep(0.0005)
        return list(self.text.encode())

    def __call__(self, text):
        raise AssertionError


@pytest.mark.parametrize(
    "tokenizer",
    [
        str.encode,
        lambda text: {"input_ids": np.array(list(text.encode()), np.int32)},
        types.SimpleNamespace(text_to_ids=lambda text: list(text.encode()), encode=len),
        types.SimpleNamespace(encode=lambda text: types.SimpleNamespace(ids=list(text.encode()))),
        Fragile(),
    ],
)
def test_tokenizers_of_each_kind_serve_several_threads(tmp_path, tokenizer):
    texts = ["Aé" * number for number in range(40)]
    tokens = column(numbered(tmp_path, 40, 40, text=texts), [Tokenize(tokenizer=tokenizer)], "tokens", workers_count=4)
    assert tokens == [list(text.encode()) for text in texts]


def test_code_switches_between_docstring_and_name_without_any_audio(tmp_path):
    names = [f"f{number}" for number in range(400)]
    docstrings = [f"Does thing {number}." if number % 4 else None for number in range(400)]
    dataset = convert(pa.table({"func_name": names, "docstring": docstrings}), tmp_path)
    steps = [
        PickText(["docstring", "func_name"], choose="random"),
        Tokenize(tokenizer=str.encode),
        Pad("tokens", lengths="n"),
    ]
    texts = column(dataset, steps, "text")
    assert all(text in pair for text, *pair in zip(texts, names, docstrings, strict=True))
    assert 120 < sum(text.startswith("Does") for text in texts) < 180
    assert sorted(column(dataset, steps, "text", shuffle=True, batch_size=7, workers_count=3)) == sorted(texts)
    assert column(dataset, steps, "text", seed=1) != texts
    for batch in make_torch_dataloader(dataset, make_transform_spec(steps, keep=[])):
        width = max(map(len, batch["text"]))
        assert [bytes(row) for row in batch["tokens"].tolist()] == [
            t.encode().ljust(width, b"\0") for t in batch["text"]
        ]


def test_a_random_choice_is_even_among_columns_and_then_among_their_texts(tmp_path):
    dataset = numbered(tmp_path, 800, 800, title=[b"t"] * 800, captions=[["a", "", "b"]] * 800)
    counts = collections.Counter(column(dataset, [PickText(["title", "captions"], choose="random")], "text"))
    assert counts == pytest.approx({"t": 400, "a": 200, "b": 200}, abs=45)


def test_a_function_or_a_class_gets_the_rows_generator(tmp_path):
    class Jitter(Step):
        reads = ("id",)

        def apply(self, row, random):
            return {"x": row["id"] + random.random()}

    dataset = numbered(tmp_path, 30)
    drawn = column(dataset, [Jitter()], "x")
    assert [int(x) for x in drawn] == list(range(30)) and len({round(x % 1, 9) for x in drawn}) == 30
    assert sorted(column(dataset, [Jitter()], "x", shuffle=True, batch_size=4)) == drawn
    mapped = column(dataset, [Map(Jitter().apply, random=True)], "x")
    assert sorted(column(dataset, [Map(Jitter().apply, random=True)], "x", shuffle=True, batch_size=4)) == mapped
    half = Filter(lambda row, random: random.random() < 0.5, random=True)
    kept = column(dataset, [half], "id")
    assert 5 < len(kept) < 25 and sorted(column(dataset, [half], "id", shuffle=True, batch_size=4)) == kept


def test_each_measured_row_draws_differently():
    spec = make_transform_spec([Map(lambda row, random: {"x": np.zeros(1000 * (random.random() < 0.5))}, random=True)])
    assert 0 < plan(pa.table({"id": range(50)}), spec).to_dict()["field_bytes"]["x"] < 8000


class Forgetful(Step):
    def apply(self, row, random):
        row["x"] = 1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Step(), "give it a method apply"),
        (Forgetful(), "Forgetful returned NoneType"),
        (MapText(len), "returned 1; return a str"),
        (Tokenize(tokenizer=str.split), r"returned \['a'\]"),
        (PickText("id"), "not a text"),
        (PickText("txet"), "did you mean 'text'"),
    ],
)
def test_a_misused_step_says_what_to_do(tmp_path, step, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        column(numbered(tmp_path, 1, text=["a"]), [step], "text")
