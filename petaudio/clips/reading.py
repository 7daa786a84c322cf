"""Decoding the audio of one row, whatever its format and wherever it is."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.codecs.clip import Clip
from petaudio.audio.codecs.decode import count_frames, open_decoder, read_blocks, require_short
from petaudio.audio.codecs.decoder import Decoder, mix_channels
from petaudio.clips.finders import Clips, Segment, StoredClips
from petaudio.dataset.columns import CHANNELS, FRAMES, OFFSET_BYTES, SAMPLE_RATE, SIZE_BYTES, TAR
from petaudio.errors import AudioError, MissingFileError
from petaudio.storage.files import Storage

# Another version of a lossy decoder may give a few frames more or fewer.
_LOSSY_SLACK_SECONDS = 0.1


class Stretch(NamedTuple):
    """The part of a row's audio to read: `most_frames(rate)` from its start, or after the `skipped` frames of a crop.

    Decoding more than `most_samples` is an error.
    """

    most_frames: Callable[[int], float] = lambda _: math.inf
    skipped: int | None = None
    most_samples: int | None = None


class ProbedClip(NamedTuple):
    """A row's clip and its segment, with the rate, the channels and the frames that a conversion found there.

    One that `is_stored` lies in a tar file of its dataset's own.
    """

    clip: Clip
    segment: Segment
    sample_rate: int
    channels: int
    frames: int
    is_stored: bool

    @classmethod
    def of(cls, clips: Clips, row: Mapping[str, Any]) -> "ProbedClip | None":
        """Find a row's clip, or return None if no conversion has probed it."""
        numbers: list[Any] = [row.get(name) for name in (SAMPLE_RATE, CHANNELS, FRAMES)]
        if not isinstance(clips, StoredClips) or any(value is None or math.isnan(value) for value in numbers):
            return None
        clip, segment = clips.find(row)
        is_stored = isinstance(row.get(TAR), str)
        if is_stored and clip.encoded is not None:  # An error should name where it was read from.
            clip = clip._replace(url=row[TAR], offset_bytes=int(row[OFFSET_BYTES]), size_bytes=int(row[SIZE_BYTES]))
        sample_rate, channels, frames = map(int, numbers)
        return cls(clip, segment, sample_rate, channels, frames, is_stored)

    @property
    def is_whole(self) -> bool:
        return self.segment == Segment()

    def read(
        self, storage: Storage, stretch: Stretch, channels: str | int, place: np.ndarray | None = None
    ) -> np.ndarray:
        """Decode a stretch into `place`, which must fit it, or into new memory. A clip that has changed is refused."""
        skipped = stretch.skipped or 0
        frames = int(max(0, min(self.frames - skipped, stretch.most_frames(self.sample_rate))))
        start = self.segment.start(self.sample_rate) + skipped
        share = self._share(storage, stretch.skipped, frames)
        is_most = self.is_whole and 2 * frames > self.frames
        with self._opened(storage, share, seeks=start > 0 and not is_most, compiled=True) as decoder:
            require_short(frames * self.channels, stretch.most_samples)
            if place is None:
                place = np.empty((self.channels, frames) if channels == "keep" else frames, np.float32)
            # Asking for more than a whole clip had shows whether it goes on, and never decodes much of a longer one.
            slack = _slack_frames(decoder)
            reaches_end = self.is_whole and skipped + frames == self.frames
            stop = start + frames + (slack + 1 if reaches_end else 0)
            if not reaches_end:
                self._check_length(decoder, storage)
            found = 0
            for block in decoder.blocks(start, stop):
                target = place[..., found : found + len(block)]
                target[...] = mix_channels(self.clip, channels, block[: target.shape[-1]])
                found += len(block)
        if abs(found - frames) > slack:
            raise self._other_length(skipped + found)
        place[..., found:] = 0
        return place

    def check(self, storage: Storage) -> None:
        """Decode all of the row's audio in little memory, and refuse it if it has changed."""
        start = self.segment.start(self.sample_rate)
        with self._opened(storage, 0.0 if start else 1.0) as decoder:
            slack = _slack_frames(decoder)
            stop = start + self.frames + (slack + 1 if self.is_whole else 0)
            found = sum(map(len, decoder.blocks(start, stop)))
        if abs(found - self.frames) > slack:
            raise self._other_length(found)

    @contextlib.contextmanager
    def _opened(self, storage: Storage, share: float, **options: bool) -> Iterator[Decoder]:
        """Open the clip's decoder, and check its rate and its channels."""
        try:
            with open_decoder(self.clip, storage, share, probed=True, **options) as decoder:
                if (decoder.sample_rate, decoder.channels) != (self.sample_rate, self.channels):
                    raise self.clip.changed(
                        f"it has {decoder.channels} channel(s) at {decoder.sample_rate} Hz, "
                        f"and had {self.channels} at {self.sample_rate} Hz"
                    )
                yield decoder
        except AudioError as error:
            if self.is_stored and isinstance(error.__cause__, FileNotFoundError | MissingFileError):
                raise AudioError(
                    f"the dataset's audio file {self.clip.url} is missing; restore it, or open the dataset again if it "
                    "has been compacted or overwritten"
                ) from error.__cause__
            raise

    def _check_length(self, decoder: Decoder, storage: Storage) -> None:
        """Check the length of a clip that has no checksum, and will not be decoded to its end."""
        slack = _slack_frames(decoder)
        if self.clip.head_checksum or not self.is_whole or abs(decoder.frames - self.frames) <= slack:
            return
        with open_decoder(self.clip, storage, probed=True) as again:  # The header may have been wrong all along.
            found = count_frames(again, 0, self.frames + slack + 1)
        if abs(found - self.frames) > slack:
            raise self._other_length(found)

    def _share(self, storage: Storage, skipped: int | None, frames: int) -> float:
        """Estimate how much of the clip lies before the end of what is read. It is 0 where that is not known."""
        if self.segment.offset_seconds:
            return 0.0
        if skipped is not None and storage.cache:  # The cache then sees the same requests in every epoch.
            return 1.0
        return ((skipped or 0) + frames) / max(1, self.frames)

    def _other_length(self, found: int) -> AudioError:
        had = f"{self.frames:,} frames ({self.frames / self.sample_rate:,.2f} s)"
        return self.clip.changed(f"it is {'longer' if found > self.frames else 'shorter'} than the {had} that it had")


