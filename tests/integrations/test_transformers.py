import pytest

import petaudio
from tests.integrations.test_ranks import launch, rows_in
from tests.support import numbered

ROWS = list(range(37))


@pytest.mark.ranks
def test_the_trainer_trains_resumes_and_evaluates_each_row_once_on_two_ranks(tmp_path):
    url = numbered(tmp_path / "rows", len(ROWS)).url
    ranks = launch("trainer", 2, url, tmp_path, program="trainer_program")
    for epoch in (slice(5), slice(5, None)):
        assert rows_in([rank["whole"]["seen"][epoch] for rank in ranks]) == ROWS
    for rank in ranks:
        for resumed, done in zip(rank["resumed"], (2, 4, 5, 7, 9), strict=True):
            assert resumed["seen"] == rank["whole"]["seen"][done:]
            assert resumed["made"] == sum(map(len, resumed["seen"]))
        for predictions, labels, loss in rank["evaluated"]:
            assert predictions == labels and sorted(labels) == ROWS and loss == pytest.approx(18)


def test_training_whisper_without_labels_asks_for_a_tokenizer(note_dataset, tmp_path):
    from transformers import Seq2SeqTrainingArguments, WhisperConfig, WhisperForConditionalGeneration

    from petaudio.integrations.transformers import Seq2SeqTrainer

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
