import contextlib
import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import petaudio
from petaudio import PetaudioError
from petaudio.dataset.dataset import stored_of
from petaudio.dataset.index_json import index_json, parse_index
from petaudio.inspection.verification.verify import verify
from tests.loading.support import timed
from tests.properties.damage import spoilt_bytes, spoilt_json
from tests.support import convert, flat, write_lines, write_noise

pytestmark = pytest.mark.filterwarnings("ignore::petaudio.PetaudioWarning")

LAYOUTS = [
    {"batch_size": 4},
    {"batch_size": 4, "drop_last": True},
    {"max_batch_seconds": 25},
    {"batch_size": 7, "steps_per_epoch": 5},
    {"max_batch_seconds": 25, "steps_per_epoch": 6},
    {"batch_size": 4, "frame_rows": "group"},
]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """The path of one that has every key in use, and its content."""
    folder = tmp_path_factory.mktemp("index")
    write_noise(folder / "a.wav", 0.01)
    source = write_lines(folder / "m.json", [*({"id": n, "audio_filepath": "a.wav"} for n in range(9)), "{"])
    path = Path(convert(source, folder / "out").url, "_petaudio/index-000001.json")
    return path, path.read_bytes()


def test_an_index_is_written_back_as_it_was_read(index):
    assert index_json(parse_index(index[1], "index")) == index[1]


@given(st.data())
def test_a_spoilt_index_gives_an_error_or_the_datasets_rows(index, data):
    path, content = index
    path.write_bytes(
        data.draw(spoilt_json(json.loads(content)).map(json.dumps).map(str.encode) | spoilt_bytes(content))
    )
    with contextlib.suppress(PetaudioError):
        dataset = petaudio.open_dataset(path.parent.parent)
        assert str(dataset) and str(verify(stored_of(dataset), None))
        assert str(petaudio.inspect_dataset(dataset, rows=0)) and len(dataset.rejects()) <= 1
        batches = petaudio.make_torch_dataloader(dataset, shuffle=True, workers_count=1)
        assert sum(len(batch["audio_uri"]) for batch in batches) == 9


@pytest.mark.parametrize("audio", [7, "text", [1]])
def test_an_index_whose_audio_is_no_object_gives_an_error(index, audio):
    path, content = index
    path.write_text(json.dumps(json.loads(content) | {"audio": audio}))
    with pytest.raises(PetaudioError, match=path.name):
        petaudio.open_dataset(path.parent.parent)


@pytest.fixture(scope="module")
def draw_saved(tmp_path_factory):
    """Draws a loader, with a state from the start or the middle of its second epoch."""
    rows = timed(tmp_path_factory.mktemp("rows") / "out", 53)
    cases = [*((rows, layout) for layout in LAYOUTS), (petaudio.mix([rows, rows], [3, 1]), LAYOUTS[0])]
    found = []
    for dataset, layout in cases:
        loader = petaudio.make_torch_dataloader(dataset, shuffle=True, workers_count=1, **layout)
        loader.set_epoch(1)
        found.append((loader, loader.state_dict()))
        list(itertools.islice(loader, 2))
        found.append((loader, loader.state_dict()))
    return lambda data: found[data.draw(st.integers(0, len(found) - 1))]


@given(st.data())
def test_a_spoilt_state_gives_an_error_or_an_epoch_of_the_datasets_rows(draw_saved, data):
    loader, state = draw_saved(data)
    with contextlib.suppress(PetaudioError):
        loader.load_state_dict(data.draw(spoilt_json(state)))
        assert set(flat(itertools.islice(loader, 60))) <= set(range(53))
        json.dumps(loader.state_dict())


@pytest.mark.parametrize(("key", "value"), [("base_bytes", float("nan")), ("bytes_per_second", None), ("reader", 1)])
def test_an_index_whose_plan_makes_no_sense_is_damaged(index, key, value):
    (document := json.loads(index[1]))["plan"][key] = value
    with pytest.raises(PetaudioError, match="is damaged"):
        parse_index(json.dumps(document).encode(), "index")


def test_a_state_with_numbers_out_of_range_is_refused(tmp_path):
    loader = petaudio.make_torch_dataloader(timed(tmp_path / "out", 9), batch_size=2)
    batches = iter(loader)
    fresh, _, begun = loader.state_dict(), next(batches), loader.state_dict()
    batches.close()
    for state in (fresh | {"epoch": 2**63}, begun | {"stints": [begun["stints"][0] | {"ranks": 2**31}]}):
        with pytest.raises(PetaudioError, match="another checkpoint"):
            loader.load_state_dict(state)
            list(loader)
