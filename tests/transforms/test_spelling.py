"""No spoken character leaves a target unnoticed."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec, steps
from tests.support import numbered

LETTERS = list(" abcdefghijklmnopqrstuvwxyz'")
ROWS = 500


def texts_with(odd):
    return [odd if row == 321 else "plain words, really!" for row in range(ROWS)]


def spelled(dataset, *before, labels=LETTERS, **options):
    spec = make_transform_spec([*before, steps.Tokenize(labels=labels, **options)])
    rows = [row for batch in make_torch_dataloader(dataset, spec) for row in batch["tokens"]]
    return ["".join(labels[token] for token in row) for row in rows]


@pytest.mark.parametrize("plain", [False, True], ids=["converted", "plain Parquet"])
@pytest.mark.parametrize("odd", ["pay 250", "café", "cafe\u0301", "привет", "five %", "$ a", "a & b", "a + b"])
def test_a_loader_refuses_text_that_it_cannot_spell_when_it_is_made(tmp_path, odd, plain):
    if plain:
        pq.write_table(pa.table({"text": texts_with(odd)}), tmp_path / "a.parquet")
    dataset = tmp_path if plain else numbered(tmp_path, ROWS, 50, text=texts_with(odd))
    with pytest.raises(petaudio.PetaudioError, match=r"row 321.*which the labels lack.*drop_unknown=True"):
        make_torch_dataloader(dataset, make_transform_spec([steps.Tokenize(labels=LETTERS)]))


def test_each_remedy_works(tmp_path):
    dataset = numbered(tmp_path, ROWS, 50, text=texts_with("Café 2"))
    assert spelled(dataset, drop_unknown=True)[320:322] == ["plain words really", "caf "]
    assert spelled(dataset, labels=[*LETTERS, "é", "2"])[321] == "café 2"
    assert spelled(dataset, labels=[*LETTERS, "?"], unknown_id=len(LETTERS))[321] == "caf? ?"
    two = steps.MapText(lambda text: text.replace("2", "two"))
    assert spelled(dataset, two, strip_accents=True)[321] == "cafe two"
    assert len(spelled(dataset, steps.Filter(lambda row: row["id"] != 321))) == ROWS - 1
    spec = make_transform_spec([steps.Tokenize(labels=LETTERS)])
    assert make_torch_dataloader(dataset, spec, filters=("id", "!=", 321))
    with pytest.warns(petaudio.PetaudioWarning, match="which the labels lack"):
        assert sum(len(batch["id"]) for batch in make_torch_dataloader(dataset, spec, on_error="skip")) == ROWS - 1
    with pytest.raises(petaudio.PetaudioError, match="'é', which the labels lack"):
        make_torch_dataloader(dataset, make_transform_spec([two, steps.Tokenize(labels=LETTERS)]))


def test_text_that_is_only_sometimes_drawn_is_checked(tmp_path):
    dataset = numbered(tmp_path, ROWS, 50, text=["a"] * ROWS, other=texts_with("7"))
    chain = [steps.PickText(["text", "other"], choose="random"), steps.Tokenize(labels=LETTERS)]
    with pytest.raises(petaudio.PetaudioError, match="row 321"):
        make_torch_dataloader(dataset, make_transform_spec(chain))


@pytest.mark.parametrize("space", ["|", "\u2581", "<space>"])
def test_a_label_that_stands_for_the_space_gets_the_spaces(tmp_path, space):
    dataset = numbered(tmp_path, 1, text=["it\u2019s a\u00a0cab"])
    assert spelled(dataset, labels=[space, *LETTERS[1:]]) == [space.join(["it's", "a", "cab"])]


def test_an_accent_is_found_however_it_is_encoded(tmp_path):
    assert spelled(numbered(tmp_path, 2, text=["é", "e\u0301"]), labels=["e", "é"]) == ["é", "é"]


def test_tacotron_keeps_an_accented_letter_and_refuses_digits(clips_with):
    spec = make_transform_spec("tacotron")
    (batch,) = make_torch_dataloader(clips_with(text=["Müller's “été”"] * 7), spec)
    assert "".join(steps.ENGLISH_SYMBOLS[token] for token in batch["text_padded"][0]) == "muller's ete"
    with pytest.raises(petaudio.PetaudioError, match=r"row 6.*'\$', '2', '5'"):
        make_torch_dataloader(clips_with(text=["a"] * 6 + ["he paid $25"]), spec)
