"""Real NeMo models on our loaders, with NeMo's own loaders as the reference."""

import json
import re

import lightning.pytorch as pl
import pytest
import sentencepiece
import torch
from nemo.collections.asr import models
from nemo.utils.exp_manager import configure_no_restart_validation_training_loop
from omegaconf import OmegaConf

import petaudio
from petaudio.integrations.nemo import attach
from tests.support import REPOSITORY, write_lines

LABELS = list(" abcdefghijklmnopqrstuvwxyz'-")
MODULES = "nemo.collections.asr.modules"


class Record(pl.Callback):
    def __init__(self):
        self.batches, self.losses = [], []

    def on_train_batch_start(self, trainer, model, batch, number):
        self.batches.append([value.clone() for value in batch])  # NeMo dithers in place.

    def on_train_batch_end(self, trainer, model, outputs, batch, number):
        self.losses.append(outputs["loss"].item())


@pytest.fixture
def manifest(data, tmp_path):
    """AN4, with a few texts that each of NeMo's parsers treats differently."""
    folder = data / "nemo/an4"
    rows = [json.loads(line) for line in (folder / "an4_train.json").read_text().splitlines()]
    rows = [row | {"audio_filepath": str(folder / row["audio_filepath"])} for row in rows]
    for row, text in zip(rows, ["Stop!", " yes & go", ""], strict=False):
        row["text"] = text
    return str(write_lines(tmp_path / "an4.json", rows))


def ctc_config(manifest, **keys):
    block = {"repeat": 1, "kernel": [11], "dilation": [1], "dropout": 0.0, "residual": False, "separable": True}
    section = {"manifest_filepath": manifest, "sample_rate": 16000, "batch_size": 8, "shuffle": False, **keys}
    return OmegaConf.create(
        {
            "sample_rate": 16000,
            "labels": LABELS,
            "train_ds": section | {"shuffle": True, "max_duration": 16.7},
            "validation_ds": section,
            "test_ds": section,
            "preprocessor": {"_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor", "features": 64},
            "encoder": {
                "_target_": f"{MODULES}.ConvASREncoder",
                "feat_in": 64,
                "activation": "relu",
                "jasper": [block | {"filters": 64, "stride": [stride]} for stride in (2, 1)],
            },
            "decoder": {
                "_target_": f"{MODULES}.ConvASRDecoder",
                "feat_in": 64,
                "num_classes": len(LABELS),
                "vocabulary": LABELS,
            },
            "optim": {"name": "adamw", "lr": 0.01, "sched": {"name": "CosineAnnealing", "warmup_steps": 2}},
        }
    )


def trainer_with(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(each, pl.callbacks.ModelCheckpoint) for each in callbacks)
    return pl.Trainer(accelerator="cpu", callbacks=list(callbacks), enable_checkpointing=saves, **quiet, **options)


def assert_same_batches(ours, theirs):
    for our_batch, their_batch in zip(ours, theirs, strict=True):
        for our_value, their_value in zip(our_batch, their_batch, strict=True):
            torch.testing.assert_close(our_value, their_value, rtol=0, atol=0)


def test_a_ctc_model_trains_on_letters_rewritten_as_in_the_docs(manifest):
    pl.seed_everything(0)
    trainer = trainer_with(record := Record(), max_epochs=10)
    model = models.EncDecCTCModel(ctc_config(manifest), trainer)
    (example,) = re.findall(r"```py\n(.*?)```", (REPOSITORY / "docs/nemo.md").read_text(), re.DOTALL)
    exec(example, {"model": model, "trainer": trainer})
    first, last = sum(record.losses[:4]) / 4, sum(record.losses[-4:]) / 4
    print(f"\n{trainer.global_step} NeMo steps; mean CTC loss {first:.1f} in the first epoch, {last:.1f} in the last")
    assert trainer.global_step == 40 == model._scheduler["scheduler"].max_steps and last < first / 2
    assert {LABELS[token] for batch in record.batches for token in batch[2].flatten()} == {" ", "-"}
    assert [loader.stats.rows for loader in (model._train_dl, model._test_dl)] == [300, 30]
    assert model._validation_dl.stats.rows >= 300 and trainer.callback_metrics["test_loss"].isfinite()


