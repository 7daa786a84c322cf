import configparser
import pickle

import lightning.pytorch
import pytest
import pytorch_lightning
import torch

import petaudio
import petaudio.integrations.lightning
import petaudio.integrations.pytorch_lightning
from tests.integrations.learner import learner_class, make_trainer
from tests.support import REPOSITORY, convert, ids, numbered, write_lines, write_noise

ROWS, BATCHES, EPOCHS = 14, 4, 3
OURS = {lightning.pytorch: petaudio.integrations.lightning, pytorch_lightning: petaudio.integrations.pytorch_lightning}

pytestmark = pytest.mark.filterwarnings("ignore:You defined a `validation_step`", "ignore:.*LeafSpec")


@pytest.fixture(params=OURS, ids=lambda package: package.__name__)
def pl(request):
    return request.param


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered"), ROWS)


def shuffled(dataset):
    return petaudio.make_torch_dataloader(dataset, batch_size=4, shuffle=True)


def plain_loop(dataset, limit=BATCHES):
    loader = shuffled(dataset)
    return [(epoch, number, rows) for epoch in range(EPOCHS) for number, rows in enumerate(ids(loader)[:limit])]


def fit(pl, dataset, *callbacks, checkpoint=None, validate=False, asks_for_steps=False, **options):
    model, trainer = learner_class(pl)(asks_for_steps), make_trainer(pl, *callbacks, **options)
    held_out = petaudio.make_torch_dataloader(dataset) if validate else None
    trainer.fit(model, shuffled(dataset), held_out, ckpt_path=checkpoint)
    return model, trainer


def test_loaders_go_straight_to_the_trainer(pl, dataset):
    model, _ = fit(pl, dataset, validate=True, max_epochs=EPOCHS, num_sanity_val_steps=1)
    assert model.trained == plain_loop(dataset)
    assert model.validated == [(epoch, list(range(ROWS))) for epoch in (0, *range(EPOCHS))]


def test_the_loaders_state_rides_in_the_checkpoint(pl, dataset, tmp_path):
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    fit(pl, dataset, saver, max_epochs=2)
    for step in (2, 5):
        model, _ = fit(pl, dataset, checkpoint=tmp_path / f"step={step}.ckpt", max_epochs=EPOCHS)
        assert [rows for *_, rows in model.trained] == [rows for *_, rows in plain_loop(dataset)[step:]]


# The two packages are made from one source.
@pytest.mark.parametrize(
    "pl", [lightning.pytorch, pytest.param(pytorch_lightning, marks=pytest.mark.slow)], ids=lambda each: each.__name__
)
@pytest.mark.parametrize("end", ["max_epochs", "max_steps"])
@pytest.mark.parametrize(
    ("saving", "options"),
    [
        ({"every_n_train_steps": 1}, {}),
        ({"every_n_train_steps": 1}, {"validate": True}),
        ({"every_n_train_steps": 1}, {"limit_train_batches": 3}),
        ({"every_n_train_steps": 1}, {"asks_for_steps": True}),
        ({"every_n_train_steps": 1}, {"accumulate_grad_batches": 2}),
        ({"save_on_train_epoch_end": True}, {}),
        ({"save_on_train_epoch_end": True}, {"validate": True}),
        ({"save_on_train_epoch_end": False}, {"validate": True, "val_check_interval": 2}),
    ],
    ids=lambda keys: ",".join(keys),
)
def test_any_checkpoint_goes_on_as_the_unbroken_run(pl, dataset, tmp_path, saving, options, end):
    expected = plain_loop(dataset, options.get("limit_train_batches", BATCHES))
    accumulated = options.get("accumulate_grad_batches", 1)
    options = options | {end: EPOCHS if end == "max_epochs" else len(expected) // accumulated}
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saving)
    torch.manual_seed(0)
    unbroken, _ = fit(pl, dataset, saver, **options)
    checkpoints = {int(path.stem.removeprefix("step=")) * accumulated: path for path in tmp_path.iterdir()}
    assert unbroken.trained == expected and len(checkpoints) >= EPOCHS
    for done, path in checkpoints.items():
        model, _ = fit(pl, dataset, OURS[pl].ExactResume(), checkpoint=path, **options)
        assert model.trained == expected[done:], path.name
        assert torch.equal(model.layer.weight, unbroken.layer.weight)
        later = {epoch for epoch, *_ in model.trained} if options.get("validate") else set()
        assert later <= {epoch for epoch, _ in model.validated}


def test_a_run_stopped_after_every_step_is_the_unbroken_run(pl, dataset, tmp_path):
    trained, checkpoint = [], None
    for steps in range(1, 2 * BATCHES + 2):
        model, trainer = fit(pl, dataset, OURS[pl].ExactResume(), checkpoint=checkpoint, max_steps=steps)
        trainer.save_checkpoint(checkpoint := tmp_path / "last.ckpt")
        trained += model.trained
    model, _ = fit(pl, dataset, OURS[pl].ExactResume(), checkpoint=checkpoint, max_epochs=EPOCHS)
    assert trained + model.trained == plain_loop(dataset)


