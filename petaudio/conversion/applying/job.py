"""Binding a spec to each kind of rows that `petaudio.apply` takes, and running it where they are."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.base.arrow import to_pandas
from petaudio.conversion.applying.applier import EXECUTOR_ROW_BYTES, Applier, OnFailure, refuse_row
from petaudio.conversion.applying.extras import Extras
from petaudio.conversion.applying.segments import Segmenter
from petaudio.conversion.applying.stored import StoredWork, read_rows
from petaudio.conversion.engines import Engine
from petaudio.dataset import columns
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.mixture import with_row_index
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.sources.tables.memory import TableSource
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.compile import compile_spec
from petaudio.transforms.schema import Inputs, list_columns
from petaudio.transforms.spec import audio_loader
from petaudio.transforms.steps.columns import Relocate
from petaudio.transforms.steps.crops import CropOrPad

_SAMPLE_ROWS = 64


@dataclass(frozen=True)
class Applying:
    """A spec and the options to apply it with. If it `skips`, a row that fails is left out."""

    spec: Any
    seed: int
    skips: bool
    audio: AudioOptions
    storage: Storage

    def to_table(self, table: pa.Table) -> pa.Table:
        table = table.cast(TableSource(table).schema)
        applier = self._bind(table, self._inputs(table), np.inf)
        schema = applier.output_schema(_as_bound(applier, table))
        keys = np.arange(table.num_rows)
        return self._gathered(schema, lambda on_failure: applier.tables(table, keys, schema, on_failure))

    def to_frame(self, frame: Any) -> Any:
        from petaudio.base.spark import limited
        from petaudio.conversion.applying.spark import apply_to_frame, readable
        from petaudio.sources.tables.dataframe import DataFrameSource

        sample = DataFrameSource(readable(limited(frame, _SAMPLE_ROWS))).head(_SAMPLE_ROWS)
        applier = self._bind(sample, self._inputs(sample), EXECUTOR_ROW_BYTES)
        schema = applier.output_schema(_as_bound(applier, sample))
        return apply_to_frame(frame, sample.select(applier.columns).schema, applier, schema, skips=self.skips)

    def to_dataset(self, stored: Stored, engine: Engine) -> Any:
        """Give a Spark or a pandas DataFrame that an update of the dataset takes as it is."""
        numbered = with_row_index(stored, of_whole=True)
        applier = self._bind_stored(numbered, EXECUTOR_ROW_BYTES if engine.name == "spark" else np.inf)
        sample = read_rows(numbered, applier.columns, _SAMPLE_ROWS)
        schema = applier.output_schema(_as_bound(applier, sample))
        timed = [name for name in applier.unwritten_timed() if name in stored.index.schema.names]
        _refuse_moved_times(applier, [name for name in schema.names if name not in timed])
        applier = dataclasses.replace(applier, left_out=tuple(timed))
        schema = pa.schema(field for field in schema if field.name not in timed)
        work = StoredWork(stored, numbered, applier, schema)
        if engine.name == "spark":
            from petaudio.conversion.applying.spark import apply_to_dataset

            return apply_to_dataset(work, engine, skips=self.skips)
        table = self._gathered(work.schema, lambda report: work.task(0, stored.rows, report)())
        return to_pandas(table)

    def _inputs(self, table: pa.Table) -> Inputs:
        audio = self.audio
        column = audio.choose_column(self.spec, table) if audio_loader(self.spec) else None
        lists = list_columns(table.schema)
        return Inputs(table.column_names, column, audio.root, os.getcwd(), self.storage, audio.path_map, lists=lists)

    def _bind_stored(self, stored: Stored, most_row_bytes: float) -> Applier:
        schema = stored.index.schema
        names = schema.names
        hidden = {prefix + name for prefix in columns.pointer_prefixes(names) for name in columns.POINTER_COLUMNS}
        hidden |= {prefix + columns.ENCODED for prefix in columns.audio_prefixes(names)}
        inputs = dataclasses.replace(self.audio.inputs(self.spec, stored), hidden=frozenset(hidden))
        if not columns.has_stored_audio(names):
            applier = self._bind(read_rows(stored, names, _SAMPLE_ROWS), inputs, most_row_bytes)
        elif self.audio.segments:
            raise OptionError(f"the rows of {stored.url} are cut already; to cut them again, pass them as a table")
        else:
            applier = self._bind_as_it_is(schema, inputs, most_row_bytes)
        as_stored = [schema.field(columns.ROW_INDEX)]
        # An update refuses another path than the stored one, though the audio has moved since.
        is_relocated = any(isinstance(each.step, Relocate) for each in applier.transform.steps)
        if is_relocated and columns.URI in applier.transform.outputs:
            as_stored.append(schema.field(columns.URI))
        extras = dataclasses.replace(applier.extras, as_stored=tuple(as_stored), for_update=True)
        return dataclasses.replace(applier, extras=extras)

    def _bind(self, sample: pa.Table, inputs: Inputs, most_row_bytes: float) -> Applier:
        """Bind the spec to rows like a sample's, or to the segments that they are cut into."""
        loader = audio_loader(self.spec)
        segmenter = None
        if loader:
            is_converted = columns.has_stored_audio(inputs.names)
            root = inputs.audio_root or (None if is_converted or loader.audio_root else inputs.default_root)
            audio = dataclasses.replace(self.audio, root=root, column=inputs.audio_column)
            segmenter = Segmenter.of(sample, self.spec, audio, inputs.storage)
        if not segmenter:
            return self._bind_as_it_is(sample.schema, inputs, most_row_bytes)
        schema = segmenter.schema
        column = inputs.audio_column and segmenter.preparation.stored_name(inputs.audio_column)
        inputs = Inputs(schema.names, column, None, inputs.default_root, inputs.storage, lists=list_columns(schema))
        return dataclasses.replace(self._bind_as_it_is(schema, inputs, most_row_bytes), segmenter=segmenter)

    def _bind_as_it_is(self, schema: pa.Schema, inputs: Inputs, most_row_bytes: float) -> Applier:
        applier = make_applier(self.spec, inputs, self.seed, most_row_bytes)
        return dataclasses.replace(applier, extras=Extras.of(self.spec, schema, inputs.audio_column))

    def _gathered(self, schema: pa.Schema, run: Callable[[OnFailure], Iterable[pa.Table]]) -> pa.Table:
        """Do the work in this process, and warn of the rows that it leaves out."""
        left_out: list[str] = []
        tables = run((lambda message, _: left_out.append(message)) if self.skips else refuse_row)
        result = pa.concat_tables([schema.empty_table(), *tables])
        if left_out:
            message = f"{len(left_out):,} row(s) were left out. The first: {left_out[0]}"
            warnings.warn(message, PetaudioWarning, stacklevel=4)
        return result


