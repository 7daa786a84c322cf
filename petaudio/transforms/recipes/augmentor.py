"""The `augmentor` section of a NeMo config, as steps."""

from collections.abc import Mapping
from typing import Any

from petaudio.base.checks import require_positive, require_probability, require_range, require_whole, suggest
from petaudio.errors import OptionError
from petaudio.transforms.step import Step
from petaudio.transforms.steps.augmentation import RandomGain, WhiteNoise
from petaudio.transforms.steps.moving import RandomShift, RandomSpeed
from petaudio.transforms.steps.rooms import AddNoise, Reverberate

# Each supported kind, with its keys and NeMo's defaults; any range has the first two after `prob` as its ends.
# `sr` and `resample_type` change nothing: only the ratio of rates matters, and the filter is soxr's.
AUGMENTOR_KEYS: Mapping[str, Mapping[str, Any]] = {
    "shift": {"prob": None, "min_shift_ms": -5.0, "max_shift_ms": 5.0},
    "white_noise": {"prob": None, "min_level": -90, "max_level": -46},
    "gain": {"prob": None, "min_gain_dbfs": -10, "max_gain_dbfs": 10},
    "noise": {"prob": None, "min_snr_db": 10, "max_snr_db": 50, "manifest_path": None},
    "impulse": {"prob": None, "manifest_path": None, "shift_impulse": None},
    "speed": {
        "prob": None,
        "min_speed_rate": 0.9,
        "max_speed_rate": 1.1,
        "num_rates": 5,
        "sr": None,
        "resample_type": None,
    },
}


def augmentor_steps(augmentor: Mapping[str, Any] | None, training: bool) -> list[Step]:
    """Make the steps of an `augmentor` section, in its order. It is checked even where it is not applied."""
    if augmentor is None:
        return []
    if not isinstance(augmentor, Mapping):
        raise OptionError(f"augmentor={augmentor!r:.60} must have the form {{kind: {{'prob': 0.5, ...}}}}")
    steps = [_step(kind, _options(kind, given)) for kind, given in augmentor.items() if given is not None]
    return steps if training else []


def _options(kind: str, given: Any) -> dict[str, Any]:
    if kind not in AUGMENTOR_KEYS:
        raise OptionError(f"augmentor has the kind {kind!r}, which is not supported; {suggest(kind, AUGMENTOR_KEYS)}")
    if not isinstance(given, Mapping) or given.get("prob") is None:
        raise OptionError(f"augmentor.{kind} has no prob; give the chance that it is applied, as {{'prob': 0.5}}")
    options = dict(AUGMENTOR_KEYS[kind])
    for key, value in given.items():
        if value is None:
            continue
        if key not in options:
            raise OptionError(f"augmentor.{kind} has the key {key!r}, which is not supported; {suggest(key, options)}")
        options[key] = value
    return options


def _step(kind: str, options: dict[str, Any]) -> Step:
    probability = options["prob"]
    require_probability(f"augmentor.{kind}.prob", probability)
    if "manifest_path" in options and not options["manifest_path"]:
        raise OptionError(f"augmentor.{kind} has no manifest_path; give a manifest, a folder of audio or a dataset")
    if kind == "impulse":
        if options["shift_impulse"] is False:
            raise OptionError("augmentor.impulse always shifts the response to its peak; leave shift_impulse out")
        return Reverberate(options["manifest_path"], probability=probability)
    _, (low_key, low), (high_key, high), *_ = options.items()
    require_range(f"augmentor.{kind}.{low_key}", low, high_key, high)
    if kind == "noise":
        return AddNoise(options["manifest_path"], min_snr_db=low, max_snr_db=high, probability=probability)
    if kind == "shift":  # NeMo's positive shift makes the sound earlier.
        return RandomShift(min_seconds=-high / 1000, max_seconds=-low / 1000, probability=probability)
    if kind == "speed":  # NeMo's rate multiplies the number of samples.
        require_positive("augmentor.speed.min_speed_rate", low)
        require_whole("augmentor.speed.num_rates", options["num_rates"])
        choices = options["num_rates"] if options["num_rates"] > 0 else None
        return RandomSpeed(min_stretch=low, max_stretch=high, choices=choices, probability=probability)
    return (RandomGain if kind == "gain" else WhiteNoise)(min_db=low, max_db=high, probability=probability)
