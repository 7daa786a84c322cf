import numpy as np
import pytest

from petaudio.storage.cache import RangeCache
from petaudio.storage.files import Storage
from petaudio.storage.ranges import ByteRange, read_ranges

CONTENT = np.random.default_rng(0).bytes(2_000_000)


@pytest.fixture
def url(web):
    (web.folder / "a.tar").write_bytes(CONTENT)
    return f"{web.url}/a.tar"


def requested_sizes(web):
    spans = [
        headers["Range"].removeprefix("bytes=").split("-") for method, _, headers in web.requests if method == "GET"
    ]
    return [int(last) - int(first) + 1 for first, last in spans]


def expected(ranges):
    return [CONTENT[each.offset_bytes : each.stop_bytes] for each in ranges]


def test_neighbours_take_one_request_in_any_order_and_with_repeats(web, url):
    ranges = [ByteRange(url, 10_000 * number, 9_000) for number in (5, 2, 3, 4, 2, 0, 1)]
    assert read_ranges(Storage(), ranges) == expected(ranges)
    assert requested_sizes(web) == [59_000]


@pytest.mark.parametrize("share", [0.05, 0.3, 0.5, 0.9])
def test_scattered_ranges_take_under_twice_their_bytes(web, url, share):
    numbers = np.flatnonzero(np.random.default_rng(0).random(200) < share).tolist()
    ranges = [ByteRange(url, 10_000 * number, 9_000) for number in numbers]
    assert read_ranges(Storage(), ranges) == expected(ranges)
    assert sum(requested_sizes(web)) < 2 * 9_000 * len(ranges)


def test_a_cache_answers_however_the_ranges_were_joined_before(web, url, tmp_path):
    storage = Storage(cache=RangeCache(tmp_path / "cache", 10_000_000, "scope"))
    ranges = [ByteRange(url, 10_000 * number, 9_000) for number in range(20)]
    read_ranges(storage, ranges[:10])
    read_ranges(storage, ranges[10:])
    web.requests.clear()
    assert read_ranges(storage, ranges[5:15]) == expected(ranges[5:15])
    assert not web.requests


def test_threads_that_read_one_file_open_it_once(web, url):
    ranges = [ByteRange(url, 100_000 * number, 1000) for number in range(20)]
    assert read_ranges(Storage(), ranges) == expected(ranges)
    assert [method for method, *_ in web.requests].count("HEAD") == 1
