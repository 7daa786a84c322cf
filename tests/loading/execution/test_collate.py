import dataclasses

import pytest
import torch

import petaudio
from petaudio import PetaudioError, make_torch_dataloader
from tests.support import convert, numbered, write_lines, write_noise


@dataclasses.dataclass(frozen=True)
class Boxed:
    tensor: torch.Tensor


def test_collate_fn_gets_unpadded_rows_and_makes_the_batch(tmp_path):
    rows = [{"audio_filepath": write_noise(tmp_path / f"{n}.wav", n).name, "text": str(n)} for n in (1, 2, 3)]
    dataset = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "out")
    spec = petaudio.make_transform_spec("asr")
    (padded,) = make_torch_dataloader(dataset, spec)
    (given,) = make_torch_dataloader(dataset, spec, collate_fn=tuple)
    assert [(row["text"], row["audio_lengths"], len(row["audio"])) for row in given] == [
        (str(n), 16000 * n, 16000 * n) for n in (1, 2, 3)
    ]
    assert torch.nn.utils.rnn.pad_sequence([row["audio"] for row in given], batch_first=True).equal(padded["audio"])


def test_what_collate_fn_returns_is_moved_to_the_device(tmp_path):
    def collate(rows):
        return torch.utils.data.default_collate(rows), "text", [Boxed(torch.ones(1))]

    (batch,) = make_torch_dataloader(numbered(tmp_path / "out", 3), collate_fn=collate, device="meta")
    assert (type(batch), batch[0]["id"].shape, batch[1]) == (tuple, (3,), "text")
    assert batch[0]["id"].is_meta
    assert batch[2][0].tensor.is_meta


def test_an_error_in_collate_fn_reaches_the_caller(tmp_path):
    dataset = numbered(tmp_path / "out", 3)
    with pytest.raises(KeyError, match="nothing"):
        list(make_torch_dataloader(dataset, collate_fn=lambda rows: rows[0]["nothing"], on_error="skip"))
    with pytest.raises(PetaudioError, match="drop either"):
        make_torch_dataloader(dataset, collate_fn=list, output="tuple")