@pytest.mark.parametrize("options", [{"max_batch_seconds": 0.6}, {"batch_size": 3, "steps_per_epoch": 4}], ids=str)
@pytest.mark.parametrize("mixed", [False, True])
def test_buckets_fixed_epochs_and_mixes_resume_too(tmp_path, options, mixed):
    pl = lightning.pytorch
    clips = [write_noise(tmp_path / f"{row}.wav", 0.1 + row % 4 / 20) for row in range(ROWS)]
    rows = [{"id": row, "audio_filepath": clip.name} for row, clip in enumerate(clips)]
    halves = [convert(write_lines(tmp_path / f"{at}.json", rows[at::2]), tmp_path / str(at)) for at in (0, 1)]
    config = {"train_ds": {"manifest_filepath": petaudio.mix(halves, [1, 3]) if mixed else halves[0], **options}}

    def run(*callbacks, checkpoint=None):
        model, module = learner_class(pl)(), OURS[pl].DataModule(config, keep=["id"])
        make_trainer(pl, *callbacks, max_epochs=EPOCHS).fit(model, datamodule=module, ckpt_path=checkpoint)
        return [rows for *_, rows in model.trained]

    loader = petaudio.make_dataloaders(config, keep=["id"]).train
    expected = [rows for _ in range(EPOCHS) for rows in ids(loader)]
    assert run(pl.callbacks.ModelCheckpoint(tmp_path / "c", "{step}", every_n_train_steps=1, save_top_k=-1)) == expected
    for step in range(1, len(expected)):
        assert run(checkpoint=tmp_path / f"c/step={step}.ckpt") == expected[step:]


def test_the_callback_leaves_another_loader_to_lightning(pl, tmp_path):
    def run(*callbacks, checkpoint=None, max_epochs):
        model, trainer = learner_class(pl)(), make_trainer(pl, *callbacks, max_epochs=max_epochs)
        trainer.fit(model, Loader(), ckpt_path=checkpoint)
        return model.trained

    class Loader:
        def __iter__(self):
            return iter([{"id": torch.tensor([number])} for number in range(3)])

        def __len__(self):
            return 3

        def state_dict(self):
            return {"epoch": 7, "version": 1}

        def load_state_dict(self, state):
            assert state == self.state_dict()

    run(pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1), max_epochs=1)
    options = {"checkpoint": tmp_path / "step=2.ckpt", "max_epochs": 2}
    assert run(OURS[pl].ExactResume(), **options) == run(**options) != []


def test_a_datamodule_serves_each_stage_and_resumes(pl, dataset, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "recipe: []\ntrain_ds:\n  manifest_filepath: ???\n  batch_size: 4\n"
        "validation_ds: {manifest_filepath: null}\ntest_ds: {manifest_filepath: '${train_ds.manifest_filepath}'}\n"
    )
    module = OURS[pl].DataModule(config, [f"train_ds.manifest_filepath={dataset.url}"])
    first, trainer = learner_class(pl)(), make_trainer(pl, max_steps=6)
    trainer.fit(first, datamodule=pickle.loads(pickle.dumps(module)))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    second, trainer = learner_class(pl)(), make_trainer(pl, max_epochs=EPOCHS)
    trainer.fit(second, datamodule=module, ckpt_path=tmp_path / "last.ckpt")
    trainer.test(second, datamodule=module, ckpt_path=tmp_path / "last.ckpt", verbose=False)
    assert first.trained + second.trained == plain_loop(dataset)
    assert second.tested == list(range(ROWS)) and not second.validated
    assert sum(isinstance(each, OURS[pl].ExactResume) for each in trainer.callbacks) == 1


def test_a_trainer_on_one_device_gets_all_rows_or_a_refusal_whatever_the_launcher_says(pl, dataset, monkeypatch):
    monkeypatch.setenv("PMI_RANK", "1"), monkeypatch.setenv("PMI_SIZE", "2")

    def trained(**options):
        model = learner_class(pl)()
        module = OURS[pl].DataModule({"recipe": [], "train_ds": {"manifest_filepath": dataset}}, **options)
        make_trainer(pl, max_epochs=1).fit(model, datamodule=module)
        return sorted(row for *_, rows in model.trained for row in rows)

    assert trained() == list(range(ROWS))
    assert sorted(trained(cur_shard=0, shard_count=2) + trained(cur_shard=1, shard_count=2)) == list(range(ROWS))
    for stage in ("fit", "validate", "test"):
        run = getattr(make_trainer(pl, OURS[pl].ExactResume(), max_epochs=1), stage)
        with pytest.raises(petaudio.PetaudioError, match="rank 1 of 2, and SingleDeviceStrategy wants those of rank 0"):
            run(learner_class(pl)(), shuffled(dataset) if stage == "fit" else [shuffled(dataset)])


