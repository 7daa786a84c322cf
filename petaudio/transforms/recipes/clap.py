"""A fixed length of audio and its caption, for contrastive training."""

from collections.abc import Callable, Sequence

from petaudio.base.checks import require_flag
from petaudio.storage.urls import PathLike
from petaudio.transforms.stages import Recipe
from petaudio.transforms.steps.columns import DropEmpty
from petaudio.transforms.steps.crops import CropOrPad
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.moving import Resample
from petaudio.transforms.steps.text import MapText, RecipeText

_CAPTION_COLUMNS = ("text", "caption", "captions", "txt")


def clap(
    *,
    training: bool,
    audio_root: PathLike | None = None,
    sample_rate: int = 48000,
    samples: int = 10000,
    text_column: str | Sequence[str] | None = None,
    text_fn: Callable[[str], str] | None = None,
    all_captions: bool = False,
) -> Recipe:
    """Load a fixed length of audio and its caption, for contrastive training.

    Audio is mixed to mono and resampled. Rows with empty audio or no caption are left out, and do not count as errors.

    Fields:
        - `audio`: float32 [B, samples], cut or padded with 0.
        - `audio_lengths`: int64 [B], the samples that are not padding.
        - `text`: a list of B captions, or with `all_captions`, of B lists of captions.

    Args:
        training: Whether the audio is cut at a random place and the caption is drawn at random. It is False unless you
            set it, which takes the clip's start and its first caption.
        audio_root: The folder or URL where relative file names start, for data that `convert` did not write. None by
            default.
        sample_rate: The rate that audio is brought to, in Hz. The default is 48000.
        samples: The length of every clip in samples at that rate, 10000 by default.
        text_column: The column of captions, or several; each holds a text or a list of them. By default it is the first
            that the data has of `text`, `caption`, `captions` and `txt`.
        text_fn: A function from a text to a text, which is called on each caption. None by default.
        all_captions: Whether a row has the list of all its captions. False by default.

    Returns:
        The recipe's steps and the names of its fields, of which `make_transform_spec` makes a spec.

    Examples:
        >>> spec = petaudio.make_transform_spec("clap", samples=96000)
        >>> row = spec.apply(audio, 16000, captions=["a tone", "a beep"])
        >>> row["audio"].shape, int(row["audio_lengths"]), row["text"]
        ((96000,), 48000, 'a tone')
    """
    require_flag("all_captions", all_captions)
    choose = "all" if all_captions else "random" if training else "first"
    caption = RecipeText(_CAPTION_COLUMNS, named=text_column, choose=choose, missing="drop", is_transcript=False)
    return Recipe(
        text=[caption] if text_fn is None else [caption, MapText(text_fn)],
        load=[LoadAudio(audio_root=audio_root), Resample(sample_rate)],
        fit=[
            CropOrPad(samples, random=training, lengths="audio_lengths", keep_transcript=True),
            DropEmpty("audio_lengths"),
        ],
        outputs=("audio", "audio_lengths", "text"),
    )
