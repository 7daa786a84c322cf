"""The step that draws a crop before its audio is read, so that little more than the crop is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.dataset.columns import ENCODED
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Memory, Step, bind_all
from petaudio.transforms.steps.crops import EXCERPT, Crop, Cut, excerpt_note

# The resampler needs the audio on either side of a sample, as far as this many samples of the lower of its two rates.
_RESAMPLER_MARGIN = 512


@dataclass
class DrawCrop(Step):
    """Note the excerpt of each clip that is needed by the `steps`: loads, any resampling, and then a crop.

    Those steps follow this one, and act on its notes. Where a clip's length is not known, it notes nothing.
    """

    steps: Sequence[Step]

    title = "LoadAudio"
    memory = Memory()

    def bind(self, schema: Schema) -> None:
        *self._before_crop, last = bind_all(self.steps, schema.before)
        assert isinstance(last.step, Crop)
        self._crop = last.step
        schema.draw_key = last.schema.draw_key
        reads = [name for each in self._before_crop for name in each.step.reads or ()]
        self.reads = [name for name in dict.fromkeys(reads) if name in schema.columns and name not in self._crop.names]
        for name in self._crop.names:
            schema[excerpt_note(name)] = Field()

    def lengths(self, shapes: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """Bound the excerpts, by those of a crop from the middle of each clip."""
        found = self._shapes(shapes)
        if not found:
            return None
        clips, whole = found
        notes = {}
        for name, cropped in (self._crop.lengths(whole) or {}).items():
            counts = np.minimum(cropped.lengths, whole[name].lengths)
            excerpts = np.zeros(len(counts), EXCERPT)
            frames = _frames_for(counts, clips[name], whole[name])
            excerpts["frames"] = np.minimum(clips[name].lengths, frames)
            notes[excerpt_note(name)] = excerpts
        return notes

    def run(self, piece: Piece) -> None:
        found = self._shapes(piece.columns)
        if not found or any(name.endswith(ENCODED) for name in piece.written):  # A function has made other clips.
            return
        clips, whole = found
        self._crop.require_whole_transcripts(whole)
        for name, cut in self._crop.draw(piece, whole).items():
            piece.columns[excerpt_note(name)] = _excerpts(cut, clips[name], whole[name])

    def _shapes(self, columns: Mapping[str, Any]) -> tuple[dict[str, Shapes], dict[str, Shapes]] | None:
        """Find the shapes of the crop's fields as they would be loaded, and as they would then reach the crop."""
        known = {name: column for name, column in columns.items() if name not in self._crop.names}
        clips: dict[str, Shapes] = {}
        for step in self._before_crop:
            found = step.lengths(known)
            known.update(found)
            clips = {**found, **clips}
        if not all(name in clips for name in self._crop.names):
            return None
        return clips, {name: known[name] for name in self._crop.names}


def frames_at_start(samples: int, target_rate: int | None, rate: int) -> float:
    """Count the frames of a clip that give so many samples at a target rate, and one more to show that it goes on."""
    if target_rate in (None, rate):
        return samples + 1
    return math.ceil(rate * (samples / (target_rate or rate) + _RESAMPLER_MARGIN / min(rate, target_rate or rate)))


def _rates(clips: Shapes, whole: Shapes) -> tuple[np.ndarray, np.ndarray]:
    assert clips.rates is not None and whole.rates is not None
    return clips.rates, whole.rates


def _margin_and_period(rates: np.ndarray, target_rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the frames that the resampler needs beside a crop, and those after which its grid meets the clip's."""
    margins = np.where(rates == target_rates, 0, -(-_RESAMPLER_MARGIN * rates // np.minimum(rates, target_rates)))
    return margins, rates // np.gcd(rates, target_rates)


def _frames_for(counts: np.ndarray, clips: Shapes, whole: Shapes) -> np.ndarray:
    """Count the frames that are enough for so many resampled samples, wherever they start."""
    if clips is whole:
        return counts
    rates, target_rates = _rates(clips, whole)
    margins, periods = _margin_and_period(rates, target_rates)
    return np.asarray(-(-counts * rates // target_rates) + 2 * margins + periods - 1)


def _excerpts(cut: Cut, clips: Shapes, whole: Shapes) -> np.ndarray:
    excerpts = np.empty(len(cut.starts), EXCERPT)
    excerpts["starts"] = cut.starts
    excerpts["counts"] = cut.counts
    excerpts["lengths"] = cut.lengths
    excerpts["whole"] = whole.lengths
    if clips is whole:
        excerpts["first_frame"] = cut.starts
        excerpts["offset"] = cut.starts
        excerpts["frames"] = cut.counts
        return excerpts
    # An excerpt starts where both grids meet, so that it resamples to the very samples that the whole clip would.
    rates, target_rates = _rates(clips, whole)
    margins, periods = _margin_and_period(rates, target_rates)
    first_frames = np.maximum(0, cut.starts * rates // target_rates - margins) // periods * periods
    excerpts["first_frame"] = first_frames
    excerpts["offset"] = first_frames * target_rates // rates
    excerpts["frames"] = np.minimum(clips.lengths - first_frames, _frames_for(cut.counts, clips, whole))
    return excerpts
