"""A model learns from the loader's batches, so features, labels and shuffling are right together."""

import pandas as pd
import torch
from torch import nn

import petaudio

EPOCHS = 25


def network():
    layers = []
    for before, after, dilation in ((40, 64, 1), (64, 64, 2), (64, 96, 4)):
        layers += [nn.Conv1d(before, after, 5, padding="same", dilation=dilation), nn.BatchNorm1d(after), nn.ReLU()]
    return nn.Sequential(nn.BatchNorm1d(40), *layers, nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(96, 10))


def test_spoken_digits_are_learnt(data, tmp_path):
    names = sorted(path.name for path in (data / "fsdd").glob("*.wav"))
    table = pd.DataFrame({"path": names, "label": [int(name[0]) for name in names]})
    held_out = table["path"].str.contains(r"_[0-4]\.wav")
    config = {
        "recipe": "classification",
        "transform": {"sample_rate": 8000, "seconds": 1.0, "features": "log_mel", "n_mels": 40, "floor": 1e-6},
        "train_ds": {"augmentor": {"gain": {"prob": 0.5}}},
        "test_ds": {},
    }
    for name, rows in (("train_ds", table[~held_out]), ("test_ds", table[held_out])):  # Both are sorted by digit.
        dataset = petaudio.convert(rows, tmp_path / name, audio_root=data / "fsdd", engine="local", progress=False)
        config[name]["manifest_filepath"] = dataset
    train, _, test = petaudio.make_dataloaders(config, n_fft=256, hop_length=80)

    torch.manual_seed(0)
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=EPOCHS * len(train))
    for _ in range(EPOCHS):
        for batch in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["features"]), batch["label"]).backward()
            optimizer.step()
            schedule.step()

    model.eval()
    right = torch.cat([model(batch["features"]).argmax(1) == batch["label"] for batch in test])
    print(f"\n{right.sum()} of {len(right)} test clips right, after {EPOCHS} epochs of {(~held_out).sum()} clips")
    assert len(right) == 300 and right.float().mean() > 0.9
