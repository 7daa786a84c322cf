"""The part of Petastorm's Unischema that plain Parquet needs, and the refusal of the rest."""

import decimal
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from petaudio.base.arrow import LIST_TYPES
from petaudio.dataset.columns import public_schema
from petaudio.dataset.parquet.files import open_parquet, reading
from petaudio.dataset.stored import Stored
from petaudio.errors import DatasetError, OptionError
from petaudio.storage import urls
from petaudio.transforms.schema import Inputs

_SCHEMA_KEY = b"dataset-toolkit.unischema.v1"
_HOW_TO_MOVE = (
    "a Unischema is stored as a pickle, which petaudio never loads. Read such a store once with Petastorm's own "
    "make_reader, write its rows as plain Parquet (docs/petastorm.md has the script), and read that with "
    "make_batch_reader"
)


class UnischemaField(NamedTuple):
    """The description of one field, as `reader.schema` gives it and as `edit_fields` and `schema_fields` accept it.

    Attributes:
        name: The field's name.
        numpy_dtype: The type of its values.
        shape: The shape of one row's value, with None for an axis that varies.
        codec: Ignored, since plain Parquet needs none.
        nullable: Whether a value may be missing. It is False by default.

    Examples:
        >>> from petaudio.unischema import UnischemaField
        >>> UnischemaField("mel", np.float32, (80, 100)).shape
        (80, 100)
    """

    name: str
    numpy_dtype: Any
    shape: tuple[int | None, ...]
    codec: Any = None
    nullable: bool = False


class Schema:
    """The fields of a reader: in the dict `fields`, and each as an attribute."""

    def __init__(self, fields: Sequence[UnischemaField]) -> None:
        vars(self).update(by_name := {field.name: field for field in fields})
        self.fields = by_name

    def __repr__(self) -> str:
        return f"Schema({list(self.fields.values())})"


def edit_field(name: str, numpy_dtype: Any, shape: Sequence[int | None], nullable: bool = False) -> tuple[Any, ...]:
    """Describe a field that a `TransformSpec`'s function writes, for its `edit_fields`.

    Args:
        name: The field's name.
        numpy_dtype: The type of its values.
        shape: The shape of one row's value, with None for an axis that varies.
        nullable: Whether a value may be missing. It is False by default.

    Returns:
        The four arguments as a tuple.

    Examples:
        >>> from petaudio.transform import edit_field
        >>> edit_field("mel", "float32", (80, 100))
        ('mel', 'float32', (80, 100), False)
    """
    return name, numpy_dtype, shape, nullable


def make_reader(*args: Any, **kwargs: Any) -> NoReturn:
    """Refuse to read a Unischema store, with an error that says how to move its data.

    Args:
        *args: Petastorm's arguments, which are not read.
        **kwargs: Petastorm's arguments, which are not read.

    Examples:
        >>> try:
        ...     petaudio.make_reader("file:///data/store")
        ... except petaudio.PetaudioError as error:
        ...     "make_batch_reader" in str(error)
        True
    """
    raise OptionError(f"make_reader is not supported: {_HOW_TO_MOVE}")


def Unischema(*args: Any, **kwargs: Any) -> NoReturn:
    """Refuse to make a Unischema, with an error that says how to move such data.

    Args:
        *args: Petastorm's arguments, which are not read.
        **kwargs: Petastorm's arguments, which are not read.

    Examples:
        >>> from petaudio.unischema import Unischema
        >>> try:
        ...     Unischema("Images", [])
        ... except petaudio.PetaudioError as error:
        ...     "plain Parquet" in str(error)
        True
    """
    raise OptionError(f"Unischema is not supported: {_HOW_TO_MOVE}")


def refuse_unischema_store(stored: Stored) -> None:
    """Refuse a folder that Petastorm's `materialize_dataset` wrote, whose arrays and images are encoded as bytes."""
    url = urls.join(stored.url, "_common_metadata")
    if stored.index.version is None and stored.storage.is_file(url):
        with reading(url), stored.storage.open_native(url) as file:
            keys = open_parquet(file).metadata.metadata or {}
        if _SCHEMA_KEY in keys:
            raise DatasetError(f"{stored.url} is a Unischema store: {_HOW_TO_MOVE}")


def describe(columns: pa.Schema, inputs: Inputs, spec: Any) -> Schema:
    """Describe the columns that a spec gets as they are after it, going by what it declares."""
    types = {field.name: field for field in [*public_schema(columns), *columns]}
    hidden = inputs.hidden.difference(getattr(spec, "selected_fields", None) or ())
    fields = {name: _field_of(types[name]) for name in inputs.readable if name not in hidden}
    if spec is None:
        return Schema(list(fields.values()))
    for name, dtype, shape, *rest in spec.edit_fields or ():
        fields.pop(name, None)
        fields[name] = UnischemaField(name, dtype, shape, None, bool(rest and rest[-1]))
    kept = spec.selected_fields or [name for name in fields if name not in (spec.removed_fields or ())]
    return Schema([fields[name] for name in kept if name in fields])


def _field_of(column: pa.Field) -> UnischemaField:
    kind, axes = column.type, 0
    while kind.id in LIST_TYPES:
        kind, axes = kind.value_type, axes + 1
    others = (
        (pa.types.is_string(kind) or pa.types.is_large_string(kind), np.str_),
        (pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind), np.bytes_),
        (pa.types.is_decimal(kind), decimal.Decimal),
        (pa.types.is_date(kind) or pa.types.is_timestamp(kind), np.datetime64),
    )
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    dtype = kind.to_pandas_dtype() if is_number else next((each for fits, each in others if fits), np.object_)
    return UnischemaField(column.name, dtype, (None,) * axes, None, column.nullable)
