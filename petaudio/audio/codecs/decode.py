"""Decoding one clip of any kind: plain PCM directly, else with libsndfile, else with PyAV."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from petaudio.audio.codecs import wav
from petaudio.audio.codecs.clip import Clip, ClipBytes, UndecodableError, open_clip
from petaudio.audio.codecs.containers import mp3, ogg, sized
from petaudio.audio.codecs.decoder import Decoder
from petaudio.audio.codecs.direct import KernelDecoder
from petaudio.audio.codecs.ffmpeg import FfmpegDecoder
from petaudio.audio.codecs.joined import JoinedDecoder
from petaudio.audio.codecs.sndfile import SndfileDecoder
from petaudio.errors import AudioError
from petaudio.storage.files import Storage

MAX_CLIP_SAMPLES = 1 << 30
_PART_STARTS = {"mp3": mp3.part_starts, "ogg": ogg.part_starts}


class _TooLongError(Exception):
    """A clip has more samples than may be held."""


@contextlib.contextmanager
def open_decoder(
    clip: Clip,
    storage: Storage,
    share: float = 1.0,
    *,
    seeks: bool = False,
    compiled: bool = False,
    probed: bool = False,
) -> Iterator[Decoder]:
    """Open the decoder that suits a clip. `share` and `seeks` say what is likely to be read, as for `open_clip`.

    With `compiled`, FLAC and the other kinds of WAV go to petaudio's kernel, which needs numba.

    Audio that is not whole is refused as it is decoded. A clip that a conversion has `probed` is not checked again,
    since the caller compares its length with the one found then.
    """
    with open_clip(clip, storage, share, seeks=seeks) as opened:
        opened.is_probed = probed
        try:
            with contextlib.closing(_decoder(opened, compiled)) as decoder:
                yield decoder
        except _TooLongError as error:
            remedy = "cut it with windows= in petaudio.convert, or give its rows an offset and a duration"
            raise AudioError(f"audio file {clip} {error}; {remedy}") from None
        except UndecodableError as error:
            opened.check_whole()  # Damage has another remedy.
            message = f"audio file {clip} cannot be decoded ({error}); replace it, or save it as WAV or FLAC"
            raise AudioError(message) from error


def read_blocks(decoder: Decoder, start: int, stop: float, most_samples: int | None = None) -> Iterator[np.ndarray]:
    """Yield the decoder's blocks, and refuse a clip that turns out to be too long."""
    samples = 0
    for block in decoder.blocks(start, stop):
        require_short(samples := samples + block.size, most_samples)
        yield block


def count_frames(decoder: Decoder, start: int, stop: float) -> int:
    """Count the frames from `start` to `stop` that decode. Only plain PCM is believed undecoded."""
    if not isinstance(decoder, wav.WavDecoder):
        return sum(map(len, read_blocks(decoder, start, stop)))
    frames = int(max(0, min(stop, decoder.frames) - start))
    require_short(frames * decoder.channels)
    return frames


def _decoder(opened: ClipBytes, compiled: bool) -> Decoder:
    if not opened.size_bytes:
        raise UndecodableError("it is empty")
    if layout := wav.parse_header(opened.head, opened.size_bytes):
        return wav.WavDecoder(opened, layout)
    if compiled and opened.head[:4] in (b"fLaC", b"RIFF"):
        with contextlib.suppress(UndecodableError):
            return KernelDecoder(opened, _library_decoder)
    if mended := sized.with_wav_size(opened):
        return JoinedDecoder(opened, [mended], _library_decoder)
    with contextlib.ExitStack() as stack:
        decoder = stack.enter_context(contextlib.closing(_library_decoder(opened)))
        starts = _PART_STARTS[decoder.container](opened) if decoder.container in _PART_STARTS else [0]
        if len(starts) == 1:
            stack.pop_all()
            return decoder
    parts = [opened.part(start, stop) for start, stop in itertools.pairwise([*starts, opened.size_bytes])]
    return JoinedDecoder(opened, parts, _library_decoder)


def _library_decoder(opened: ClipBytes) -> Decoder:
    try:
        return SndfileDecoder(opened)
    except UndecodableError as error:
        return FfmpegDecoder(opened, str(error))


def require_short(samples: int, most_samples: int | None = None) -> None:
    if samples > (most := most_samples or MAX_CLIP_SAMPLES):
        raise _TooLongError(f"has more than {most:,} samples")
