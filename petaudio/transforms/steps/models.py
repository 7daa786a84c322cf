"""The step that runs a model on several rows at once."""

import copy
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import cachetools
import numpy as np

from petaudio.base.checks import require_flag, require_int, require_names
from petaudio.errors import OptionError, TransformError, reason_of
from petaudio.transforms.piece import Piece, StoppedError
from petaudio.transforms.rows import Row, rows_of
from petaudio.transforms.step import Step
from petaudio.transforms.values import from_python

# Spark sends a step anew with each task, so a worker keeps the models of the last few.
_MODELS_KEPT = 4
_NOT_LISTS = (str, bytes, Mapping, set, frozenset)


class _Model:
    """What a function `setup` returns, which is made once in each process and used by one thread at a time."""

    def __init__(self, setup: Callable[[], Any] | None, key: str | None = None) -> None:
        self._setup = setup
        self._key = key or uuid.uuid4().hex
        self._loaded: list[Any] = []
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._setup, self._key)

    def get(self) -> Any:
        if self._setup and not self._loaded:
            try:
                self._loaded.append(self._setup())
            except Exception as error:
                raise OptionError(f"the setup of MapBatches failed with {reason_of(error)}; correct it") from error
        return self._loaded[0] if self._loaded else None


@cachetools.cached(cachetools.LRUCache(_MODELS_KEPT), key=lambda setup, key: key, lock=threading.Lock())
def _received(setup: Callable[[], Any] | None, key: str) -> _Model:
    return _Model(setup, key)


