"""Planning the rows of a group from the size of a row and a reader's budget."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

from petaudio.base.checks import require_choice, require_int
from petaudio.base.display import as_html, as_text
from petaudio.base.units import format_bytes
from petaudio.conversion.planning.row_size import RowSize
from petaudio.dataset.parquet.writer import MAX_STORED_GROUP_BYTES, GroupRule
from petaudio.dataset.summary import source_lines
from petaudio.errors import PetaudioWarning

# What Petastorm 0.13 holds at its peak with a slow consumer; docs/speed.md has the measurements.
_PETASTORM_BATCHES = 4
_PETASTORM_GROUPS_PER_WORKER = 5
_PETASTORM_OTHER_GROUPS = 3
_HEADROOM = 0.1


@dataclass(frozen=True)
class ReaderOptions:
    """The reader that the groups are planned for."""

    memory_budget: int
    workers_count: int
    batch_size: int
    reader: str

    def __post_init__(self) -> None:
        require_int("workers_count", self.workers_count)
        require_int("batch_size", self.batch_size)
        require_choice("reader", self.reader, ("petastorm", "petaudio"))


class RowGroupPlan:
    """A plan of how many rows a Parquet row group may hold, from `petaudio.plan_row_groups`.

    Printing it shows the arithmetic. Give it to `petaudio.convert` as `plan`, or use its `spark_options` with Spark's
    own writer.

    Examples:
        >>> plan = petaudio.plan_row_groups("nsynth/examples.json", petaudio.make_transform_spec("nsynth"))
        >>> print(plan)
        Row groups for petastorm
          ...
          row after the transform     1.96 MiB ...
          memory budget               1.00 GiB
          ...
          rows per group              9 (... MiB / 1.96 MiB)
        >>> df.write.options(**plan.spark_options).parquet("out/plain")  # doctest: +SKIP
    """

    def __init__(self, size: RowSize, options: ReaderOptions, understood: dict[str, Any] | None = None) -> None:
        self._size, self._options, self._understood = size, options, understood or {}

    @property
    def reader(self) -> str:
        """The reader that the plan is for: "petastorm" or "petaudio"."""
        return self._options.reader

    @property
    def memory_budget(self) -> int:
        """The reader's memory that the plan is for, in bytes."""
        return self._options.memory_budget

    @property
    def row_bytes(self) -> int:
        """The size of a row after the transform, in bytes, at the mean clip length."""
        return self._size.row_bytes

    @property
    def rows_per_group(self) -> int:
        """The number of rows that a group may hold.

        `petaudio.convert` ends a group sooner at 64 KiB as stored, so that sorted rows shuffle well, and where rows
        grow with their clips and those are long.
        """
        return max(1, min(self._target_bytes // self.row_bytes, self._most_stored_rows))

    @property
    def spark_options(self) -> dict[str, str]:
        """The options that make Spark's own writer cut groups of `rows_per_group` rows.

        Spark otherwise looks at a group's size only every 100 rows, however small `parquet.block.size` is.
        """
        # Spark's writer leaves any audio in the rows.
        fitting = MAX_STORED_GROUP_BYTES // (self._size.stored_bytes + self._size.clip_bytes)
        rows = str(max(1, min(self.rows_per_group, fitting)))
        return {
            "parquet.block.size": "1",
            "parquet.page.size.row.check.min": rows,
            "parquet.page.size.row.check.max": rows,
        }

    def petastorm_bytes(self, rows_per_group: int) -> int:
        """Predict the memory that Petastorm takes at its peak, with the plan's workers and batch size.

        Args:
            rows_per_group: The number of rows in each group that it reads.

        Returns:
            The memory in bytes.

        Examples:
            >>> plan = petaudio.plan_row_groups("nsynth/examples.json", petaudio.make_transform_spec("nsynth"))
            >>> plan.petastorm_bytes(plan.rows_per_group) < plan.memory_budget < plan.petastorm_bytes(100)
            True
        """
        require_int("rows_per_group", rows_per_group)
        return sum(self._held.values()) + self._groups_held * int(rows_per_group) * self.row_bytes

    @property
    def _most_stored_rows(self) -> int:
        return MAX_STORED_GROUP_BYTES // self._size.stored_bytes

    @property
    def _held(self) -> dict[str, int]:
        """The bytes that Petastorm holds besides its groups."""
        batch_size, workers = self._options.batch_size, self._options.workers_count
        return {
            f"{_PETASTORM_BATCHES} batches of {batch_size}": _PETASTORM_BATCHES * batch_size * self.row_bytes,
            f"scratch for {workers} workers": workers * self._size.scratch_bytes,
        }

    @property
    def _reserved(self) -> dict[str, int]:
        return {f"{_HEADROOM:.0%} headroom": int(_HEADROOM * self.memory_budget), **self._held}

    @property
    def _groups_held(self) -> int:
        return _PETASTORM_GROUPS_PER_WORKER * self._options.workers_count + _PETASTORM_OTHER_GROUPS

    @property
    def _target_bytes(self) -> int:
        """The most that one group may become."""
        if self.reader == "petaudio":
            return self.memory_budget
        return (self.memory_budget - sum(self._reserved.values())) // self._groups_held

    def to_dict(self) -> dict[str, Any]:
        """Give the plan as values that JSON can hold.

        Returns:
            A dict with `rows_per_group`, `target_group_bytes` (the most that a transformed group may take), the
            reader's options, the measured sizes in bytes, `spark_options`, and in `source` how the source was read.
        """
        return {
            "rows_per_group": self.rows_per_group,
            "target_group_bytes": self._target_bytes,
            **dataclasses.asdict(self._options),
            **dataclasses.asdict(self._size),
            "spark_options": self.spark_options,
            "source": self._understood,
        }

    def _lines(self) -> list[tuple[str, str]]:
        size = self._size
        lines = [*source_lines(self._understood), ("row as stored", format_bytes(size.stored_bytes))]
        lines.append(
            ("row after the transform", f"{format_bytes(size.row_bytes)} (measured on {size.measured_rows} rows)")
        )
        lines += [(f"  {name}", format_bytes(field_bytes)) for name, field_bytes in size.field_bytes.items()]
        if size.bytes_per_second:
            growth = f"{format_bytes(size.bytes_per_second)} per second, to {format_bytes(size.largest_bytes)}"
            lines.append(("  grows with the clip", f"{growth}; longer clips get smaller groups"))
        lines.append(("memory budget", format_bytes(self.memory_budget)))
        if self.reader == "petastorm":
            lines += [(f"  - {name}", format_bytes(held)) for name, held in self._reserved.items()]
            share = f"  / {self._groups_held} groups held at once"
            lines.append((share, f"{format_bytes(self._target_bytes)} for one group"))
        quotient = f"{format_bytes(self._target_bytes)} / {format_bytes(size.row_bytes)}"
        if self.rows_per_group == self._most_stored_rows:
            quotient = f"the most that fit {format_bytes(MAX_STORED_GROUP_BYTES)} as stored"
        lines.append(("rows per group", f"{self.rows_per_group:,} ({quotient})"))
        if size.embedded_bytes:
            sizes = f"about {format_bytes(size.embedded_bytes)}, from {format_bytes(size.source_bytes)} in the source"
            lines.append(("all audio as stored", sizes))
        return lines

    def __str__(self) -> str:
        return as_text(f"Row groups for {self.reader}", self._lines())

    def _repr_html_(self) -> str:
        return as_html(f"Row groups for {self.reader}", self._lines())

    def __repr__(self) -> str:
        return (
            f"<petaudio.RowGroupPlan: {self.rows_per_group:,} rows of {format_bytes(self.row_bytes)} for {self.reader}>"
        )


def make_plan(size: RowSize, options: ReaderOptions, understood: dict[str, Any] | None = None) -> RowGroupPlan:
    plan = RowGroupPlan(size, options, understood)
    if options.reader == "petastorm" and plan._target_bytes < size.largest_bytes:
        warnings.warn(
            f"Petastorm cannot read rows of up to {format_bytes(size.largest_bytes)} within "
            f"{format_bytes(options.memory_budget)} with batch_size={options.batch_size} and "
            f"workers_count={options.workers_count}, even one row to a group, so the plan is for petaudio's loader. "
            "Pass reader='petaudio' to say so. To use Petastorm, raise memory_budget, or lower batch_size and "
            "workers_count.",
            PetaudioWarning,
            stacklevel=3,
        )
        return RowGroupPlan(size, dataclasses.replace(options, reader="petaudio"), understood)
    return plan


def recorded_rule(record: dict[str, Any]) -> GroupRule:
    """Turn the record that an index has of a plan into the writer's rule."""
    if "target_group_bytes" not in record:
        return GroupRule(max(1, record["rows_per_group"]))
    limits = record["target_group_bytes"], record["base_bytes"], record["bytes_per_second"]
    # The limit on stored bytes is only for rows far larger than those sampled.
    return GroupRule(max(1, record["rows_per_group"]), *limits, 2 * MAX_STORED_GROUP_BYTES)