@pytest.mark.parametrize("keys", [{}, {"normalize_transcripts": True}, {"unk_index": 28}])
def test_batches_equal_nemos_own(manifest, keys):
    model = models.EncDecCTCModel(ctc_config(manifest, **keys))
    theirs = list(model.val_dataloader())
    attach(model)
    assert model.val_dataloader().stats.rows == 0
    assert_same_batches(model.val_dataloader(), theirs)


def test_a_subword_model_keeps_its_tokenizer_and_its_marks(manifest, tmp_path):
    with open(manifest) as lines:
        texts = [json.loads(line)["text"] for line in lines]
    prefix = str(tmp_path / "tokenizer")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=prefix, vocab_size=40, model_type="bpe", pad_id=3, minloglevel=2
    )
    (tmp_path / "vocab.txt").touch()
    config = ctc_config(manifest)
    config.tokenizer, config.decoder.num_classes = {"dir": str(tmp_path), "type": "bpe"}, -1
    model = models.EncDecCTCModelBPE(config)
    theirs = list(model.val_dataloader())
    attach(model)
    assert theirs[0][2][0, 0] == model.tokenizer.bos_id
    assert_same_batches(model.val_dataloader(), theirs)


def test_a_model_without_loaders_takes_a_config_with_several_validation_sets(manifest, data):
    config = ctc_config(manifest)
    for name in ("train_ds", "validation_ds", "test_ds"):
        del config[name]
    trainer = trainer_with(max_epochs=1)
    model = models.EncDecCTCModel(config, trainer)
    with pytest.raises(petaudio.PetaudioError, match="train_ds"):
        attach(model)
    both = [manifest, str(data / "nemo/tarred_an4/tarred_audio_manifest.json")]
    attach(model, {"train_ds": {"manifest_filepath": manifest}, "validation_ds": {"manifest_filepath": both}})
    trainer.fit(model)
    assert {"val_loss", "an4_val_wer", "tarred_audio_val_wer"} <= trainer.callback_metrics.keys()


def test_marblenet_trains_from_its_own_config(data, tmp_path):
    clips = sorted((data / "fsdd").glob("[01]_theo_*.wav"))
    labels = {"0": "background", "1": "speech"}
    rows = [{"audio_filepath": str(clip), "duration": 0.2, "label": labels[clip.name[0]]} for clip in clips]
    config = OmegaConf.load(data / "nemo/conf/marblenet_3x2x64.yaml").model
    for section in (config.train_ds, config.validation_ds):
        section.manifest_filepath, section.num_workers = str(write_lines(tmp_path / "vad.json", rows)), 0
    trainer = trainer_with(max_epochs=2)
    model = models.EncDecClassificationModel(config, trainer)
    ((_, _, *theirs),) = model.val_dataloader()
    with pytest.warns(petaudio.PetaudioWarning, match="train_ds.shuffle_n"):
        attach(model)
    assert_same_batches([batch[2:] for batch in model.val_dataloader()], [theirs])
    trainer.fit(model)
    assert model._train_dl.stats.rows == 2 * len(rows) and trainer.callback_metrics["val_loss"].isfinite()


def test_a_restored_run_goes_on_with_the_next_batch(manifest, tmp_path):
    def run(*callbacks, checkpoint=None):
        trainer = trainer_with(record := Record(), *callbacks, max_epochs=2, num_sanity_val_steps=0)
        configure_no_restart_validation_training_loop(trainer)  # As NeMo's exp_manager does.
        model = models.EncDecCTCModel(ctc_config(manifest), trainer)
        attach(model)
        trainer.fit(model, ckpt_path=checkpoint)
        return record.batches

    unbroken = run(pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1))
    for step in (2, 4, 5):
        assert_same_batches(run(checkpoint=tmp_path / f"step={step}.ckpt"), unbroken[step:])


def test_another_kind_of_model_is_refused():
    with pytest.raises(petaudio.PetaudioError, match="make_dataloaders"):
        attach(pl.LightningModule())