def read_row(
    clips: Clips,
    row: Mapping[str, Any],
    storage: Storage,
    stretch: Stretch,
    channels: str | int,
    place: np.ndarray | None = None,
) -> tuple[np.ndarray, int]:
    """Decode a row's audio, and return it with its rate. Where a conversion has probed it, it may be given a `place`.

    `channels` is "mean", "keep" or the number of the one to take.
    """
    probed = ProbedClip.of(clips, row)
    if probed:
        return probed.read(storage, stretch, channels, place), probed.sample_rate
    clip, segment = clips.find(row)
    with open_decoder(clip, storage, 0.0 if segment.offset_seconds else 1.0, compiled=True) as decoder:
        rate = decoder.sample_rate
        start = segment.start(rate)
        most = stretch.most_frames(rate)
        slack = segment.slack_frames(rate)
        stop = min(segment.span(rate)[1], start + most + slack + 1) - (0 if slack else 1)
        mixed = [mix_channels(clip, channels, np.empty((0, decoder.channels), np.float32))]
        for block in read_blocks(decoder, start, stop, stretch.most_samples):
            mixed.append(mix_channels(clip, channels, block))
    samples = np.concatenate(mixed, axis=-1)
    if start + samples.shape[-1] < stop:
        segment.require_inside(clip, samples.shape[-1], rate)
    if slack and segment.seconds < math.inf:
        most = min(most, segment.kept(samples.shape[-1], rate))
    return samples[..., : int(min(most, samples.shape[-1]))], rate


def _slack_frames(decoder: Decoder) -> int:
    return round(_LOSSY_SLACK_SECONDS * decoder.sample_rate) if decoder.lossy else 0
