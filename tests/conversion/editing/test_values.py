import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest

from petaudio.conversion.editing.values import fitted_column
from petaudio.errors import ConversionError

NOON = datetime.datetime(2024, 5, 1, 12)
PAIR = pa.struct([("start", pa.float32()), ("word", pa.string())])


def fitted(values, wanted):
    values = values if isinstance(values, pa.Array) else pa.array(values)
    return fitted_column(pa.chunked_array([values]), pa.field("x", wanted))


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        ([1, None, 127], pa.int8()),
        ([7.0, None], pa.int64()),
        ([0.5, float("inf"), None], pa.float32()),
        ([1 << 24], pa.float32()),
        ([decimal.Decimal(2**64 - 1)], pa.uint64()),
        ([None, None], pa.list_(pa.float32())),
        (pa.array(["a", "b", None]).dictionary_encode(), pa.string()),
        (pa.array(["a"], pa.large_string()), pa.string()),
        (pa.array([NOON], pa.timestamp("ns")), pa.timestamp("us")),
        (pa.array([[9.0], [0.5, None], None, []])[1:], pa.list_(pa.float32())),
        ([[[1], [2]], None], pa.list_(pa.list_(pa.int16()))),
        (pa.array([[1, 2]], pa.list_(pa.int64(), 2)), pa.list_(pa.int32())),
        ([[1, 2], None], pa.list_(pa.int32(), 2)),
        ([[{"word": "a", "start": 0.5}, None]], pa.list_(PAIR)),
    ],
    ids=str,
)
def test_a_value_that_the_type_holds_is_kept(values, wanted):
    result = fitted(values, wanted)
    assert result.type == wanted
    assert result.to_pylist() == (values.to_pylist() if isinstance(values, pa.Array) else values)


def test_nan_and_half_precision_are_kept():
    assert np.isnan(fitted([float("nan")], pa.float32())[0].as_py())
    halves = fitted([0.5, None], pa.float16())
    assert halves.type == pa.float16() and fitted(halves.chunk(0), pa.float32()).to_pylist() == [0.5, None]


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        ([128], pa.int8()),
        ([-1], pa.uint8()),
        ([7.5], pa.int64()),
        ([float("nan")], pa.int64()),
        ([0.1], pa.float32()),
        ([0.1], pa.float16()),
        ([1e300], pa.float32()),
        ([(1 << 53) + 1], pa.float64()),
        (["7"], pa.int64()),
        ([7], pa.string()),
        ([True], pa.int64()),
        ([1], pa.bool_()),
        ([b"a"], pa.string()),
        ([NOON], pa.date32()),
        ([NOON], pa.timestamp("us", "UTC")),
        (pa.array([1], pa.timestamp("ns")), pa.timestamp("us")),
        ([1.0], pa.list_(pa.float64())),
        ([[1.0]], pa.float64()),
        ([[[1.0]]], pa.list_(pa.float64())),
        ([[0.1]], pa.list_(pa.float32())),
        ([[1, 2, 3]], pa.list_(pa.int64(), 2)),
        ([{"start": 0.5}], PAIR),
        ([{"start": 0.1, "word": "a"}], PAIR),
    ],
    ids=str,
)
def test_a_value_that_the_type_would_change_is_refused(values, wanted):
    with pytest.raises(ConversionError, match="the table's column 'x' is"):
        fitted(values, wanted)
