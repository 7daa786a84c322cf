import functools
import json
from pathlib import Path

import numpy as np
import pytest

from tests.released import outputs_1

PINNED = json.loads(Path(__file__).with_name("outputs_1.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return outputs_1.write_datasets(tmp_path_factory.mktemp("outputs"))


@pytest.mark.parametrize("name", PINNED)
def test_batches_are_those_that_the_release_delivered(folder, name):
    batches = outputs_1.summary(functools.partial(outputs_1.cases()[name], folder))
    assert [batch["exact"] for batch in batches] == [batch["exact"] for batch in PINNED[name]]
    for batch, pinned in zip(batches, PINNED[name], strict=True):
        for field, figures in pinned["figures"].items():
            expected = np.array(figures)
            assert (np.abs(batch["figures"][field] - expected) <= 2e-4 * expected[:, :1] + 1e-5).all(), field
