"""Writing a table as the converter does: every row as it is, with no column added."""

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from petaudio.base.checks import require_choice
from petaudio.base.tolerance import Tolerance
from petaudio.base.units import parse_bytes
from petaudio.conversion.engines import LocalEngine, choose_engine
from petaudio.conversion.job import Output, write_dataset
from petaudio.conversion.planning.plan import ReaderOptions, make_plan
from petaudio.conversion.planning.row_size import fit_row_size
from petaudio.conversion.planning.survey import survey
from petaudio.conversion.task import TaskInput
from petaudio.dataset.parquet.writer import GroupRule
from petaudio.dataset.stored import Stored
from petaudio.errors import OptionError
from petaudio.sources.base import Source
from petaudio.sources.given import Reading
from petaudio.sources.opening import is_spark_frame, open_source
from petaudio.sources.preparation import Preparation
from petaudio.sources.tables.floats import FloatSource
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.spec import SPEC_ATTRIBUTES, audio_loader, require_spec

_CODECS = {"uncompressed": "none", "snappy": "snappy", "gzip": "gzip", "lz4": "lz4", "zstd": "zstd"}
_MAX_GROUP_ROWS = 1 << 20


@dataclass(frozen=True)
class MaterializeOptions:
    """The options that a converter's cache is written with.

    Equal options write equal files. `reader` is None where groups are sized by their stored bytes alone.
    """

    group_bytes: int
    compression: str
    dtype: str | None
    spec: Any = field(compare=False)
    spec_values: tuple[Any, ...]
    reader: ReaderOptions | None
    audio: AudioOptions
    storage: Storage

    @classmethod
    def of(
        cls,
        group_bytes: int,
        codec: str | None,
        dtype: str | None,
        spec: Any,
        reader: tuple[int | str | None, int, int],
        audio: tuple[Any, Any],
        storage_options: Mapping[str, Any] | None,
    ) -> "MaterializeOptions":
        group_bytes = parse_bytes(group_bytes, "parquet_row_group_size_bytes")
        codec = str(codec or "uncompressed").lower()
        require_choice("compression_codec", codec, _CODECS)
        if dtype is not None:
            require_choice("dtype", dtype, ("float32", "float64"))
        require_spec(spec)
        budget, workers_count, batch_size = reader
        planned = ReaderOptions(
            parse_bytes("1GiB" if budget is None else budget), workers_count, batch_size, "petastorm"
        )
        values = [] if spec is None else [getattr(spec, name) for name in SPEC_ATTRIBUTES]
        return cls(
            group_bytes,
            _CODECS[codec],
            dtype,
            spec,
            (*values[:1], *map(copy.copy, values[1:])),
            None if spec is None and budget is None else planned,
            AudioOptions.of(*audio),
            Storage(storage_options),
        )


def materialize(table: Any, url: str, options: MaterializeOptions) -> Stored:
    if isinstance(table, list | tuple):
        raise OptionError("df must be a DataFrame or the path of Parquet; for other sources use petaudio.convert")
    on_spark = is_spark_frame(table)
    engine = choose_engine("spark", table) if on_spark else LocalEngine()
    opened = open_source(table, options.storage, Reading(engine), on_spark=on_spark)
    vectors = [field.name for field in table.schema if type(field.dataType).__name__ == "VectorUDT"] if on_spark else []
    source = FloatSource(opened, options.dtype, vectors)
    rows, record = _plan(source, options)
    output = Output(
        url, options.storage, GroupRule(rows, stored_bytes=options.group_bytes), record, options.compression
    )
    return write_dataset(
        source,
        TaskInput(Preparation(None, as_it_is=True), source.schema),
        engine,
        output,
        Tolerance("raise", None),
        progress=False,
    )


def _plan(source: Source, options: MaterializeOptions) -> tuple[int, dict[str, Any] | None]:
    if not options.reader:
        return _MAX_GROUP_ROWS, None
    # Audio matters only to steps that load it. A user's own function finds its files itself.
    audio = options.audio if audio_loader(options.spec) else AudioOptions(None, False)
    size = fit_row_size(survey(source, options.spec, audio, options.storage, as_it_is=True))
    # The clips' lengths are not stored, so every group must have room for the longest.
    flat = dataclasses.replace(size, row_bytes=size.largest_bytes, base_bytes=size.largest_bytes, bytes_per_second=0)
    plan = make_plan(flat, options.reader)
    return plan.rows_per_group, plan.to_dict()
