"""A source with its floats at one precision and its ML vectors as arrays, as Petastorm's converter stores them."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.base.arrow import dense_vectors
from petaudio.sources.base import Chunk, Result, Source, Split
from petaudio.sources.tasks import Workload


@dataclasses.dataclass(frozen=True)
class _Recast:
    schema: pa.Schema
    vectors: Collection[str]

    def __call__(self, chunk: Chunk) -> Chunk:
        columns = [
            (dense_vectors(column) if field.name in self.vectors else column).cast(field.type)
            for field, column in zip(self.schema, chunk.table.columns, strict=True)
        ]
        return dataclasses.replace(chunk, table=pa.Table.from_arrays(columns, schema=self.schema))


@dataclasses.dataclass(frozen=True)
class _RecastSplit:
    split: Split
    recast: _Recast

    def read(self) -> Iterator[Chunk]:
        return map(self.recast, self.split.read())


@dataclasses.dataclass(frozen=True)
class _RecastWork:
    work: Callable[[int, Split], Any]
    recast: _Recast

    def __call__(self, number: int, split: Split) -> Any:
        return self.work(number, _RecastSplit(split, self.recast))


class FloatSource:
    """A source whose floats are cast to `dtype`, and whose ML `vectors` become arrays.

    `dtype` is "float32", "float64" or None. Vectors are unpacked here, since serverless Spark has no MLlib.
    """

    def __init__(self, source: Source, dtype: str | None, vectors: Collection[str]) -> None:
        self._source, self.hints, self.in_files = source, source.hints, source.in_files
        self.schema = pa.schema(
            (field.name, _with_precision(pa.list_(pa.float64()) if field.name in vectors else field.type, dtype))
            for field in source.schema
        )
        self._recast = _Recast(self.schema, vectors)

    @property
    def rows(self) -> int:
        return self._source.rows

    def sample(self, rows: int) -> Iterator[Chunk]:
        return map(self._recast, self._source.sample(rows))

    def first_chunks(self, rows: int) -> Iterator[Chunk]:
        return map(self._recast, self._source.first_chunks(rows))

    def process(self, work: Callable[[int, Split], Result], workload: Workload, runner: Any) -> list[Result]:
        return self._source.process(_RecastWork(work, self._recast), workload, runner)


def _with_precision(kind: pa.DataType, dtype: str | None) -> pa.DataType:
    """Give a type at the precision `dtype`. Like Petastorm, change floats and flat arrays, and leave deeper ones."""
    inner = kind.value_type if pa.types.is_list(kind) else kind
    if dtype is None or inner not in (pa.float32(), pa.float64()):
        return kind
    wanted = pa.from_numpy_dtype(np.dtype(dtype))
    return pa.list_(wanted) if pa.types.is_list(kind) else wanted
