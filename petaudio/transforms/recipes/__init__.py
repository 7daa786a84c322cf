"""Named chains of steps. A recipe is a function of its options; add one to RECIPES."""

from collections.abc import Callable

from petaudio.transforms.recipes import asr, clap, classification, nsynth, pairs, tacotron, whisper
from petaudio.transforms.recipes.recipe import Recipe

RECIPES: dict[str, Callable[..., Recipe]] = {
    "nsynth": nsynth.nsynth,
    "asr": asr.asr,
    "classification": classification.classification,
    "tacotron": tacotron.tacotron,
    "clap": clap.clap,
    "whisper": whisper.whisper,
    "pairs": pairs.pairs,
}