@dataclass
class MapBatches(Step):
    """Call a function of yours on several rows at once, to run a model on them.

    In `petaudio.apply`, it gets rows of similar length, which are chosen among up to 16 batches, and the results keep
    the rows' order. In a loader, it gets runs of a batch's rows. One thread at a time calls it. If it raises, the rows
    are halved and tried again, until the row to blame stands alone; that row fails, and the others go on.

    Args:
        function: A function `(columns, model)`. `columns` has a list for each field, with one value for each row and
            no padding. It returns a dict with a list, an array or a tensor for each field to set, in the same order.
        setup: A function of no arguments that returns the `model`. It is called once in each process that has rows
            to do, such as a Python worker of Spark's, and may put the model on that machine's GPU. By default the
            model is None.
        batch_size: The most rows in one call, 16 by default.
        writes: What the function returns, as `{name: (dtype, shape)}` with None for an axis that varies, and `str` as
            the dtype of text. With this, the function sees each row once, unless it raises. Without it, the
            default, it is also called on a few rows to learn that, on the driver too.
        reads: The fields that the function uses, so that other columns need not be read. By default every column is.
        before_features: Where the function runs if it stands beside a recipe; see `Map`. None by default.

    Examples:
        >>> def scale(columns, factor):
        ...     return {"samples": [factor * len(audio) for audio in columns["audio"]]}
        >>> step = steps.MapBatches(scale, setup=lambda: 2, writes={"samples": (np.int64, ())})
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), step], removed_fields=["audio"])
        >>> petaudio.apply(dataset.to_pandas(), spec)["samples"][:2].tolist()
        [32000, 35200]
    """

    function: Callable[[dict[str, list[Any]], Any], Mapping[str, Any]]
    _: KW_ONLY
    setup: Callable[[], Any] | None = None
    batch_size: int = 16
    writes: Mapping[str, tuple[Any, Sequence[int | None]]] | None = None
    reads: Sequence[str] | None = None
    before_features: bool | None = None

    augments = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise OptionError(f"MapBatches takes a function of (columns, model), not {self.function!r:.60}")
        if self.setup is not None and not callable(self.setup):
            raise OptionError(f"setup={self.setup!r:.60} must be a function that returns the model")
        require_int("batch_size", self.batch_size)
        if self.before_features is not None:
            require_flag("before_features", self.before_features)
        if self.reads is not None:
            self.reads = require_names("reads", self.reads)
        name = getattr(self.function, "__name__", type(self.function).__name__)
        self.title = "MapBatches" if name == "<lambda>" else f"MapBatches({name})"
        self._model = _Model(self.setup)

    def run(self, piece: Piece) -> None:
        given = rows_of(piece)
        results: dict[int, Any] = {}
        if piece.draws.largest and self.writes is not None:
            results = dict.fromkeys(range(len(given)), self._stand_ins())
        else:
            order = sorted(range(len(given)), key=lambda number: -self._length(given[number], piece))
            for start in range(0, len(order), self.batch_size):
                results |= self._results(piece, given, order[start : start + self.batch_size])

        def result_of(row: Row, number: int) -> Any:
            if isinstance(results[number], Exception):
                raise results.pop(number)
            return results.pop(number)

        self._take_results(piece, given, {}, result_of)

    def _length(self, row: Row, piece: Piece) -> int:
        """Measure a row by its audio, or else by its largest value."""
        recording = piece.schema.recording
        names = self.reads or ([recording] if recording and recording in row else list(row))
        values = [row.get(name) for name in names]
        arrays = [value.size for value in values if isinstance(value, np.ndarray)]
        return max(arrays or [len(value) for value in values if isinstance(value, str | list)], default=0)

    def _results(self, piece: Piece, given: Sequence[Row], numbers: Sequence[int]) -> dict[int, Any]:
        """Give the fields of some rows by their numbers, or the error of each that is to blame for one."""
        if piece.stopped():
            raise StoppedError
        try:
            return dict(zip(numbers, self._call([given[number] for number in numbers]), strict=True))
        except OptionError:
            raise
        except Exception as error:
            if len(numbers) == 1:
                return {numbers[0]: error}
        half = len(numbers) // 2
        return self._results(piece, given, numbers[:half]) | self._results(piece, given, numbers[half:])

    def _call(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        names = dict.fromkeys(name for row in rows for name in row)
        # The function may change its arrays in place, and rows are tried again if it raises.
        columns = {name: [copy.deepcopy(row.get(name)) for row in rows] for name in names}
        with self._model.lock:
            returned = self.function(columns, self._model.get())
            if not isinstance(returned, Mapping):
                raise TransformError(f"{self.title} returned {type(returned).__name__}; return a dict of lists")
            results: list[dict[str, Any]] = [{} for _ in rows]
            for name, column in returned.items():
                count = len(column) if hasattr(column, "__len__") and not isinstance(column, _NOT_LISTS) else None
                if count != len(rows):
                    raise OptionError(
                        f"{self.title} returned {column!r:.40} as {name!r} for {len(rows)} row(s); return a list with "
                        "one value for each row"
                    )
                for result, value in zip(results, map(from_python, column), strict=True):
                    self._require_declared_shape(name, value)
                    # The function may use the same memory for its next batch.
                    result[name] = value.copy() if isinstance(value, np.ndarray) else value
        return results

    def _require_declared_shape(self, name: str, value: Any) -> None:
        if not self.writes or name not in self.writes or not isinstance(value, np.ndarray) or not value.size:
            return
        shape = self.writes[name][1]
        fits = all(size in (None, own) for size, own in zip(shape, value.shape, strict=False))
        if len(shape) != value.ndim or not fits:
            raise TransformError(
                f"{self.title} gave {name!r} the shape {value.shape}, and `writes` declares {tuple(shape)}; correct "
                "either, with None for an axis that varies"
            )

    def _stand_ins(self) -> dict[str, Any]:
        """Make a value of each declared type, for a row that is only being measured."""
        fields = {}
        for name, (dtype, shape) in (self.writes or {}).items():
            ones = np.ones([1 if size is None else size for size in shape], dtype)
            fields[name] = ones.tolist() if ones.dtype.kind in "US" else ones[()]
        return fields
