"""Speech and its transcript, as speech recognisers take them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from petaudio.base.checks import options_of, require_flag, require_whole
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.errors import OptionError
from petaudio.storage.urls import PathLike
from petaudio.transforms.recipes.augmentor import augmentor_steps
from petaudio.transforms.stages import Recipe
from petaudio.transforms.step import Step
from petaudio.transforms.steps.kaldi import KaldiFbank
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.moving import Resample
from petaudio.transforms.steps.normalizing import Normalize
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.text import MapText, RecipeText
from petaudio.transforms.steps.tokens import Tokenize


def asr(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    sample_rate: int = 16000,
    normalize: bool = False,
    augmentor: Mapping[str, Any] | None = None,
    text_column: str | Sequence[str] | Literal[False] | None = None,
    text_fn: Callable[[str], str] | None = None,
    labels: Sequence[str] | None = None,
    tokenizer: Any = None,
    lowercase: bool = True,
    unknown_id: int | None = None,
    drop_unknown: bool = False,
    pad_id: int = 0,
    fbank: Mapping[str, Any] | None = None,
) -> Recipe:
    """Load speech and its transcript, as speech recognisers take them.

    Audio is mixed to mono and resampled. Blank text gives no tokens. Null text is an error of its row.

    `augmentor` has the form `{kind: {"prob": 0.5, key: value}}`, as a dict or from OmegaConf. Its kinds act in the
    order given, and each needs `prob`, the chance that it is applied. These are the kinds, with their other keys and
    defaults; any other is refused:

    - `shift`: `min_shift_ms=-5`, `max_shift_ms=5`. A positive shift makes the sound earlier.
    - `gain`: `min_gain_dbfs=-10`, `max_gain_dbfs=10`.
    - `white_noise`: `min_level=-90`, `max_level=-46`, the RMS in dB of full scale. NeMo draws whole decibels, and
      petaudio any.
    - `noise`: `manifest_path`, `min_snr_db=10`, `max_snr_db=50`. It is the step `AddNoise`, which repeats a short noise
      where NeMo adds it once.
    - `impulse`: `manifest_path`. It is the step `Reverberate`, which keeps the clip's power and, as NeMo's
      `shift_impulse` does, the place of the direct sound.
    - `speed`: `min_speed_rate=0.9`, `max_speed_rate=1.1`, `num_rates=5`. A rate over 1 makes the clip longer. With
      `num_rates` of 0 or less, any rate in the range is drawn. `sr` and `resample_type` are accepted and change
      nothing, since soxr's filter is used.

    Fields:
        - `audio`: float32 [B, samples], padded with 0.
        - `audio_lengths`: int64 [B], each clip's own samples.
        - `tokens`: int64 [B, tokens], padded with `pad_id`. Only with `labels` or `tokenizer`.
        - `token_lengths`: int64 [B], each row's own tokens. Only with `labels` or `tokenizer`.
        - `text`: a list of B texts, after `text_fn`. Absent if the data has no text and no option asks for any.
        - `features`: float32 [B, frames, n_mels], padded with 0. Only with `fbank`.
        - `feature_lengths`: int64 [B], each clip's own frames. Only with `fbank`.

    Args:
        training: Whether `augmentor` acts. It is False unless you set it.
        audio_root: The folder or URL where relative file names start, for data that `convert` did not write. None by
            default.
        sample_rate: The rate that audio is brought to, in Hz. The default is 16000.
        normalize: Whether each clip gets zero mean and unit variance. False by default.
        augmentor: The `augmentor` section of a NeMo config, as described above. None by default.
        text_column: The column of transcripts, or several, of which each row's first with text is taken. By default it
            is the first that the data has of `text`, `sentence`, `transcription`, `txt`, `normalized_text`,
            `transcript`, `wrd`, `text_tn` and `tgt_text`. False loads the audio alone.
        text_fn: A function from a text to a text, which is called before tokenising. None by default.
        labels: Characters, whose positions are the ids of `tokens`. As in NeMo, the text is first stripped, and a
            longer label stands for a whole word. None by default.
        tokenizer: In place of `labels`, an object with a method `text_to_ids` (NeMo) or `encode` (Hugging Face,
            SentencePiece), or a function from a text to ids. It adds whatever special tokens it does by default. One
            thread at a time calls it. None by default.
        lowercase: Whether the text is lowered before it is looked up in `labels`. True by default.
        unknown_id: The id of every character that is not among `labels`. By default punctuation that they lack is
            dropped, and a loader refuses text with a letter, a digit or a symbol that they lack.
        drop_unknown: Whether such letters, digits and symbols are dropped too. False by default.
        pad_id: The id that tokens are padded with, 0 by default.
        fbank: A dict of options of the step `KaldiFbank`, or `{}` for its defaults, to make Kaldi's filter banks as
            `features`. By default there are none.

    Returns:
        The recipe's steps and the names of its fields, of which `make_transform_spec` makes a spec.

    Examples:
        >>> spec = petaudio.make_transform_spec("asr", labels=list(" abc"), fbank={"n_mels": 40})
        >>> row = spec.apply(audio, 16000, text="A cab")
        >>> row["tokens"].tolist(), row["features"].shape
        ([1, 0, 3, 1, 2], (98, 40))
        >>> noisy = petaudio.make_transform_spec("asr", training=True, augmentor={"white_noise": {"prob": 0.5}})
        >>> list(next(iter(petaudio.make_torch_dataloader(dataset, noisy, shuffle=True))))
        ['audio', 'audio_lengths', 'text']
    """
    require_flag("normalize", normalize)
    require_whole("pad_id", pad_id)
    tokenized = labels is not None or tokenizer is not None
    needs_text = tokenized or text_fn is not None
    if text_column is False and needs_text:
        raise OptionError("text_column=False says that there is no text, so leave out labels, tokenizer and text_fn")
    text: list[Step] = []
    tokens: list[Step] = []
    features: list[Step] = [Pad("audio", lengths="audio_lengths")]
    outputs = ["audio", "audio_lengths"]
    if tokenized:
        spelling: dict[str, Any] = {"lowercase": lowercase, "unknown_id": unknown_id, "drop_unknown": drop_unknown}
        tokens.append(Tokenize(labels=labels, tokenizer=tokenizer, **spelling))
        features.append(Pad("tokens", lengths="token_lengths", value=pad_id))
        outputs += ["tokens", "token_lengths"]
    if text_column is not False:
        text.append(RecipeText(TRANSCRIPT_COLUMNS, named=text_column, optional=not needs_text))
        text += [] if text_fn is None else [MapText(text_fn)]
        outputs.append("text")
    if fbank is not None:
        features += [_filter_banks(fbank, sample_rate), Pad("features", axis=0, lengths="feature_lengths")]
        outputs += ["features", "feature_lengths"]
    unused = () if tokenized else ("lowercase", "unknown_id", "drop_unknown", "pad_id")
    return Recipe(
        text=text,
        tokens=tokens,
        load=[LoadAudio(audio_root=audio_root), Resample(sample_rate)],
        augment=augmentor_steps(augmentor, training),
        fit=[Normalize()] if normalize else [],
        features=features,
        outputs=tuple(outputs),
        optional=frozenset({"text"}),
        unused=dict.fromkeys(unused, "makes no tokens; give it labels or a tokenizer"),
    )


def _filter_banks(options: Any, sample_rate: int) -> KaldiFbank:
    own = {"field": "audio", "into": "features", "sample_rate": sample_rate}
    if isinstance(options, Mapping):
        for key, value in own.items():
            if options.get(key, value) != value:
                remedy = "set the recipe's sample_rate" if key == "sample_rate" else "list KaldiFbank as a step"
                raise OptionError(f"fbank has {key}={options[key]!r}, where the recipe has {value!r}; {remedy} instead")
        options = {**options, **own}
    step = options_of("fbank", options, KaldiFbank)
    assert step
    return step
