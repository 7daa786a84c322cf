"""Names that mean the same in every format."""

import re
from collections.abc import Collection

from petaudio.clips import nemo, nsynth

AUDIO_EXTENSIONS = (
    *(".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".aifc", ".sph", ".au", ".caf"),
    *(".w64", ".m4a", ".m4b", ".aac", ".mp4", ".webm", ".mka", ".wma", ".amr"),
)
AUDIO_KEYS = (*nemo.AUDIO_KEYS, nsynth.AUDIO_COLUMN)
# These name audio as a rule, also where the names have no extension.
FILE_COLUMNS = (
    *nemo.AUDIO_KEYS, "audio", "audio_path", "wav", "wav_path", "wav_filename", "path", "file", "filename", "file_name",
    "filepath", "file_path", "fname",
)  # fmt: skip
LABEL_COLUMNS = ("label", "labels")
# Tacotron 2's stand-in for the folder of audio, and SpeechBrain's.
PLACEHOLDER = re.compile(r"(DUMMY|\{\w+\}|\$\w+|\$\{\w+\})/+")
TRANSCRIPT_COLUMNS = (
    "text",
    "sentence",
    "transcription",
    "txt",
    "normalized_text",
    "transcript",
    "wrd",
    "text_tn",
    "tgt_text",
)
# Never read as numbers, whatever they hold.
TEXT_COLUMNS = frozenset((
    "text", "txt", "sentence", "transcript", "transcription", "normalized_text", "caption", "client_id", "sentence_id",
    "note_str", "wrd", "text_tn", "tgt_text",
))  # fmt: skip
# The columns of NeMo, NSynth, Common Voice, Hugging Face's audiofolder and ESC-50.
KNOWN_COLUMNS = frozenset((
    *AUDIO_KEYS, *TEXT_COLUMNS, *nemo.NUMBER_COLUMNS, *nsynth.NUMBER_COLUMNS,
    "id", "path", "file", "filename", "file_name", "filepath", "file_path", "audio", "audio_path", "wav", "label",
    "speaker", "speaker_id", "up_votes", "down_votes", "age", "gender", "accent", "accents", "variant", "locale",
    "segment", "sentence_domain", "fold", "target", "category", "esc10", "src_file", "take",
))  # fmt: skip
_FOR_A_TRANSCRIPT = re.compile(r"transcri|sentence|utterance$|(?<![a-z])(te?xt|words|ortho)", re.IGNORECASE)
_OF_A_TRANSCRIPT = re.compile(r"(^(recording|segment)_|(id|len|length|path|file|lang|language|domain|count)$)", re.I)


def transcript_column(names: Collection[str]) -> str | None:
    """Find the column that has the transcripts under a usual name."""
    return next((name for name in TRANSCRIPT_COLUMNS if name in names), None)


def is_transcript_name(name: str) -> bool:
    """Whether a column's name suggests transcripts, as `raw_text` does and `sentence_id` does not."""
    return name in TRANSCRIPT_COLUMNS or bool(_FOR_A_TRANSCRIPT.search(name) and not _OF_A_TRANSCRIPT.search(name))


def is_audio_name(name: str) -> bool:
    return name.rstrip().lower().endswith(AUDIO_EXTENSIONS)


def tidy_name(name: str) -> str:
    """Give a file's name with forward slashes, and without a placeholder for its folder."""
    name = name.strip().replace("\\", "/")
    return name[match.end() :] if (match := PLACEHOLDER.match(name)) else name


def known_spelling(name: str) -> str:
    """Respell a name as formats do: `File Name` is `file_name`. One that no format knows is only stripped."""
    plain = re.sub(r"[\s-]+", "_", name.strip().lower())
    return plain if plain in KNOWN_COLUMNS else name.strip()
