import json
from pathlib import Path

import numpy as np
import pytest

import petaudio
from petaudio.cli.main import main
from tests.released import version_1

FOLDER = Path(__file__).with_name("fixtures_1")


@pytest.mark.parametrize("name", ["linked", "embedded"])
def test_a_dataset_of_version_1_opens_whole(name):
    dataset = petaudio.open_dataset(FOLDER / name)
    spec = petaudio.make_transform_spec("asr", sample_rate=version_1.RATE, keep=["id"])
    loader = petaudio.make_torch_dataloader(dataset, spec, collate_fn=list, filters=("audio_seconds", ">", 0))
    rows = sorted((row for batch in loader for row in batch), key=lambda row: row["id"])
    assert [row["text"] for row in rows] == [f"tône {number}" for number in range(version_1.ROWS)]
    assert all(np.array_equal(row["audio"] * 32768, version_1.samples(row["id"])) for row in rows)
    assert dataset.rejects().line.tolist() == [version_1.ROWS + 1]
    assert petaudio.inspect_dataset(dataset).to_dict()["sample_rates"] == {"8000": version_1.ROWS}
    assert main(["verify", dataset.url, "--audio"]) == 0


@pytest.mark.filterwarnings("ignore:rows are being repeated")
@pytest.mark.parametrize("run", version_1.RUNS)
def test_a_state_of_version_1_goes_on_with_the_batches_that_it_always_did(run):
    record = json.loads((FOLDER / f"{run}.json").read_text())
    assert len(record["state"]["stints"]) == 2
    assert version_1.two_epochs(FOLDER, run, record["state"]) == record["batches"]
