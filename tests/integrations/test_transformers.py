import pytest
import transformers

import petaudio
from petaudio.integrations.transformers import Seq2SeqTrainer, Trainer
from petaudio.steps import Filter, Map
from tests.forks import ON_ONE_WORKER
from tests.integrations.test_ranks import launch, rows_in
from tests.integrations.trainer_program import Model
from tests.support import numbered

ROWS = list(range(37))


@ON_ONE_WORKER
@pytest.mark.ranks
def test_the_trainer_trains_resumes_and_evaluates_each_row_once_on_two_ranks(tmp_path):
    url = numbered(tmp_path / "rows", len(ROWS)).url
    ranks = launch("trainer", 2, url, tmp_path, program="trainer_program.py")
    for epoch in (slice(5), slice(5, None)):
        assert rows_in([rank["whole"]["seen"][epoch] for rank in ranks]) == ROWS
    for rank in ranks:
        for resumed, done in zip(rank["resumed"], (2, 4, 5, 7, 9), strict=True):
            assert resumed["seen"] == rank["whole"]["seen"][done:]
            assert resumed["made"] == sum(map(len, resumed["seen"]))
        for predictions, labels, loss in rank["evaluated"]:
            assert predictions == labels and sorted(labels) == ROWS and loss == pytest.approx(18)
        assert rank["filtered"] == ROWS[::9]
        for seen, predicted in rank["as one replica"]:
            assert seen == ranks[0]["as one replica"][0][0] and rows_in([seen]) == predicted == ROWS


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered"), 12)


def make_trainer(dataset, folder, *callbacks, dropped=None, batch_size=2, **options):
    steps, batching = [Map(lambda row: {"labels": row["id"]})], {"batch_size": batch_size, "shuffle": True}
    if dropped:
        steps.append(Filter(lambda row: row["id"] not in dropped))
    loader = petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec(steps), **batching)
    quiet = {"use_cpu": True, "disable_tqdm": True, "report_to": [], "logging_strategy": "no", "num_train_epochs": 3}
    arguments = transformers.TrainingArguments(str(folder), **quiet | options)
    return Trainer(Model(), arguments, train_dataset=loader, eval_dataset=loader, callbacks=list(callbacks))


def trained(trainer, checkpoint=None):
    trainer.train(checkpoint and str(checkpoint))
    return trainer.model.seen


def test_ignore_data_skip_starts_the_checkpoints_epoch_afresh(dataset, tmp_path):
    whole = trained(make_trainer(dataset, tmp_path, save_steps=4))
    for step, first in ((8, 6), (12, 12)):
        resumed = make_trainer(dataset, tmp_path / "resumed", ignore_data_skip=True, save_strategy="no")
        assert trained(resumed, tmp_path / f"checkpoint-{step}") == whole[first:][: len(whole) - step]
    single = make_trainer(dataset, tmp_path / "resumed", ignore_data_skip=True, save_strategy="no", batch_size=1)
    assert trained(single, tmp_path / "checkpoint-12")[:12] == [[row] for rows in whole[12:] for row in rows]


@pytest.mark.parametrize(("step", "accumulated"), [(2, 1), (6, 1), (2, 2)])
@pytest.mark.parametrize("hook", ["on_step_begin", "on_pre_optimizer_step", "on_step_end"])
def test_the_checkpoint_saved_on_sigterm_goes_on_after_its_last_whole_step(dataset, tmp_path, hook, step, accumulated):
    def request(args, state, control, **_):
        if state.global_step == step:
            stopped.callback_handler.callbacks[-1].jit_manager._enable_checkpoint()  # As the signal's timer does.

    options = {"save_strategy": "no", "gradient_accumulation_steps": accumulated}
    signalling = transformers.TrainerCallback()
    setattr(signalling, hook, request)
    stopped = make_trainer(dataset, tmp_path, signalling, enable_jit_checkpoint=True, **options)
    stopped.callback_handler.callbacks.sort(key=lambda callback: hasattr(callback, "jit_manager"))
    trained(stopped)
    whole = trained(make_trainer(dataset, tmp_path, **options))
    resumed = trained(make_trainer(dataset, tmp_path, **options), tmp_path / f"checkpoint-{step}")
    assert resumed == whole[step * accumulated :]


@pytest.mark.parametrize("accumulated", [1, 2])
def test_epochs_that_a_filter_shortens_are_resumed_and_evaluated(dataset, tmp_path, accumulated):
    options = {"dropped": range(4, 12), "batch_size": 1, "gradient_accumulation_steps": accumulated}
    whole = trained(trainer := make_trainer(dataset, tmp_path, save_steps=1, **options))
    assert sorted(whole) == sorted([[0], [1], [2], [3]] * 3)
    for step in (1, 4 // accumulated, 8 // accumulated + 1):
        resumed = make_trainer(dataset, tmp_path, save_strategy="no", **options)
        assert trained(resumed, tmp_path / f"checkpoint-{step}") == whole[step * accumulated :]
    assert sorted(trainer.predict(trainer.eval_dataset).predictions) == [0, 1, 2, 3]


def test_sequence_parallelism_is_refused(dataset, tmp_path):
    trainer = make_trainer(dataset, tmp_path)
    trainer.get_sp_size = lambda: 2
    with pytest.raises(petaudio.PetaudioError, match="use context parallelism"):
        trainer.train()


def test_training_whisper_without_labels_asks_for_a_tokenizer(note_dataset, tmp_path):
    from transformers import Seq2SeqTrainingArguments, WhisperConfig, WhisperForConditionalGeneration

    sizes = {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = WhisperForConditionalGeneration(WhisperConfig(**sizes))
    arguments = Seq2SeqTrainingArguments(str(tmp_path), max_steps=1, save_strategy="no")

    def train(**options):
        spec = petaudio.make_transform_spec("whisper", **options)
        loader = petaudio.make_torch_dataloader(note_dataset, spec, batch_size=1)
        return Seq2SeqTrainer(model, arguments, train_dataset=loader).train()

    with pytest.raises(petaudio.PetaudioError, match=r"no labels.*tokenizer"):
        train()
    assert train(tokenizer=str.encode, text_column="note_str").global_step == 1
