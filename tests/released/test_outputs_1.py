import functools
import json
from pathlib import Path

import numpy as np
import pytest

from petaudio.errors import OptionError
from tests.released import outputs_1

PINNED = json.loads(Path(__file__).with_name("outputs_1.json").read_text())
# Their values were wrong, as the changelog says.
REFUSED = {
    "channels' features, files": "RandomShift moves 'audio' in time after 'mel' was made of it",
    "odd fft, files": "gets 'audio' at 8000 Hz and at 48000 Hz",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return outputs_1.write_datasets(tmp_path_factory.mktemp("outputs"))


@pytest.mark.parametrize("name", [name for name in PINNED if name not in REFUSED])
def test_batches_are_those_that_the_release_delivered(folder, name):
    batches = outputs_1.summary(functools.partial(outputs_1.cases()[name], folder))
    assert [batch["exact"] for batch in batches] == [batch["exact"] for batch in PINNED[name]]
    for batch, pinned in zip(batches, PINNED[name], strict=True):
        for field, figures in pinned["figures"].items():
            expected = np.array(figures)
            assert (np.abs(batch["figures"][field] - expected) <= 2e-4 * expected[:, :1] + 1e-5).all(), field


@pytest.mark.parametrize("name", REFUSED)
def test_features_that_did_not_match_their_audio_are_refused(folder, name):
    with pytest.raises(OptionError, match=REFUSED[name]):
        outputs_1.cases()[name](folder)
