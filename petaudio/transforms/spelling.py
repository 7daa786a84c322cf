"""Finding, when a loader is made, the text that its labels cannot spell."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from petaudio.dataset.characters import rows_with_characters
from petaudio.dataset.stored import Stored
from petaudio.errors import TransformError
from petaudio.transforms.piece import Draws, Failure
from petaudio.transforms.plan import Plan
from petaudio.transforms.run import piece_of, run
from petaudio.transforms.schema import Field
from petaudio.transforms.step import Step
from petaudio.transforms.steps.excerpts import DrawCrop
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.models import MapBatches
from petaudio.transforms.steps.text import MapText, PickText
from petaudio.transforms.steps.tokens import SpellingError, Tokenize

# A function may spell out the suspect characters of every row. Once so many have passed, it is trusted.
_MOST_ROWS = 50_000
_PIECE_ROWS = 1024
# Where a row's text is drawn from several, so many draws are tried.
_DRAWS = 16


def require_spelled(plan: Plan, stored: Stored, allowed_errors: int = 0) -> None:
    """Refuse a dataset in which more rows than are allowed to fail have a spoken character that the labels lack."""
    for number, (step, _) in enumerate(plan.steps):
        if not (isinstance(step, Tokenize) and step.refuses_characters):
            continue
        steps = _text_steps(plan, number)
        if not steps:
            continue
        failures = _failures(Plan(steps, plan.start, [step.into]), step, stored)
        first = None
        for count, (row, error) in enumerate(failures, 1):
            first = first or f"{stored.where(row)}: {error}"
            if count > allowed_errors:
                raise TransformError(first)


def _text_steps(plan: Plan, last: int) -> Sequence[Step]:
    """List the steps that decide the text which a step gets, and that step; or none, if they need audio or a model."""
    steps = []
    needs_audio = False
    for each in plan.steps[: last + 1]:
        needs_audio |= isinstance(each.step, LoadAudio | DrawCrop)
        if isinstance(each.step, MapBatches) and not needs_audio:
            return ()
        if not needs_audio or isinstance(each.step, PickText | MapText | Tokenize):
            steps.append(each.step)
        elif each.step.drops_rows or each.schema.has_undeclared_outputs or _writes_text(each.schema.written):
            return ()
    return steps


def _writes_text(written: Mapping[str, Field]) -> bool:
    return any(field.dtype is not None and np.dtype(field.dtype).kind in "UO" for field in written.values())


def _failures(plan: Plan, tokenize: Tokenize, stored: Stored) -> Iterator[tuple[int, Exception]]:
    """Run a plan on the rows whose stored text has a suspect character, and yield those that cannot be spelled."""
    read = {name for each in plan.steps for name in each.reads if name in plan.columns}
    tried = 0
    for numbers, table in rows_with_characters(stored, sorted(read), tokenize.lacks, plan.columns):
        for start in range(0, len(numbers), _PIECE_ROWS):
            keys = numbers[start : start + _PIECE_ROWS]
            errors = _spelling_errors(plan, table.slice(start, _PIECE_ROWS), keys)
            yield from ((int(keys[row]), errors[row]) for row in sorted(errors))
            tried += len(keys)
            if tried >= _MOST_ROWS:
                return


def _spelling_errors(plan: Plan, table: pa.Table, keys: np.ndarray) -> dict[int, Exception]:
    failures: list[Failure] = []
    for seed in range(_DRAWS):
        piece = piece_of(plan, table, Draws(seed, 0, keys))
        run(plan, piece)
        failures += piece.failures
        if not piece.has_drawn:
            break
    return {each.position: each.error for each in failures if isinstance(each.error, SpellingError)}
