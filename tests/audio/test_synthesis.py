import librosa
import numpy as np
import pytest

from petaudio import PetaudioError, synthesize_note


def plain_note(pitch, velocity, seconds=4.0, held=3.0, attack=0.01, decay=0.3, sustain=0.6, release=0.5):
    time, hertz = np.arange(round(seconds * 16000)) / 16000, librosa.midi_to_hz(pitch)
    tone = sum(np.sin(2 * np.pi * k * hertz * time) / k for k in range(1, 17) if k * hertz < 8000)
    level = np.interp(np.minimum(time, held), [0, attack, attack + decay], [0, 1, sustain])
    return tone * level * np.interp(time, [held, held + release], [1, 0]) * (velocity / 127) ** 2 / 2


@pytest.mark.parametrize(("pitch", "velocity"), [(0, 127), (21, 25), (60, 100), (60.5, 1), (108, 127), (119, 127)])
def test_a_note_equals_the_sum_of_its_sines(pitch, velocity):
    note = synthesize_note(pitch, velocity)
    assert note.dtype == np.float32 and abs(note).max() <= 1
    np.testing.assert_allclose(note, plain_note(pitch, velocity), atol=1e-6)


@pytest.mark.parametrize(("seconds", "held"), [(1.0003, 0.10003), (0.5, 0.005), (60, 59.2)])
def test_short_and_long_notes_keep_their_envelope_and_phase(seconds, held):
    note = synthesize_note(97, 127, seconds=seconds, held_seconds=held)
    np.testing.assert_allclose(note, plain_note(97, 127, seconds, held), atol=1e-6)


def test_a_high_note_does_not_alias():
    spectrum = abs(np.fft.rfft(synthesize_note(105, 127)[16000:32000] * np.hanning(16000)))
    assert np.flatnonzero(spectrum > 0.3 * spectrum.max() / 2).tolist() == [3519, 3520, 3521, 7039, 7040, 7041]
    assert np.delete(spectrum, np.r_[3470:3570, 6990:7090]).max() < 1e-5 * spectrum.max()


def test_a_note_above_half_the_rate_or_without_velocity_is_silent():
    assert not synthesize_note(120, 127).any() and not synthesize_note(60, 0).any()


@pytest.mark.parametrize(
    ("pitch", "velocity"), [(128, 1), (-1, 1), ("C4", 1), (60, 200), (float("nan"), 1), (60, None)]
)
def test_values_outside_midi_are_refused(pitch, velocity):
    with pytest.raises(PetaudioError, match="0 to 127"):
        synthesize_note(pitch, velocity)


@pytest.mark.parametrize(
    "options", [{"seconds": -1}, {"sample_rate": 0}, {"harmonics": -1}, {"sustain": 5}, {"release_seconds": -1}]
)
def test_an_option_that_gives_no_note_is_refused_by_name(options):
    with pytest.raises(PetaudioError, match=f"^{next(iter(options))}="):
        synthesize_note(60, 100, **options)
