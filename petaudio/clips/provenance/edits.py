"""Finding the audio of rows that a conversion has written, and that may have been edited or added to since."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from petaudio.audio.checksum import checksum
from petaudio.audio.codecs.clip import Clip
from petaudio.clips.bounds import ROUNDING_SECONDS, BadValueError, Span
from petaudio.clips.finders import NamedClips, Segment, StoredClips, nemo_segment
from petaudio.clips.provenance.assumed import Assumption
from petaudio.clips.provenance.record import NEMO_BOUNDS, Provenance, hash_of, is_embedded, joined
from petaudio.clips.provenance.recutting import SAME_SECONDS, Recut, clip_header, described, span_of
from petaudio.clips.provenance.replacements import Replacement, find_replacement
from petaudio.clips.provenance.tracing import Traced, trace_named
from petaudio.clips.recordings import AudioForm
from petaudio.clips.windows import ListedWindows, Windows
from petaudio.dataset import columns as stored

# Resampling may make a window this much longer than it was cut.
_SPARE_FRAMES = 2


@dataclasses.dataclass(frozen=True)
class EditedClips:
    """A finder that takes a row's own audio column and bounds over its `audio_*` columns, where those have changed.

    `named` finds the audio that rows name or hold. The table has the columns `names`. Its rows are `segmented` if any
    may be less than its file.
    """

    stored: StoredClips
    named: NamedClips
    assumption: Assumption
    names: tuple[str, ...]
    recut: Recut = dataclasses.field(default_factory=Recut)
    segmented: bool = False

    @property
    def column(self) -> str:
        return self.named.column

    @property
    def columns(self) -> tuple[str, ...]:
        own = [name for name in (stored.PROVENANCE, stored.WINDOW_START) if name in self.names]
        return tuple(dict.fromkeys([*self.stored.columns, *self.named.columns, *self.recut.watched, *own]))

    @property
    def ranged(self) -> bool:
        return self.stored.ranged or self.named.ranged

    def provenance(self, row: Mapping[str, Any]) -> Provenance:
        return Provenance.of(row) or self.assumption.provenance(row)

    def trace(self, row: Mapping[str, Any], folder: str | None, form: AudioForm) -> Traced:
        if row[stored.URI] is None:
            return trace_named(self.named, row, self.named.clip(row, folder), form)
        clip, segment = self.stored.find(row)
        before = self.provenance(row)
        own = own_span(row, before)
        found = Traced(clip, segment, form, before, row[stored.URI] if is_embedded(row) else None, True)
        cutting = self.recut.cutting(row, before, own)
        if cutting:
            found = found._replace(provenance=cutting.provenance)
        span = cutting.span if cutting else None
        is_new_column = before.column != self.column and before.column in self.names
        replacement = find_replacement(self.named, row, folder, before, clip, is_new_column=is_new_column)
        if self.assumption.reads_again(row) and not (cutting or (replacement and replacement.clip.encoded)):
            again = trace_named(self.named, row, replacement.clip if replacement else clip, form)
            return again._replace(same_recording=replacement.same_recording if replacement else True)
        if replacement:
            found, part = self._replaced(found, replacement, row, own)
            span = span or part
        if span:
            found = self._cut(found, span, row, may_go_back=self.recut.counted_from != "clip")
        elif before.window and form.windows and is_one_window(row, form.windows) and not replacement:
            found = found._replace(form=dataclasses.replace(form, windows=None))
        return _without_transcoding_twice(found)

    def _replaced(
        self, found: Traced, replacement: Replacement, row: Mapping[str, Any], own: Span
    ) -> tuple[Traced, Span | None]:
        """Put other audio in a clip's place. If it is of the whole recording, give also the row's span of it."""
        clip, before = replacement.clip, found.provenance
        is_held = clip.encoded is not None
        after = before._replace(zero=0.0, part=False, unplaced=False, file=None, transcode=None)
        if replacement.same_recording:
            after = after._replace(processed=hash_of(clip.url) if clip.encoded is None else checksum(clip.encoded))
        uri = row[stored.URI] if is_held else None
        whole = Traced(clip, Segment(), found.form, after, uri, replacement.same_recording)
        just_the_row = whole._replace(provenance=after._replace(zero=own.start, part=before.part))
        if replacement.is_processed or (is_held and not before.part):
            return just_the_row, None
        if before.part:
            header = self.named.header(clip)
            is_as_long = abs(header.seconds - own.length) <= ROUNDING_SECONDS
            if is_as_long or (is_held and not own.fits(header, exactly=True)):
                return just_the_row, None
        if before.bounds and not before.window and before.bounds_zero >= 0:
            return whole, span_of(before, row)
        return whole, own if before.part else None

    def _cut(self, found: Traced, span: Span, row: Mapping[str, Any], *, may_go_back: bool) -> Traced:
        """Cut a span of the recording: from the clip if it lies in that, and else from the recording's own file."""
        before, header = found.provenance, self.named.header(found.clip)
        inside = Span(span.start - before.zero, span.length)
        is_piece = before.part and (found.uri is not None or before.zero > 0)
        if before.unplaced and may_go_back:
            fits = False
        elif is_piece and before.file:
            fits = inside.end <= header.seconds + SAME_SECONDS or _ends_as_before(before, span, row)
        else:
            fits = inside.fits(header) or (before.bounds == NEMO_BOUNDS and not is_piece)
        if fits and inside.start > -SAME_SECONDS:
            slack = nemo_segment({**before.seen, **row}).slack_seconds if before.bounds == NEMO_BOUNDS else 0.0
            segment = Segment(max(0.0, inside.start), inside.length, slack)
            return found._replace(segment=segment, provenance=before._replace(part=is_piece))
        if is_piece and before.file:
            return self._cut(self._recording(found, row), span, row, may_go_back=False)
        wanted = described(row, before.bounds.columns) if before.bounds else f"its part of {row[stored.URI]}"
        raise BadValueError(
            f"the row is to be seconds {span.start:,.2f} to {span.end:,.2f} of its recording ({wanted}), and its audio "
            f"has seconds {before.zero:,.2f} to {before.zero + header.seconds:,.2f}; correct the row, or convert the "
            "recording itself"
        )

    def _recording(self, found: Traced, row: Mapping[str, Any]) -> Traced:
        """Go back from an embedded clip to the file that it was cut from, which is then given the clip's form."""
        before, relocator = found.provenance, self.stored.relocator
        assert before.file
        offset_bytes, size_bytes, head_checksum, whole_checksum = before.file
        url = relocator.url_of({**row, stored.SIZE_BYTES: size_bytes}) if relocator else row[stored.URI]
        clip = Clip(url, offset_bytes, size_bytes or None, checksum=whole_checksum, head_checksum=head_checksum)
        form = dataclasses.replace(found.form, transcode=joined(before.transcode, found.form.transcode))
        after = before._replace(zero=0.0, part=False, unplaced=False, file=None, transcode=None)
        return Traced(clip, Segment(), form, after, same_recording=True)