def test_lightning_adds_the_callback_by_itself_and_only_one_acts(pl, dataset, tmp_path, monkeypatch):
    (setup := configparser.ConfigParser()).read(REPOSITORY / "setup.cfg")
    (info := tmp_path / "petaudio-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: petaudio\n")
    groups = setup["options.entry_points"].items()
    (info / "entry_points.txt").write_text("".join(f"[{group}]{entries}\n" for group, entries in groups))
    monkeypatch.syspath_prepend(tmp_path)
    first, trainer = fit(pl, dataset, max_steps=2)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    for callbacks in ([], [OURS[pl].ExactResume()]):
        second, trainer = fit(pl, dataset, *callbacks, checkpoint=tmp_path / "last.ckpt", max_epochs=EPOCHS)
        assert first.trained + second.trained == plain_loop(dataset)
        assert sum(isinstance(each, OURS[pl].ExactResume) for each in trainer.callbacks) == 1


@pytest.mark.parametrize("failing", [0, 2, BATCHES - 1, BATCHES])
def test_the_batch_of_a_step_that_failed_comes_again(dataset, tmp_path, failing):
    pl = lightning.pytorch

    class Failing(pl.Callback):
        def on_before_backward(self, trainer, *_):
            if trainer.global_step == failing:
                raise MemoryError

        def on_exception(self, trainer, *_):
            trainer.save_checkpoint(tmp_path / "failed.ckpt")

    with pytest.raises(MemoryError):
        fit(pl, dataset, Failing(), OURS[pl].ExactResume(), max_epochs=EPOCHS)
    model, _ = fit(pl, dataset, OURS[pl].ExactResume(), checkpoint=tmp_path / "failed.ckpt", max_epochs=EPOCHS)
    assert model.trained == plain_loop(dataset)[failing:]


@pytest.mark.parametrize("batches", [1, 2])
def test_overfit_batches_gives_the_same_batches_in_every_epoch(dataset, batches):
    pl = lightning.pytorch
    section = {"manifest_filepath": dataset, "batch_size": 4, "shuffle": True}
    module = OURS[pl].DataModule({"recipe": [], "train_ds": section, "validation_ds": section})
    model = learner_class(pl)()
    make_trainer(pl, max_epochs=EPOCHS, overfit_batches=batches).fit(model, datamodule=module)
    bare, _ = fit(pl, dataset, OURS[pl].ExactResume(), max_epochs=EPOCHS, overfit_batches=batches)
    for seen in (model.trained, model.validated, bare.trained):
        assert [rows for *_, rows in seen] == ids(shuffled(dataset))[:batches] * EPOCHS


@pytest.mark.parametrize("dropped", [(4, 5), (12, 13), (0, 1, 10, 11, 12, 13)], ids=str)
def test_an_epoch_that_a_filter_ends_early_is_validated_scheduled_and_resumed(dataset, tmp_path, dropped):
    pl = lightning.pytorch
    spec = petaudio.make_transform_spec([petaudio.steps.Filter(lambda row: row["id"] not in dropped)])

    class Scheduled(learner_class(pl)):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

    def run(*callbacks, checkpoint=None):
        model, trainer = Scheduled(), make_trainer(pl, OURS[pl].ExactResume(), *callbacks, max_epochs=2)
        loader = petaudio.make_torch_dataloader(dataset, spec, batch_size=2)
        trainer.fit(model, loader, petaudio.make_torch_dataloader(dataset), ckpt_path=checkpoint)
        # Restored at an epoch's last batch, Lightning 2.4 steps the scheduler twice with any loader.
        assert checkpoint or model.lr_schedulers().last_epoch == 2
        return [(epoch, rows) for epoch, _, rows in model.trained], [epoch for epoch, _ in model.validated]

    expected = [(epoch, [row, row + 1]) for epoch in (0, 1) for row in range(0, ROWS, 2) if row not in dropped]
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    assert run(saver) == (expected, [0, 1])
    for step in (1, len(expected) // 2 - 1, len(expected) // 2):
        assert run(checkpoint=tmp_path / f"step={step}.ckpt")[0] == expected[step:]


def test_the_longest_of_several_training_loaders_goes_on_at_its_next_batch(dataset, tmp_path):
    pl = lightning.pytorch

    class Paired(learner_class(pl)):
        def training_step(self, batch, number):
            return super().training_step(batch["long"], number)

    trained, checkpoint = [], None
    for steps in (1, 3, BATCHES, BATCHES + 3, EPOCHS * BATCHES):
        model, trainer = Paired(), make_trainer(pl, OURS[pl].ExactResume(), max_steps=steps)
        loaders = {"short": petaudio.make_torch_dataloader(dataset, batch_size=7), "long": shuffled(dataset)}
        trainer.fit(model, loaders, ckpt_path=checkpoint)
        trainer.save_checkpoint(checkpoint := tmp_path / "last.ckpt")
        trained += model.trained
    assert trained == plain_loop(dataset)
