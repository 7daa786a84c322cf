"""All the checks of `petaudio verify`."""

from petaudio.dataset.stored import Stored
from petaudio.transforms.audio_options import AudioOptions
from petaudio.verification.clips import check_clips
from petaudio.verification.files import check_files
from petaudio.verification.verdict import Verdict


def verify(stored: Stored, audio: AudioOptions | None) -> Verdict:
    """With `audio`, every clip is decoded too."""
    verdict = Verdict(stored.url, stored.rows, len(stored.index.files))
    spoilt = check_files(stored, verdict)
    if audio:
        check_clips(stored, audio, spoilt, verdict)
    return verdict
