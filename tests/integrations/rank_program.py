"""One rank of a training run: `rank_program.py KIND DATASET FOLDER`. It writes what it saw to FOLDER/KIND-RANK.json."""

import json
import os
import re
import sys
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import petaudio
from tests.support import REPOSITORY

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
    return seen | {"restored": train(model, prepared, accelerator.backward), "rates": rates_in_the_manual(url, folder)}


def rates_in_the_manual(url, folder):
    """Run the manual's loop for Accelerate, and give each step's learning rate and the one after the last."""
    page = (REPOSITORY / "docs/use-a-trainer.md").read_text()
    code = re.search(r"## Accelerate.*?```python\n(.*?)```", page, re.DOTALL)[1]
    transform = {"label_column": "odd", "seconds": 0.1, "features": "log_mel"}
    config = {"recipe": "classification", "transform": transform, "train_ds": {"manifest_filepath": url, **OPTIONS}}
    names, rates = {"config": config, "petaudio": petaudio, "torch": torch}, []
    os.chdir(folder)
    with register_optimizer_step_pre_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])):
        exec(code, names)
    return [*rates, *names["scheduler"].get_last_lr()]


def with_lightning(url, folder):
    """Two ranks save a checkpoint at each step, and three go on from each of the first epoch's."""
    import lightning.pytorch as pl

    from petaudio.integrations.lightning import DataModule
    from tests.integrations.learner import learner_class, make_trainer

    def fit(*callbacks, checkpoint=None):
        section = {"manifest_filepath": url, **OPTIONS}
        held_out = section | {"shuffle": False, "even_batches": True}
        module = DataModule({"train_ds": section, "validation_ds": held_out}, keep=["id"])
        model = learner_class(pl)()
        trainer = make_trainer(pl, *callbacks, strategy="ddp", devices=ranks, max_epochs=2)
        trainer.fit(model, datamodule=module, ckpt_path=checkpoint)
        return {"trained": model.trained, "validated": model.validated}

    if (ranks := int(os.environ["WORLD_SIZE"])) == 2:
        seen = fit(pl.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1))
        return seen | {"tensor parallel": with_tensor_parallel_ranks(url, folder / "parts")}
    return {step: fit(checkpoint=folder / f"step={step}.ckpt") for step in range(1, 7)}


def with_tensor_parallel_ranks(url, folder):
    """Both ranks hold parts of one model. They stop after five steps, and go on from a checkpoint of each kind."""
    import lightning.pytorch as pl
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    from petaudio.integrations.lightning import DataModule
    from tests.integrations.learner import learner_class, make_trainer

    class Parted(learner_class(pl)):
        def configure_model(self):
            self.layer = parallelize_module(
                torch.nn.Linear(1, 2), self.device_mesh["tensor_parallel"], ColwiseParallel()
            )

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, 0.5)  # The strategy cannot restore one that has no state.

    def fit(sharded, checkpoint=None, **options):
        strategy = pl.strategies.ModelParallelStrategy(1, 2, save_distributed_checkpoint=sharded)
        module = DataModule({"train_ds": {"manifest_filepath": url, **OPTIONS}}, keep=["id"])
        model, trainer = Parted(), make_trainer(pl, strategy=strategy, devices=2, max_epochs=1, **options)
        trainer.fit(model, datamodule=module, ckpt_path=checkpoint)
        trainer.save_checkpoint(folder / f"{sharded}-{trainer.global_step}.ckpt")
        return [rows for *_, rows in model.trained]

    return [fit(sharded, max_steps=5) + fit(sharded, folder / f"{sharded}-5.ckpt") for sharded in (False, True)]


if __name__ == "__main__":
    kind, url, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    seen = {"torchrun": with_torchrun, "accelerate": with_accelerate, "lightning": with_lightning}[kind](url, folder)
    (folder / f"{kind}-{os.environ['RANK']}.json").write_text(json.dumps(seen))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
