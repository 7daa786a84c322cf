"""Speech and its transcript, as Hugging Face's Whisper models take them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from petaudio.base.checks import require_flag, require_int
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.errors import OptionError
from petaudio.storage.urls import PathLike
from petaudio.transforms.recipes.augmentor import augmentor_steps
from petaudio.transforms.stages import Recipe
from petaudio.transforms.step import Step
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.moving import Resample
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.text import MapText, RecipeText
from petaudio.transforms.steps.whisper import GIVE_TOKENIZER, SAMPLE_RATE, WhisperFeatures, WhisperLabels, WhisperMask

_IGNORED_BY_THE_LOSS = -100


def whisper(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    tokenizer: Any = None,
    language: str | None = None,
    task: str | None = None,
    n_mels: int | None = None,
    max_label_tokens: int = 448,
    attention_mask: bool = False,
    augmentor: Mapping[str, Any] | None = None,
    text_column: str | Sequence[str] | None = None,
    text_fn: Callable[[str], str] | None = None,
) -> Recipe:
    """Make the features and labels that Hugging Face's Whisper models take.

    Audio is mixed to mono and brought to 16 kHz. Training needs `labels`, and so a `tokenizer`; without one, a batch
    has only the features, which is enough to transcribe.

    Nothing is cut: a clip over 30 seconds, or a text over `max_label_tokens`, is an error of its row. To leave long
    clips out, give the loader `filters=("audio_seconds", "<=", 30)`, with a lower limit if you perturb the speed.

    Fields:
        - `input_features`: float32 [B, n_mels, 3000], as `WhisperFeatureExtractor` makes them.
        - `attention_mask`: int32 [B, 3000], 1 for the frames of the clip. Only with `attention_mask`.
        - `labels`: int64 [B, tokens], without the start token, padded with -100. Only with `tokenizer`.

    Args:
        training: Whether `augmentor` acts. It is False unless you set it.
        audio_root: The folder or URL where relative file names start, for data that `convert` did not write. None by
            default.
        tokenizer: A model's name or folder, such as "openai/whisper-small", whose processor is then loaded, which needs
            the extra `transformers`. It may also be a `WhisperProcessor`, a tokenizer, or a function from a text to
            ids. None by default.
        language: The language in the labels' prompt, such as "english", where `tokenizer` is a name or a folder. None
            by default.
        task: The task in that prompt, "transcribe" or "translate". None by default.
        n_mels: The number of mel bands. By default it is the processor's, or else 80; `large-v3` has 128.
        max_label_tokens: The most tokens that the model takes, 448 by default.
        attention_mask: Whether the batch has an `attention_mask`. False by default.
        augmentor: The `augmentor` section of a NeMo config, which acts only in training; the recipe `asr` lists its
            keys. None by default.
        text_column: The column of transcripts, or several, of which each row's first with text is taken. By default it
            is the column that the recipe `asr` takes.
        text_fn: A function from a text to a text, which is called before tokenising. None by default.

    Returns:
        The recipe's steps and the names of its fields, of which `make_transform_spec` makes a spec.

    Examples:
        >>> spec = petaudio.make_transform_spec("whisper", tokenizer=str.encode)  # Bytes stand in for tokens.
        >>> row = spec.apply(audio, 16000, text="hi")
        >>> row["input_features"].shape, row["labels"].tolist()
        ((80, 3000), [104, 105])
    """
    require_int("max_label_tokens", max_label_tokens)
    require_flag("attention_mask", attention_mask)
    if isinstance(tokenizer, str):
        tokenizer = _processor(tokenizer, language, task)
    elif tokenizer is None and (language or task):
        raise OptionError(
            "language and task set the prompt of the labels, and the recipe 'whisper' makes none without a tokenizer; "
            f"{GIVE_TOKENIZER}, or for features alone, leave language and task out"
        )
    elif language or task:
        raise OptionError(
            "language and task go with a model's name as tokenizer, and this tokenizer is loaded already; leave them "
            "out here, and give them to its from_pretrained"
        )
    if n_mels is None:
        n_mels = getattr(getattr(tokenizer, "feature_extractor", None), "feature_size", 80)
    text: list[Step] = []
    tokens: list[Step] = []
    features: list[Step] = [WhisperFeatures(n_mels=n_mels)]
    outputs = ["input_features"]
    if attention_mask:
        features.append(WhisperMask())
        outputs.append("attention_mask")
    if tokenizer is not None:
        text.append(RecipeText(TRANSCRIPT_COLUMNS, named=text_column))
        text += [] if text_fn is None else [MapText(text_fn)]
        tokenizer = tokenizer.tokenizer if hasattr(tokenizer, "feature_extractor") else tokenizer
        tokens.append(WhisperLabels(tokenizer=tokenizer, into="labels", most_tokens=max_label_tokens))
        features.append(Pad("labels", value=_IGNORED_BY_THE_LOSS))
        outputs.append("labels")
    unused = ("text_column", "text_fn", "max_label_tokens") if tokenizer is None else ()
    return Recipe(
        text=text,
        tokens=tokens,
        load=[LoadAudio(audio_root=audio_root), Resample(SAMPLE_RATE)],
        augment=augmentor_steps(augmentor, training),
        features=features,
        outputs=tuple(outputs),
        unused=dict.fromkeys(unused, f"makes no labels without a tokenizer; {GIVE_TOKENIZER}"),
    )


def _processor(name: str, language: str | None, task: str | None) -> Any:
    try:
        from transformers import WhisperProcessor

        return WhisperProcessor.from_pretrained(name, language=language, task=task)
    except ImportError as error:
        raise OptionError(f"tokenizer={name!r} cannot be loaded ({error}); install the extra [transformers]") from error
    except (OSError, TypeError, ValueError) as error:
        raise OptionError(
            f"tokenizer={name!r} cannot be loaded ({error}); give a Whisper model's name, or where its hub cannot be "
            "reached, a folder that a WhisperProcessor's save_pretrained wrote"
        ) from error
