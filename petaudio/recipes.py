"""The recipes that `petaudio.make_transform_spec` takes by name.

Each function here documents one recipe: its arguments are the recipe's options, and its section "Fields" says what a
batch holds. Read one with `help(petaudio.recipes.asr)`, or with `petaudio recipes asr` in a shell. To use one, give its
name and options to `make_transform_spec`, which calls the function for you.

In shapes, B is the number of rows in a batch. Fields are listed in the order of the loader's `output="tuple"`, and the
columns that `keep` passes through come after them.

Examples:
    >>> spec = petaudio.make_transform_spec("asr", sample_rate=8000)
    >>> spec.apply(audio, 16000)["audio"].shape
    (8000,)
"""

from petaudio.transforms.recipes.asr import asr
from petaudio.transforms.recipes.clap import clap
from petaudio.transforms.recipes.classification import classification
from petaudio.transforms.recipes.nsynth import nsynth
from petaudio.transforms.recipes.pairs import pairs
from petaudio.transforms.recipes.tacotron import tacotron
from petaudio.transforms.recipes.whisper import whisper

__all__ = ["asr", "clap", "classification", "nsynth", "pairs", "tacotron", "whisper"]
