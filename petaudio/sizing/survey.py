"""A look at a sample of a source: where its audio is, and what the transform makes of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.dataset.columns import clip_seconds
from petaudio.dataset.rejects import Place, Reject
from petaudio.errors import SourceError, TransformError
from petaudio.sizing.measure import MeasuredRow, measure
from petaudio.sources.base import Chunk, Source, spread
from petaudio.sources.preparation import Preparation, make_locator
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.factory import audio_loader, bind, require_spec
from petaudio.transforms.transform import Inputs, Transform

_PROBED_ROWS = 128
_MEASURED_ROWS = 12
_LONGEST_ROWS = 4


@dataclass(frozen=True)
class Survey:
    """`sample` has the stored schema; `rejects` are the sampled rows that did not get that far."""

    preparation: Preparation
    transform: Transform
    sample: pa.Table
    places: list[Place]
    rejects: list[Reject]

    def measure(self) -> list[MeasuredRow]:
        """The rows that gave output, among some from all over the sample and its longest clips."""
        if not self.sample.num_rows and self.rejects and self.transform.computes:
            raise SourceError(
                f"none of the {len(self.rejects)} rows sampled from all over the source can be used, so there is "
                f"nothing to measure. The first: {self.rejects[0]}"
            )
        longest = np.argsort(-clip_seconds(self.sample), kind="stable")[:_LONGEST_ROWS].tolist()
        chosen = sorted({*spread(self.sample.num_rows, _MEASURED_ROWS), *longest})
        for rows in (chosen, range(self.sample.num_rows)):  # A filter may have dropped all of the first choice.
            measured = measure(self.transform, (self.sample.slice(row, 1) for row in rows))
            if usable := [row for row in measured if row.output_rows]:
                return usable
            if measured and all(row.error for row in measured):
                error = measured[0].error
                raise TransformError(
                    f"the transform failed on every sampled row. The first: {self.places[rows[0]]}: "
                    f"{type(error).__name__}: {error}"
                ) from error
        if self.sample.num_rows:
            raise TransformError(
                f"the transform dropped all {self.sample.num_rows} sampled rows, so there is nothing to measure; "
                "size it without its filter, or set rows_per_group"
            )
        return []


def survey(source: Source, spec: Any, audio: AudioOptions, storage: Storage, *, in_files: bool = False) -> Survey:
    """Without a root, relative paths start beside a source that is `in_files`, else at the working directory."""
    require_spec(spec)
    chunks = list(source.sample(_PROBED_ROWS))
    raw = Chunk(
        pa.concat_tables([source.schema.empty_table(), *(chunk.table for chunk in chunks)]).combine_chunks(),
        [place for chunk in chunks for place in chunk.places],
        [reject for chunk in chunks for reject in chunk.rejects],
    )
    loader = audio_loader(spec)
    root = audio.root or (str(loader.audio_root) if loader and loader.audio_root else None)
    column = audio.choose_column(spec, raw.table)
    locator = make_locator(source.schema, column, root, storage) if column else None
    names = Preparation(locator).schema(source.schema).names
    transform = bind(spec, Inputs(names, column, audio.root, root, storage))
    required = [name for name in dict.fromkeys(transform.required) if name in source.schema.names and name != column]
    preparation = Preparation(locator, required, beside_source=in_files and not root)
    sample = preparation.apply(raw)
    return Survey(preparation, transform, sample.table, list(sample.places), list(sample.rejects))
