"""Strategies that spoil bytes and JSON documents a little, which reaches deeper than noise does."""

import copy

from hypothesis import strategies as st

_EDGES = [-1, 0, 1, 2, 7, 2**31, 2**53, 2**63, 10**30, 0.5, 1e-300, 1e300, float("nan"), float("inf")]
_VALUES = st.sampled_from([*_EDGES, None, True, False, "", "a", "../a", [], [[]], [1], {}]) | st.integers(0, 200)


@st.composite
def spoilt_bytes(draw, content, within=None):
    """Some of the first `within` bytes are changed, or the end is cut off."""
    content = bytearray(content)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, min(len(content), within or len(content))))
        new = draw(st.binary(min_size=1, max_size=4) | st.sampled_from([b"\0" * 4, b"\xff" * 4, b'"', b"\n", b"\r"]))
        content[at : at + draw(st.sampled_from([len(new), len(new), 0]))] = new
    return bytes(content[: draw(st.none() | st.integers(0, len(content)))])


@st.composite
def spoilt_json(draw, document):
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 2))):
        holder, key = draw(st.sampled_from(list(_places(document))))
        if draw(st.integers(0, 7)):
            holder[key] = copy.deepcopy(draw(_VALUES))
        else:
            del holder[key]
    return document


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
