"""The shapes of a transform's arrays for some rows, found before any audio is read."""

from typing import NamedTuple

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.transforms.steps.base import Known
from petaudio.transforms.transform import Transform


class Lengths(NamedTuple):
    """The shapes of the `outputs` that lengths can tell, and bytes for each row.

    `scratch_bytes` are of arrays that cannot be written straight into the batch, and `all_bytes` of all that steps
    write. `temporary_bytes` are taken for a moment, for one row at a time.
    """

    outputs: dict[str, Shapes]
    scratch_bytes: np.ndarray
    all_bytes: np.ndarray
    temporary_bytes: np.ndarray


def find_lengths(transform: Transform, columns: Known, rows: int, first_step: int = 0) -> Lengths:
    """Follow the shapes of some rows through the steps from `first_step` on, which they reach with `columns`."""
    known, written = dict(columns), []
    for number in range(first_step, len(transform.steps)):
        step, described = transform.steps[number], transform.described[number]
        found = dict(step.output_shapes(known))
        for name, field in described.items() if not step.calls_user_code else ():
            if name not in found and field.shape and field.fixed:
                found[name] = Shapes.alike(rows, field.shape, np.dtype(field.dtype))  # type: ignore[arg-type]
        written += [(number, name, shapes) for name, shapes in found.items() if shapes is not known.get(name)]
        for name in (*described, *(transform.replaced if step.writes_more else ())):
            known.pop(name, None)
        known.update(found)
    outputs = {name: known[name] for name in transform.outputs if isinstance(known.get(name), Shapes)}
    scratch, total, temporary = np.zeros((3, rows), np.int64)
    for number, name, shapes in written:
        size, final = size_bytes(shapes), outputs.get(name) if number >= transform.first_in_place else None
        total += size
        if final is not shapes and not (final and fits(shapes, final)):
            scratch += size
        if transform.steps[number].copies_rows:
            np.maximum(temporary, 2 * size, out=temporary)
    return Lengths(outputs, scratch, total, temporary)


def size_bytes(shapes: Shapes) -> np.ndarray:
    return shapes.heights * shapes.lengths * shapes.dtype.itemsize


def fits(shapes: Shapes, room: Shapes) -> bool:
    """Whether every row fits the memory of the same row in `room`."""
    return shapes.leading == room.leading and True not in (shapes.lengths > room.lengths).tolist()
