"""A source row's audio with its place in the recording, from before it is cut until it is stored."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from petaudio.audio.codecs.clip import Clip
from petaudio.clips import nemo
from petaudio.clips.finders import NamedClips, Segment
from petaudio.clips.provenance.record import NEMO_BOUNDS, Provenance, hash_of, joined
from petaudio.clips.recordings import AudioForm, Cut
from petaudio.dataset import columns as stored


class Traced(NamedTuple):
    """A row's `segment` of a `clip`, the `form` to store it in, and the `provenance` of the clip.

    A clip that stands in for the row's own file keeps that file's `uri`. The row keeps the recording id that it has,
    if the clip is still of the `same_recording`.
    """

    clip: Clip
    segment: Segment
    form: AudioForm
    provenance: Provenance
    uri: str | None = None
    same_recording: bool = False

    def stored_values(self, cut: Cut, window_start: float | None) -> dict[str, Any]:
        """Complete what probing has found of a cut, which counts from the clip, with what is known of the recording.

        A row that is no window keeps the `window_start` that it came with.
        """
        before, values = self.provenance, cut.values
        start = before.zero + values[stored.WINDOW_START]
        uri = self.uri or self.clip.url
        window = before.window or self.form.windows is not None
        after = before._replace(part=before.part or cut.is_part, window=window, uri_hash=hash_of(uri))
        if self.form.windows:  # The row's duration does not go to its windows.
            after = after._replace(seen={name: each for name, each in after.seen.items() if name != nemo.DURATION})
            after = after._replace(silence=self.form.windows.silence_hash)
        if self.form.embed:
            after = self._embedded(after, cut)._replace(zero=start)
        return values | {
            stored.URI: uri,
            stored.WINDOW_START: start if window else window_start,
            stored.PROVENANCE: after.to_text(),
        }

    def _embedded(self, provenance: Provenance, cut: Cut) -> Provenance:
        clip, transcode = self.clip, joined(provenance.transcode, self.form.transcode)
        if transcode and cut.is_part and not self.form.transcode:
            transcode = dataclasses.replace(transcode, format="wav")
        file = provenance.file
        if clip.encoded is None and not self.uri and not provenance.zero:
            file = (
                clip.offset_bytes,
                clip.size_bytes or 0,
                cut.values[stored.HEAD_CHECKSUM],
                cut.values[stored.CHECKSUM],
            )
        return provenance._replace(transcode=transcode, file=file)


def trace_named(clips: NamedClips, row: Mapping[str, Any], clip: Clip, form: AudioForm) -> Traced:
    """Cut a row's clip as if no conversion had seen it."""
    segment = clips.segment(row, clip)
    provenance = Provenance(bounds=NEMO_BOUNDS if clips.by_offset else None)
    if clips.bounds:
        header = clips.header(clip)
        # The bounds of a clip that was cut beforehand count from before its start.
        zero = segment.offset_seconds - clips.bounds.span(row, header).start
        rate = header.sample_rate if clips.bounds.unit == "samples" else 0
        provenance = Provenance(bounds=clips.bounds, bounds_rate=rate, bounds_zero=zero)
    return Traced(clip, segment, form, provenance, same_recording=clip.encoded is not None)