def own_span(row: Mapping[str, Any], provenance: Provenance) -> Span:
    """Find the span of its recording that a converted row is."""
    rate, seconds, _ = clip_header(row)
    start_frame = 0 if is_embedded(row) else row.get(stored.START_FRAME) or 0
    return Span(provenance.zero + start_frame / rate, seconds)


def is_one_window(row: Mapping[str, Any], windows: Windows) -> bool:
    """Whether cutting a converted row into windows would give just the clip that it has.

    A piece that was cut at silence is not cut again by the same options. Nothing tells what a function would do.
    """
    if isinstance(windows, ListedWindows):
        return False
    if windows.cut:
        before = Provenance.of(row)
        if not (before and before.silence and before.silence == windows.silence_hash):
            return False
    rate, seconds, _ = clip_header(row)
    spare = _SPARE_FRAMES / rate
    return windows.min_seconds - spare <= seconds <= windows.seconds + spare


def _ends_as_before(provenance: Provenance, span: Span, row: Mapping[str, Any]) -> bool:
    """Whether edited bounds end where they did, which may be past the end of the recording."""
    if provenance.window or not provenance.bounds or provenance.bounds.start not in provenance.seen:
        return False
    then = {**row, **{name: provenance.seen.get(name) for name in provenance.bounds.columns}}
    return math.isclose(span_of(provenance, then).end, span.end)


def _without_transcoding_twice(found: Traced) -> Traced:
    """Keep the bytes of a clip that has the wanted form already, and take no channel of one that was taken before."""
    had, wanted = found.provenance.transcode, found.form.transcode
    if not (had and wanted):
        return found
    if found.segment == Segment() and not found.form.windows and joined(had, wanted) == had:
        wanted = None
    elif had.channels != "keep":
        wanted = dataclasses.replace(wanted, channels="keep")
    return found._replace(form=dataclasses.replace(found.form, transcode=wanted))
