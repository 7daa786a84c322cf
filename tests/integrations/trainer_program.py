"""What each rank of `test_transformers` runs: train, resume from each checkpoint, and evaluate."""

import json
import sys
from pathlib import Path

import torch
import transformers

import petaudio
from petaudio.integrations.transformers import Seq2SeqTrainer, Trainer
from petaudio.steps import Filter, Map


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []

    def forward(self, id, labels):
        self.seen.append(id.tolist())
        return {"loss": (id + 0 * self.weight).mean(), "logits": id.float()}


def run(url, folder, resume=None):
    made = []
    spec = petaudio.make_transform_spec([Map(lambda row: made.append(int(row["id"])) or {"labels": row["id"]})])
    loader = petaudio.make_torch_dataloader(url, spec, batch_size=4, shuffle=True)
    options = {"num_train_epochs": 2, "gradient_accumulation_steps": 2, "save_steps": 1, "logging_strategy": "no"}
    arguments = transformers.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, report_to=[], **options)
    made.clear()
    Trainer(model := Model(), arguments, train_dataset=loader).train(resume_from_checkpoint=resume)
    return {"seen": model.seen, "made": len(made)}


def evaluate(url, folder, batch_size):
    spec = petaudio.make_transform_spec([Map(lambda row: {"labels": row["id"], "unused": 1})])
    loader = petaudio.make_torch_dataloader(url, spec, batch_size=batch_size)
    arguments = transformers.Seq2SeqTrainingArguments(folder, use_cpu=True, disable_tqdm=True, report_to=[])
    trainer = Seq2SeqTrainer(Model(), arguments, eval_dataset={"dev": loader})
    predicted = trainer.predict(loader)
    return [predicted.predictions.tolist(), predicted.label_ids.tolist(), trainer.evaluate()["eval_dev_loss"]]


def predicted_rows(url, folder):
    """The filter empties most batches, which are filled with repeats to keep the ranks in step."""
    steps = [Map(lambda row: {"labels": row["id"]}), Filter(lambda row: row["id"] % 9 == 0)]
    arguments = transformers.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, report_to=[])
    loader = petaudio.make_torch_dataloader(url, petaudio.make_transform_spec(steps), batch_size=2)
    return sorted(Trainer(Model(), arguments).predict(loader).predictions.tolist())


def as_one_replica(url, folder, size):
    """The Trainer reports two tensor-parallel or context-parallel ranks. The model itself stays whole."""
    spec = petaudio.make_transform_spec([Map(lambda row: {"labels": row["id"]})])
    loader = petaudio.make_torch_dataloader(url, spec, batch_size=4, shuffle=True)
    options = {"num_train_epochs": 1, "save_strategy": "no", "logging_strategy": "no"}
    arguments = transformers.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, report_to=[], **options)
    trainer = Trainer(model := Model(), arguments, train_dataset=loader)
    setattr(trainer, f"get_{size}", lambda: 2)
    trainer.train()
    return list(model.seen), sorted(trainer.predict(loader).predictions.tolist())


def main(kind, url, folder):
    result = {"whole": run(url, f"{folder}/whole")}
    result["resumed"] = [run(url, f"{folder}/{step}", f"{folder}/whole/checkpoint-{step}") for step in range(1, 6)]
    result["evaluated"] = [evaluate(url, folder, size) for size in (1, 4)]
    result["filtered"] = predicted_rows(url, folder)
    result["as one replica"] = [as_one_replica(url, folder, size) for size in ("tp_size", "cp_size")]
    Path(folder, f"{kind}-{torch.distributed.get_rank()}.json").write_text(json.dumps(result))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
