"""Names that mean the same in every format."""

import re

from petaudio.clips import nemo, nsynth

AUDIO_EXTENSIONS = (
    *(".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".aifc", ".sph", ".au", ".caf"),
    *(".w64", ".m4a", ".m4b", ".aac", ".mp4", ".webm", ".mka", ".wma", ".amr"),
)
AUDIO_KEYS = (nsynth.AUDIO_COLUMN, *nemo.AUDIO_KEYS)
TRANSCRIPT_COLUMNS = ("text", "sentence", "transcription", "txt", "normalized_text")
# Never read as numbers, whatever they hold.
TEXT_COLUMNS = frozenset((
    "text", "txt", "sentence", "transcript", "transcription", "normalized_text", "caption", "client_id", "sentence_id",
    "note_str",
))  # fmt: skip
# The columns of NeMo, NSynth, Common Voice, Hugging Face's audiofolder and ESC-50.
KNOWN_COLUMNS = frozenset((
    *AUDIO_KEYS, *TEXT_COLUMNS, *nemo.NUMBER_COLUMNS, *nsynth.NUMBER_COLUMNS,
    "id", "path", "file", "filename", "file_name", "filepath", "file_path", "audio", "audio_path", "wav", "label",
    "speaker", "speaker_id", "up_votes", "down_votes", "age", "gender", "accent", "accents", "variant", "locale",
    "segment", "sentence_domain", "fold", "target", "category", "esc10", "src_file", "take",
))  # fmt: skip


def is_audio_name(name: str) -> bool:
    return name.rstrip().lower().endswith(AUDIO_EXTENSIONS)


def known_spelling(name: str) -> str:
    """Respell a name as formats do: `File Name` is `file_name`. One that no format knows is only stripped."""
    plain = re.sub(r"[\s-]+", "_", name.strip().lower())
    return plain if plain in KNOWN_COLUMNS else name.strip()
