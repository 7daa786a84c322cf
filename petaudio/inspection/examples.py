"""A few rows from all over a dataset, with the start of their audio."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.dataset.columns import (
    AUDIO_TYPES,
    PROBED_COLUMNS,
    SAMPLE_RATE,
    audio_prefixes,
    has_stored_audio,
    is_bookkeeping,
)
from petaudio.dataset.parquet.reader import RowReader
from petaudio.dataset.stored import Stored
from petaudio.sources.base import spread
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.compile import compile_spec
from petaudio.transforms.factory import make_transform_spec
from petaudio.transforms.piece import Draws
from petaudio.transforms.run import piece_of, run
from petaudio.transforms.steps.load import LoadAudio

# A notebook keeps a few megabytes of output at most.
HEARD_SECONDS = 10


@dataclass(frozen=True)
class Example:
    """A row to show, with the start of its audio. Where the row's audio cannot be read, `fault` says why."""

    number: int
    values: dict[str, Any]
    samples: np.ndarray | None = None
    sample_rate: int = 0
    fault: str = ""


def find_examples(stored: Stored, count: int, audio: AudioOptions) -> list[Example]:
    names = stored.index.schema.names
    spec = make_transform_spec([LoadAudio(max_seconds=HEARD_SECONDS)], keep=[])
    transform = compile_spec(spec, audio.inputs(spec, stored)) if has_stored_audio(names) else None
    hidden = {prefix + name for prefix in audio_prefixes(names) for name in AUDIO_TYPES if name not in PROBED_COLUMNS}
    shown = [name for name in names if name not in hidden and not is_bookkeeping(name)]
    examples = []
    with RowReader(stored, names) as reader:
        for number in sorted(set(map(int, spread(stored.rows, count)))) if count else ():
            table = reader.read(number, number + 1)
            values = table.select(shown).to_pylist()[0]
            if not transform:
                examples.append(Example(number, values))
                continue
            piece = piece_of(transform, table.select(transform.columns), Draws(0, 0, np.zeros(1, np.int64)))
            run(transform, piece)
            if len(piece):
                examples.append(Example(number, values, piece.values("audio")[0], values[SAMPLE_RATE]))
            else:
                examples.append(Example(number, values, fault=" ".join(str(each.error) for each in piece.failures)))
    return examples
