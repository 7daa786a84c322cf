"""Petastorm's description of a transform."""

from collections.abc import Callable, Sequence
from typing import Any

from petaudio.base.checks import require_names
from petaudio.errors import OptionError

SPEC_ATTRIBUTES = ("func", "edit_fields", "removed_fields", "selected_fields")


class TransformSpec:
    """A function over a few rows, and the fields that it changes. The arguments are Petastorm's.

    `func` takes a pandas DataFrame and must treat its rows independently. It returns a DataFrame, or a dict of
    arrays or lists with one entry per row; it may drop or add rows. `edit_fields` declares what it writes, as
    `(name, numpy_dtype, shape, nullable)` with None for an axis that varies. `removed_fields` are left out of
    the batch; or else `selected_fields` are the batch, in that order.
    """

    def __init__(
        self,
        func: Callable[[Any], Any] | None = None,
        edit_fields: Sequence[Sequence[Any]] | None = None,
        removed_fields: Sequence[str] | None = None,
        selected_fields: Sequence[str] | None = None,
    ) -> None:
        if func is not None and not callable(func):
            raise OptionError(f"func={func!r:.80} must be a function; for a recipe or steps use make_transform_spec")
        if removed_fields is not None and selected_fields is not None:
            raise OptionError("removed_fields and selected_fields exclude each other; give one of them")
        for entry in edit_fields or ():
            if not (isinstance(entry, tuple | list) and len(entry) >= 3 and isinstance(entry[2], tuple | list | None)):
                raise OptionError(f"edit_fields has {entry!r}; write each as (name, numpy_dtype, shape, nullable)")
        self.func = func
        self.edit_fields = list(edit_fields or ())
        self.removed_fields = list(require_names("removed_fields", removed_fields or ()))
        self.selected_fields = (
            None if selected_fields is None else list(require_names("selected_fields", selected_fields))
        )
