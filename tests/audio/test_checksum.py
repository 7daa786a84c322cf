import numpy as np
import pytest

from petaudio.audio.checksum import WEIGHT, checksum, finished, head_checksum, recording_id, word_sum


def noise(size):
    return np.random.default_rng(size).bytes(size)


@pytest.mark.parametrize("size", [0, 1, 6, 4096, 131_075, 300_002])
def test_a_checksum_is_the_sum_that_the_format_describes(size):
    content = noise(size)
    words = [int.from_bytes(content[at : at + 4], "little") for at in range(0, size, 4)]
    total = sum(word * ((2 * place + 1) * WEIGHT % 2**32) for place, word in enumerate(words))
    assert checksum(content) == ((total + size * WEIGHT) % 2**53 or 1)
    cut = size // 8 * 4
    assert finished(word_sum(content[:cut]) + word_sum(content[cut:], cut), size) == checksum(content)


def test_a_checksum_notices_a_bit_a_swap_and_added_silence():
    content = noise(20_000)
    flipped = [content[:at] + bytes([content[at] ^ 128]) + content[at + 1 :] for at in range(0, 20_000, 97)]
    changed = [*flipped, content[4096:] + content[:4096], content + bytes(4)]
    assert len({checksum(each) for each in [content, *changed]}) == 1 + len(changed)
    assert head_checksum(content, 20_000) == head_checksum(content[:4096], 20_000) != head_checksum(content, 20_001)


def test_a_long_recording_is_named_by_its_size_and_three_samples():
    def named(content):
        return recording_id(lambda offset, size: content[offset : offset + size], len(content))

    content = noise(3 << 20)
    others = [content[:at] + b"other" + content[at + 5 :] for at in (0, 3 << 19, len(content) - 5)]
    assert len({named(each) for each in [content, content + b"\0", *others]}) == 5
