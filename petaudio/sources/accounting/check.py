"""Refusing a source whose rows leave something unexplained, with a row of it and the option that settles the matter."""

from petaudio.errors import SourceError
from petaudio.sources.accounting import bounds, cells, files, nested
from petaudio.sources.accounting.evidence import Evidence

# Each gives what is unexplained and what to do about it, or None.
_QUESTIONS = (
    cells.unread_audio,
    files.unread_audio,
    files.unread_files,
    nested.text_and_segments,
    nested.listed_segments,
    bounds.unused_pair,
    bounds.second_start,
    bounds.shared_recordings,
    bounds.lone_start,
    cells.unchosen_channel,
    cells.doubtful_text,
    cells.unread_split,
)


def require_explained(evidence: Evidence) -> None:
    for question in _QUESTIONS:
        if doubt := question(evidence):
            raise SourceError(f"{doubt.text}. {evidence.shown(doubt.row)}")
