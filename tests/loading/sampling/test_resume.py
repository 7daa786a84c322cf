import json

import numpy as np
import pytest

import petaudio
from petaudio import PetaudioError, TransformSpec, make_torch_dataloader
from petaudio.loading.loader import batches_left
from tests.loading.support import in_lockstep, on_ranks, saved, timed
from tests.support import flat, ids, numbered

pytestmark = pytest.mark.filterwarnings("ignore:rows are being repeated")

GAPS = TransformSpec(lambda frame: frame[(frame.id >= 20) & (frame.id % 15 < 4)])
KINDS = {
    "plain": {"batch_size": 4},
    "drop_last": {"batch_size": 4, "drop_last": True},
    "uneven": {"batch_size": 4, "even_batches": False},
    "bucketed": {"max_batch_seconds": 25},
    "steps": {"batch_size": 7, "steps_per_epoch": 5},
    "bucketed steps": {"max_batch_seconds": 25, "steps_per_epoch": 6},
    "whole groups": {"batch_size": 4, "frame_rows": "group"},
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return timed(tmp_path_factory.mktemp("rows") / "out", 53)


@pytest.fixture(scope="module")
def mixed(rows, tmp_path_factory):
    other = numbered(tmp_path_factory.mktemp("other") / "out", 1, duration=[2.0])
    return petaudio.mix([rows, other], [3, 1])


def assert_restores_at_every_step(make):
    loader, states, batches, epoch_ends = make(), [], [], []
    for _ in range(2):
        for batch in loader:
            batches.append(batch["id"].tolist())
            states.append(saved(loader))
        epoch_ends.append(len(batches))
    for step, state in enumerate(states[: epoch_ends[0]], 1):
        restored = make(workers_count=1)
        restored.load_state_dict(state)
        assert saved(restored) == state
        got = ids(restored)
        if step + len(got) == epoch_ends[0]:
            got += ids(restored)
        assert got == batches[step:]


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_restored_at_any_step_goes_on_as_if_unbroken(rows, kind):
    options = {"shuffle": True, "cur_shard": 1, "shard_count": 2, **KINDS[kind]}
    assert_restores_at_every_step(lambda **more: make_torch_dataloader(rows, **options, **more))


@pytest.mark.parametrize("kind", ["plain", "bucketed", "steps"])
def test_a_mix_is_restored_at_any_step(mixed, kind):
    assert_restores_at_every_step(lambda **more: make_torch_dataloader(mixed, shuffle=True, **KINDS[kind], **more))


@pytest.mark.parametrize("kind", ["plain", "drop_last", "uneven", "whole groups"])
def test_rows_that_stand_in_for_empty_batches_are_the_same_after_a_restore(rows, kind):
    assert_restores_at_every_step(lambda **more: make_torch_dataloader(rows, GAPS, **KINDS[kind], **more))


def test_random_steps_draw_the_same_after_a_restore(note_dataset):
    spec = petaudio.make_transform_spec("clap", training=True, text_column="note_str", sample_rate=16000)
    first, second = (make_torch_dataloader(note_dataset, spec, batch_size=8, shuffle=True) for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(saved(first))
    assert all(a["audio"].equal(b["audio"]) for a, b in zip(batches, second, strict=True))


def test_restoring_transforms_nothing_twice(rows):
    seen = []
    spec = TransformSpec(lambda frame: seen.extend(frame.id) or frame)
    done, state = in_lockstep(on_ranks(rows, 1, batch_size=4, shuffle=True), 9)
    (loader,) = on_ranks(rows, 1, spec, state, batch_size=4, shuffle=True)
    seen.clear()
    assert sorted(flat(loader)) == sorted(seen) == sorted(set(range(53)) - set(done))


@pytest.mark.parametrize("kind", ["plain", "uneven", "bucketed", "whole groups"])
@pytest.mark.parametrize("worlds", [(2, 3), (3, 2), (1, 4, 2), (2, 3, 2)])
def test_another_world_size_loses_and_repeats_no_row(rows, kind, worlds):
    options, seen, state = {"shuffle": True, **KINDS[kind]}, [], None
    for ranks in worlds[:-1]:
        done, state = in_lockstep(on_ranks(rows, ranks, state=state, **options), 2)
        seen += done
    loaders = on_ranks(rows, worlds[-1], state=state, **options)
    left = [batches_left(loader) for loader in loaders]
    rest = [ids(loader) for loader in loaders]
    assert list(map(len, rest)) == left
    assert kind == "uneven" or len(set(left)) == 1
    assert sorted(seen + [row for batches in rest for batch in batches for row in batch]) == list(range(53))
    fresh = on_ranks(rows, worlds[-1], **options)
    for loader in fresh:
        loader.set_epoch(1)
    assert list(map(ids, loaders)) == list(map(ids, fresh))


def test_the_batching_may_change_at_a_restore(rows):
    first, state = in_lockstep(on_ranks(rows, 2, max_batch_seconds=20), 3)
    second, state = in_lockstep(on_ranks(rows, 1, state=state, batch_size=3), 2)
    assert sorted(first + second + flat(on_ranks(rows, 1, state=state, batch_size=50)[0])) == list(range(53))


def test_fixed_epochs_go_on_through_the_rows_at_another_world_size(rows):
    first, state = in_lockstep(on_ranks(rows, 2, batch_size=2, steps_per_epoch=4), 3)
    loaders = on_ranks(rows, 3, state=state, batch_size=2, steps_per_epoch=4)
    assert sorted(first + [row for loader in loaders for row in flat(loader)]) == list(range(16))
    assert [row for loader in loaders for row in flat(loader)] == list(range(16, 40))


@pytest.mark.parametrize("num_epochs", [3, None])
def test_an_iteration_of_several_epochs_is_restored(rows, num_epochs):
    def make():
        return make_torch_dataloader(rows, batch_size=20, shuffle=True, num_epochs=num_epochs)

    whole = ids(batch for _, batch in zip(range(10), make(), strict=False))
    assert len(whole) == (9 if num_epochs else 10)
    for step in (2, 3, 7):
        restored = make()
        restored.load_state_dict(in_lockstep([make()], step)[1])
        assert ids(batch for _, batch in zip(range(10 - step), restored, strict=False)) == whole[step:]


def test_set_epoch_keeps_a_state_of_its_epoch_and_replaces_any_other(rows):
    options = {"batch_size": 10, "shuffle": True}
    (unbroken,) = on_ranks(rows, 1, **options)
    epochs = [ids(unbroken) for _ in range(3)]
    state = in_lockstep(on_ranks(rows, 1, **options), 2)[1]
    for epoch, expected in ((0, epochs[0][2:]), (2, epochs[2])):
        (loader,) = on_ranks(rows, 1, state=state, **options)
        loader.set_epoch(epoch)
        assert ids(loader) == expected
        (loader,) = on_ranks(rows, 1, state=state, **options)
        batches = iter(loader)
        loader.sampler.set_epoch(epoch)
        assert ids(batches) == expected
        assert loader.state_dict()["epoch"] == epoch + 1
    loader.set_epoch(0)
    assert ids(loader) == epochs[0]


def test_a_state_is_small_json_whatever_the_arguments_types(rows):
    options = {"batch_size": np.int64(4), "seed": np.int32(3), "max_batch_seconds": np.float32(30), "shuffle": np.True_}
    assert len(json.dumps(in_lockstep(on_ranks(rows, 8, **options), 1)[1])) < 500


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"seed": 1}, "saved with seed=0, and this loader has seed=1"),
        ({}, {"shuffle": True}, "shuffle=False"),
        ({}, {"filters": ("id", "<", 50)}, "of other rows"),
        ({"version": 2}, {}, "upgrade petaudio"),
        ({"version": None}, {}, "not a loader's state"),
        ({"epoch": -1}, {}, "damaged"),
        ({"origin": None}, {}, "damaged"),
        ({"stints": [{}]}, {}, "damaged .it lacks 'ranks'"),
        ({"stints": 3}, {}, "damaged"),
        ({"rows": 10**12}, {}, "damaged"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(rows, change, options, message):
    state = in_lockstep(on_ranks(rows, 1), 1)[1] | change
    with pytest.raises(PetaudioError, match=message):
        on_ranks(rows, 1, state=state, **options)
