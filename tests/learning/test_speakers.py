"""A model learns who speaks when from random crops of long recordings, so the labels follow the audio."""

import numpy as np
import pandas as pd
import soundfile
import torch
from torch import nn

import petaudio
from petaudio import steps

SPEAKERS = ["george", "jackson", "lucas", "nicolas", "theo", "yweweler"]
RATE = 8000
MINUTES = 5
STEPS = 400


def write_meetings(clips, folder, count):
    """Recordings of spoken digits with pauses between them, and each one's turns."""
    random = np.random.default_rng(0)
    folder.mkdir()
    rows = []
    for number in range(count):
        samples = random.normal(0, 1e-3, MINUTES * 60 * RATE)
        turns = []
        start = 0
        while start < len(samples) - 3 * RATE:
            clip = clips[random.integers(len(clips))]
            speech = soundfile.read(clip)[0]
            samples[start : start + len(speech)] += 0.3 * speech / abs(speech).max()
            turns.append(
                {"start": start / RATE, "end": (start + len(speech)) / RATE, "speaker": clip.name.split("_")[1]}
            )
            start += len(speech) + int(random.uniform(0.05, 0.6) * RATE)
        soundfile.write(folder / f"{number}.flac", samples, RATE)
        rows.append({"path": str(folder / f"{number}.flac"), "turns": turns})
    return petaudio.convert(pd.DataFrame(rows), folder / "out", engine="local", progress=False)


def spec(training):
    chain = [
        steps.LoadAudio(),
        steps.RandomCrop(4 * RATE),
        steps.RandomSpeed(min_stretch=0.97, max_stretch=1.03),
        steps.RandomShift(min_seconds=-0.3, max_seconds=0.3),
        steps.LogMel(n_fft=256, hop_length=160, n_mels=40, floor=1e-6),
        steps.FrameTargets("turns", labels=SPEAKERS, key="speaker"),
        steps.Pad("mel"),
    ]
    return petaudio.make_transform_spec(chain, training=training, timed=["turns"], keep=[], removed_fields=["audio"])


def network():
    layers = []
    for before, dilation in ((40, 1), (64, 2), (64, 2)):
        layers += [nn.Conv1d(before, 64, 5, padding="same", dilation=dilation), nn.BatchNorm1d(64), nn.ReLU()]
    return nn.Sequential(nn.BatchNorm1d(40), *layers, nn.Conv1d(64, len(SPEAKERS), 1))


def test_who_speaks_when_is_learnt(data, tmp_path):
    clips = sorted((data / "fsdd").glob("*.wav"))
    held_out = [clip for clip in clips if int(clip.stem.split("_")[2]) < 5]
    train = write_meetings([clip for clip in clips if clip not in held_out], tmp_path / "train", 8)
    test = write_meetings(held_out, tmp_path / "test", 1)

    torch.manual_seed(0)
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=STEPS)
    for batch in petaudio.make_torch_dataloader(train, spec(True), batch_size=8, shuffle=True, num_epochs=STEPS):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(batch["mel"]), batch["targets"]).backward()
        optimizer.step()
        schedule.step()

    model.eval()
    (whole,) = petaudio.make_torch_dataloader(test, spec(False))
    found = model(whole["mel"]) > 0
    true = whole["targets"].bool()
    f1 = float(2 * (found & true).sum() / (found.sum() + true.sum()))
    print(f"\nF1 of {f1:.3f} over the {true.shape[-1]:,} frames of a held-out recording, after {STEPS} steps")
    assert true.shape[-1] == 1 + MINUTES * 60 * 50 and f1 > 0.9
