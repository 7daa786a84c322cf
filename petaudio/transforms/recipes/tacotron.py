"""Text and mel targets, in the form that Tacotron 2 is trained on."""

import string
from collections.abc import Callable, Sequence
from typing import Any

from petaudio.base.checks import require_flag, require_int, require_whole
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.storage.urls import PathLike
from petaudio.transforms.stages import Recipe
from petaudio.transforms.steps.features import LogMel
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.moving import Resample
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.targets import GateTargets
from petaudio.transforms.steps.text import MapText, RecipeText
from petaudio.transforms.steps.tokens import Tokenize

# Models are trained on these ids, so nothing may move.
ENGLISH_SYMBOLS = ("<pad>", *"-!'(),.:;? ", *string.ascii_uppercase, *string.ascii_lowercase)
"""The default `labels` of the recipe `tacotron`: "<pad>", the marks `-!'(),.:;?`, a space, A to Z, and a to z."""


def tacotron(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    sample_rate: int = 22050,
    n_fft: int = 1024,
    hop_length: int = 256,
    win_length: int | None = None,
    window: str = "hann",
    center: bool = True,
    pad_mode: str = "reflect",
    n_mels: int = 80,
    fmin: float = 0.0,
    fmax: float | None = 8000.0,
    power: float = 1.0,
    floor: float = 1e-5,
    mel_pad_value: float = 0.0,
    frames_per_step: int = 1,
    stft: bool = False,
    text_column: str | Sequence[str] | None = None,
    text_fn: Callable[[str], str] | None = None,
    labels: Sequence[str] | None = None,
    tokenizer: Any = None,
    lowercase: bool = True,
    unknown_id: int | None = None,
    drop_unknown: bool = False,
    pad_id: int = 0,
) -> Recipe:
    """Make text ids and mel targets, in the form that Tacotron 2 is trained on.

    Audio is mixed to mono and resampled. A batch's rows come longest text first. Null text is an error of its row. The
    options of the spectrogram mean what they do in librosa.

    Fields:
        - `text_padded`: int64 [B, tokens], padded with `pad_id`.
        - `input_lengths`: int64 [B], each row's own tokens.
        - `mel_padded`: float32 [B, n_mels, frames], the natural logarithm of the mel spectrogram.
        - `gate_padded`: float32 [B, frames], 1 from a row's last frame on and 0 before.
        - `output_lengths`: int64 [B], each row's own frames.
        - `stft`: float32 [B, n_fft // 2 + 1, frames], the linear magnitude, padded with 0. Only with `stft`.

    Args:
        training: It changes nothing here, since this recipe makes no random choice. It is False unless you set it.
        audio_root: The folder or URL where relative file names start, for data that `convert` did not write. None by
            default.
        sample_rate: The rate that audio is brought to, in Hz. The default is 22050.
        n_fft: The length of a frame's FFT in samples, 1024 by default.
        hop_length: The samples from one frame's start to the next, 256 by default.
        win_length: The window's length in samples, at most `n_fft`, which is the default.
        window: The window's name, as `scipy.signal.get_window` takes it. The default is "hann".
        center: Whether the clip gets `n_fft // 2` more samples at each end, so that each frame is centred on its time.
            True by default.
        pad_mode: What those added samples are: "reflect" (the default), "constant" (zeros), "edge" or "symmetric".
        n_mels: The number of mel bands, 80 by default.
        fmin: The lower edge of the lowest band in Hz, 0 by default.
        fmax: The upper edge of the highest band in Hz, 8000 by default. None is half the sample rate.
        power: The exponent of the magnitude: 1, the default, for amplitude, or 2 for power.
        floor: The least value whose logarithm is taken, 1e-5 by default.
        mel_pad_value: The number that `mel_padded` is padded with, 0 by default.
        frames_per_step: A batch's frames are rounded up to a multiple of this, 1 by default.
        stft: Whether the batch also has the linear spectrogram. False by default.
        text_column: The column of transcripts, or several, of which each row's first with text is taken. By default it
            is `normalized_text` where a row has that, and otherwise the column that the recipe `asr` takes.
        text_fn: A function from a text to a text, which is called before tokenising. None by default.
        labels: Characters, whose positions are the ids. The text is first stripped, and a longer label stands for a
            whole word. The default is `petaudio.steps.ENGLISH_SYMBOLS`, with which letters lose their accents. It has
            no digits, so spell those out in `text_fn` if the data does not.
        tokenizer: In place of `labels`, an object with a method `text_to_ids` (NeMo) or `encode` (Hugging Face,
            SentencePiece), or a function from a text to ids. It adds whatever special tokens it does by default. One
            thread at a time calls it. None by default.
        lowercase: Whether the text is lowered before it is looked up in `labels`. True by default.
        unknown_id: The id of every character that is not among `labels`. By default punctuation that they lack is
            dropped, and a loader refuses text with a letter, a digit or a symbol that they lack.
        drop_unknown: Whether such letters, digits and symbols are dropped too. False by default.
        pad_id: The id that tokens are padded with, 0 by default.

    Returns:
        The recipe's steps and the names of its fields, of which `make_transform_spec` makes a spec.

    Examples:
        >>> row = petaudio.make_transform_spec("tacotron").apply(audio, 16000, text="Hi!")
        >>> [steps.ENGLISH_SYMBOLS[token] for token in row["text_padded"]]
        ['h', 'i', '!']
        >>> row["mel_padded"].shape
        (80, 87)
    """
    require_int("frames_per_step", frames_per_step)
    require_whole("pad_id", pad_id)
    require_flag("stft", stft)
    is_english = labels is None and tokenizer is None
    text = RecipeText(TRANSCRIPT_COLUMNS, named=text_column, preferred=("normalized_text",))
    tokenize = Tokenize(
        labels=ENGLISH_SYMBOLS if is_english else labels,
        tokenizer=tokenizer,
        into="text_padded",
        lowercase=lowercase,
        unknown_id=unknown_id,
        drop_unknown=drop_unknown,
        strip_accents=is_english,
    )
    mel = LogMel(
        into="mel_padded",
        magnitude="stft" if stft else None,
        n_fft=n_fft,
        hop_length=hop_length,
        win_length=win_length,
        window=window,
        center=center,
        pad_mode=pad_mode,
        n_mels=n_mels,
        fmin=fmin,
        fmax=fmax,
        power=power,
        floor=floor,
    )
    features = [
        mel,
        GateTargets(field="mel_padded", into="gate_padded"),
        Pad("text_padded", lengths="input_lengths", value=pad_id, longest_first=True),
        Pad("mel_padded", lengths="output_lengths", value=mel_pad_value, multiple=frames_per_step),
        Pad("gate_padded", value=1, multiple=frames_per_step),
    ]
    outputs = ["text_padded", "input_lengths", "mel_padded", "gate_padded", "output_lengths"]
    if stft:
        features.append(Pad("stft", multiple=frames_per_step))
        outputs.append("stft")
    return Recipe(
        text=[text] if text_fn is None else [text, MapText(text_fn)],
        tokens=[tokenize],
        load=[LoadAudio(audio_root=audio_root), Resample(sample_rate)],
        features=features,
        outputs=tuple(outputs),
    )
