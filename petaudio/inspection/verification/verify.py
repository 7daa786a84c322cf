"""All the checks of `petaudio verify`."""

from petaudio.dataset.stored import Stored
from petaudio.inspection.verification.clips import check_clips
from petaudio.inspection.verification.files import check_files
from petaudio.inspection.verification.verdict import Verdict
from petaudio.transforms.audio_options import AudioOptions


def verify(stored: Stored, audio: AudioOptions | None) -> Verdict:
    """Check a dataset's files against its index. With `audio`, every clip is decoded too."""
    verdict = Verdict(stored.url, stored.rows, len(stored.index.files))
    damaged = check_files(stored, verdict)
    if audio:
        check_clips(stored, audio, damaged, verdict)
    return verdict
