"""One rank of a training run: `rank_program.py KIND DATASET FOLDER`. It writes what it saw to FOLDER/KIND-RANK.json."""

import json
import os
import sys
from pathlib import Path

import torch

import petaudio

OPTIONS = {"batch_size": 4, "shuffle": True, "on_error": "skip", "workers_count": 1}


def make_loader(url, **options):
    return petaudio.make_torch_dataloader(url, petaudio.make_transform_spec("asr", keep=["id"]), **OPTIONS | options)


def train(model, loader, backward):
    """Every backward pass waits for all ranks, so a rank with another count of batches would hang."""
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), []
    for batch in loader:
        optimizer.zero_grad()
        backward(model(batch["audio"][:, :8]).square().mean())
        optimizer.step()
        seen.append(batch["id"].tolist())
    return seen


def with_torchrun(url, folder):
    loaders = {"fours": make_loader(url), "ones": make_loader(url, batch_size=1)}
    loaders["bucketed"] = make_loader(url, batch_size=None, max_batch_seconds=0.5)
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    return {name: train(model, loader, torch.Tensor.backward) for name, loader in loaders.items()}


def with_accelerate(url, folder):
    from accelerate import Accelerator

    alone, accelerator = make_loader(url), Accelerator(cpu=True)
    model, prepared = accelerator.prepare(torch.nn.Linear(8, 1), make_loader(url))
    seen = {
        "alone": train(model, alone, accelerator.backward),
        "prepared": train(model, prepared, accelerator.backward),
    }
    accelerator.register_for_checkpointing(prepared)
    batches = iter(prepared)
    seen["before"] = [next(batches)["id"].tolist() for _ in range(2)]
    accelerator.save_state(folder / "accelerate")
    accelerator.wait_for_everyone()
    seen["unbroken"] = [batch["id"].tolist() for batch in batches]
    accelerator.load_state(folder / "accelerate")
    return seen | {"restored": train(model, prepared, accelerator.backward)}


def with_lightning(url, folder):
    """Two ranks save a checkpoint at each step, and three go on from each of the first epoch's."""
    import lightning.pytorch as pl

    from petaudio.integrations.lightning import DataModule
    from tests.integrations.learner import learner_class, make_trainer

    def fit(*callbacks, checkpoint=None):
        section = {"manifest_filepath": url, **OPTIONS}
        module = DataModule({"train_ds": section, "validation_ds": section | {"shuffle": False}}, keep=["id"])
        model = learner_class(pl)()
        trainer = make_trainer(pl, *callbacks, strategy="ddp", devices=ranks, max_epochs=2)
        trainer.fit(model, datamodule=module, ckpt_path=checkpoint)
        return {"trained": model.trained, "validated": model.validated}

    if (ranks := int(os.environ["WORLD_SIZE"])) == 2:
        return fit(pl.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1))
    return {step: fit(checkpoint=folder / f"step={step}.ckpt") for step in range(1, 7)}


if __name__ == "__main__":
    kind, url, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    seen = {"torchrun": with_torchrun, "accelerate": with_accelerate, "lightning": with_lightning}[kind](url, folder)
    (folder / f"{kind}-{os.environ['RANK']}.json").write_text(json.dumps(seen))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
