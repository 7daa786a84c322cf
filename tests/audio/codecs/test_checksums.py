"""Every reader takes the checksum of `petaudio.audio.checksum`, however it steps through a clip."""

import io

import numpy as np
import pyarrow as pa
import pytest
import soundfile

from petaudio.audio.checksum import HEAD_BYTES, checksum, head_checksum
from petaudio.audio.codecs.clip import Clip, read_clip
from petaudio.audio.codecs.decode import open_decoder
from petaudio.audio.codecs.direct import read_clips
from petaudio.audio.kernels import clip_table
from petaudio.errors import AudioError
from petaudio.storage.files import Storage
from tests.audio.support import row
from tests.support import samples_of

MEMBER_OFFSET = 513


def encode(frames, kind="WAV", subtype="PCM_16", trailer=b""):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, frames)
    soundfile.write(file := io.BytesIO(), noise, 16000, subtype, format=kind)
    return file.getvalue() + trailer


def padded_flac(frames):
    """FLAC whose metadata is longer than the head, and than the kernel's window."""
    content = encode(frames, "FLAC")
    return content[:42] + b"\x01" + (300_001).to_bytes(3, "big") + bytes(300_001) + content[42:]


CONTENTS = {
    "shorter than the head": encode(101),
    "16-bit": encode(300_001),
    "24-bit": encode(100_001, subtype="PCM_24"),
    "with a tag after the samples": encode(40_000, trailer=b"id3 " + bytes(range(255)) * 1201),
    "flac": encode(300_001, "FLAC"),
    "padded flac": padded_flac(50_000),
}
LIBRARY_CONTENTS = {"mp3": encode(200_000, "MP3", None), "opus": encode(200_000, "OGG", "OPUS")}


def flipped(content, at):
    changed = bytearray(content)
    changed[at] ^= 1
    return bytes(changed)


def places(content):
    """The bytes to damage: around the head's end and the clip's, and all over."""
    edges = [HEAD_BYTES - 1, HEAD_BYTES, *range(len(content) - 4, len(content))]
    return [at for at in [*edges, *range(60, len(content), len(content) // 7)] if at < len(content)]


def kernel_accepts(original, content, path, start, frames):
    table = clip_table.make_table(1)
    table[0, clip_table.CHECKSUM] = checksum(original)
    table[0, clip_table.HEAD_CHECKSUM] = head_checksum(original, len(original))
    table[0, clip_table.FIRST_FRAME] = start
    table[0, clip_table.SIZE] = len(content)
    if path:
        path.write_bytes(bytes(MEMBER_OFFSET) + content + b"the next member")
        table[0, clip_table.OFFSET] = MEMBER_OFFSET
    else:
        table[0, clip_table.ADDRESS] = pa.py_buffer(content).address
    return not read_clips([bytes(path) if path else b""], table, "mean", row(np.empty(frames, np.float32)))


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("name", CONTENTS)
def test_the_kernel_notices_any_bit_of_a_clip_that_it_reads_most_of(tmp_path, name, in_memory):
    content = CONTENTS[name]
    path = None if in_memory else tmp_path / "shard"
    frames = len(samples_of(io.BytesIO(content)))
    for start, count in [(0, frames), (0, frames // 2 + 1), (frames // 3, frames - frames // 3)]:
        assert kernel_accepts(content, content, path, start, count)
        for at in places(content):
            assert not kernel_accepts(content, flipped(content, at), path, start, count), at


@pytest.mark.parametrize("name", ["16-bit", "flac"])
def test_the_kernel_knows_a_cropped_clip_by_its_head_and_size(tmp_path, name):
    content = CONTENTS[name]
    assert kernel_accepts(content, content, tmp_path / "shard", 100_000, 1000)
    for other in (flipped(content, HEAD_BYTES - 1), content + bytes(4)):
        assert not kernel_accepts(content, other, tmp_path / "shard", 100_000, 1000)


@pytest.fixture(params=["memory", "file", "member", "s3"])
def stored(request, tmp_path):
    """A function that puts some bytes in place of an original, and gives its clip and its storage."""
    folder, options = request.getfixturevalue("s3") if request.param == "s3" else (tmp_path, None)

    def store(original, content):
        clip = Clip(f"{folder}/clip", checksum=checksum(original), head_checksum=head_checksum(original, len(original)))
        if request.param == "memory":
            return clip._replace(encoded=content), Storage()
        if request.param != "file":
            clip = clip._replace(offset_bytes=MEMBER_OFFSET, size_bytes=len(content))
            content = bytes(MEMBER_OFFSET) + content + b"the next member"
        Storage(options).write(clip.url, content)
        return clip, Storage(options)

    return store


def decoded(clip, storage, start, compiled):
    with open_decoder(clip, storage, 0.0 if start else 1.0, seeks=start > 0, compiled=compiled) as decoder:
        return np.concatenate(list(decoder.blocks(start, np.inf)))


@pytest.mark.parametrize("name", ["16-bit", "24-bit", "flac", "padded flac", *LIBRARY_CONTENTS])
def test_decoders_notice_a_bit_of_a_clip_that_they_read_most_of(stored, name):
    content = (CONTENTS | LIBRARY_CONTENTS)[name]
    expected = samples_of(io.BytesIO(content))
    ways = [(0, False), (0, True), (len(expected) // 3, True)]
    clip, storage = stored(content, content)
    assert read_clip(clip, storage) == content
    for start, compiled in ways:
        found = decoded(clip, storage, start, compiled)
        np.testing.assert_allclose(found, expected[start:], atol=1e-3 if name in LIBRARY_CONTENTS else 0)
    for at in (100, HEAD_BYTES + 1, len(content) // 2, len(content) - 1):
        clip, storage = stored(content, flipped(content, at))
        with pytest.raises(AudioError, match="replaced or damaged"):
            read_clip(clip, storage)
        for start, compiled in ways:
            with pytest.raises(AudioError, match="replaced or damaged"):
                decoded(clip, storage, start, compiled)


def test_a_distant_clip_of_many_blocks_is_fetched_once_for_its_samples_and_its_checksum(s3, proxied):
    proxy, options = proxied
    content = encode(3_000_001)
    clip = Clip(f"{s3[0]}/long.wav", checksum=checksum(content))
    Storage(s3[1]).write(clip.url, content)
    assert np.array_equal(decoded(clip, Storage(options), 0, True), samples_of(io.BytesIO(content)))
    assert proxy.answered_bytes < 1.05 * len(content)
