import struct
import sys

import numpy as np
import pyarrow as pa
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.steps import SynthesizeNote
from tests.support import assert_as_librosa, convert


def chunk(name, *parts):
    body = b"".join(parts)
    return name + struct.pack("<I", len(body)) + body


def table(name, layout, *records):
    return chunk(name, *(struct.pack(f"<{layout}", *record) for record in records))


@pytest.fixture(scope="module")
def font(tmp_path_factory):
    """Preset 5 loops a sine, of 440 Hz at key 69, and has a release of a quarter of a second."""
    pytest.importorskip("tinysoundfont")
    sine = np.round(20000 * np.sin(2 * np.pi * np.arange(400) / 100)).astype("<i2")
    instrument, release, loop, sample = 41, 38, 54, 53
    tables = [
        table(b"phdr", "20s3H3I", (b"sine", 5, 0, 0, 0, 0, 0), (b"EOP", 0, 0, 1, 0, 0, 0)),
        table(b"pbag", "2H", (0, 0), (1, 0)),
        chunk(b"pmod", bytes(10)),
        table(b"pgen", "Hh", (instrument, 0), (0, 0)),
        table(b"inst", "20sH", (b"sine", 0), (b"EOI", 1)),
        table(b"ibag", "2H", (0, 0), (3, 0)),
        chunk(b"imod", bytes(10)),
        table(b"igen", "Hh", (release, -2400), (loop, 1), (sample, 0), (0, 0)),
        table(b"shdr", "20s5IBb2H", (b"sine", 0, 400, 100, 300, 44000, 69, 0, 0, 1), (b"EOS", *[0] * 9)),
    ]
    path = tmp_path_factory.mktemp("font") / "sine.sf2"
    info = chunk(b"LIST", b"INFO", table(b"ifil", "2H", (2, 1)))
    samples = chunk(b"LIST", b"sdta", chunk(b"smpl", sine.tobytes(), bytes(92)))
    path.write_bytes(chunk(b"RIFF", b"sfbk", info, samples, chunk(b"LIST", b"pdta", *tables)))
    return path


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return convert(
        pa.table({"pitch": [69, 81, 57, 69] * 5, "velocity": [127, 127, 0, 40] * 5}), tmp_path_factory.mktemp("keys")
    )


def played(dataset, **sound):
    spec = make_transform_spec([SynthesizeNote(**sound)])
    (batch,) = make_torch_dataloader(dataset, spec, batch_size=40, workers_count=3)
    return batch["synth_audio"].numpy()


def test_a_soundfont_plays_the_pitch_at_the_velocity_and_lets_go(font, keys):
    notes = played(keys, soundfont=font, preset=5, seconds=1, held_seconds=0.5)
    assert [int(abs(np.fft.rfft(note)).argmax()) for note in notes[:2]] == [440, 880]
    loud, _, silent, soft = abs(notes[:4]).max(axis=1)
    assert 1 >= loud > 2 * soft > 0 == silent
    assert abs(notes[0, 7900:8000]).max() > 0.9 * loud and abs(notes[0, 15000:]).max() < 1e-3


def test_a_note_that_still_sounds_is_not_heard_in_the_next(font, keys):
    notes = played(keys, soundfont=font, preset=5, seconds=0.1).reshape(5, 4, -1)
    assert notes[0, 0, -50:].any() and not notes[0, 2].any() and (notes == notes[0]).all()


def test_the_nsynth_recipe_takes_a_soundfont(font, note_dataset):
    sound = {"soundfont": font, "preset": 5, "seconds": 0.5}
    batch = next(iter(make_torch_dataloader(note_dataset, make_transform_spec("nsynth", **sound), batch_size=1)))
    assert_as_librosa(batch["synth_spectrogram"][0], batch["synth_phase"][0], played(note_dataset, **sound)[0])


def test_a_bad_font_or_preset_is_refused_before_any_row(font, keys, tmp_path):
    (tmp_path / "text.sf2").write_text("not a font")
    for path, message in [
        (font, "no preset 0 in bank 0"),
        (tmp_path / "text.sf2", "cannot be read"),
        ("none.sf2", "cannot be read"),
    ]:
        with pytest.raises(petaudio.PetaudioError, match=message):
            make_torch_dataloader(keys, make_transform_spec([SynthesizeNote(soundfont=path)]))


def test_a_missing_library_is_named(keys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tinysoundfont", None)
    with pytest.raises(petaudio.PetaudioError, match="pip install --no-deps tinysoundfont"):
        make_torch_dataloader(keys, make_transform_spec([SynthesizeNote(soundfont="any.sf2")]))