def make_applier(spec: Any, inputs: Inputs, seed: int, most_row_bytes: float) -> Applier:
    if most_row_bytes < np.inf:  # A clip of unknown length is held twice as it is decoded.
        inputs = dataclasses.replace(inputs, most_samples=int(most_row_bytes // 8))
    return Applier(compile_spec(spec, inputs), seed, audio_loader(spec) is not None, most_row_bytes)


def _refuse_moved_times(applier: Applier, outputs: Iterable[str]) -> None:
    """Refuse to give an update a timed column whose times are those of audio that the dataset does not have."""
    end = applier.transform.schema
    timed = [name for name in outputs if name in end.timed]
    for step, schema in applier.transform.steps:
        keeps_start = isinstance(step, CropOrPad) and not step.random
        if timed and end.recording in schema.moved and not keeps_start:
            raise OptionError(
                f"{step.title} moves the audio in time, so the times in {timed[0]!r} would not be the recording's; "
                "leave that step out, or convert with windows= to get shorter rows"
            )


def _as_bound(applier: Applier, table: pa.Table) -> pa.Table:
    """Give some of a table's rows as the applier's transform gets them, to learn types from."""
    if not applier.segmenter:
        return table
    parts = applier.segmenter.cut(table.slice(0, _SAMPLE_ROWS), lambda position, error: None)
    return pa.concat_tables([applier.segmenter.schema.empty_table(), *(rows for rows, _ in parts)])
