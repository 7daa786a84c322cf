"""A file gives all of its audio, each sample in its place, or it is refused."""

import contextlib
import functools
import io
import math
import re
import struct
import sys

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from petaudio.audio.codecs.clip import Clip
from petaudio.audio.codecs.decode import open_decoder
from petaudio.errors import AudioError
from petaudio.storage.files import Storage
from tests.audio.support import by_ffmpeg, by_libsndfile, glide, probe
from tests.properties.damage import spoilt_bytes
from tests.support import samples_of

RATE = 16000
IS_OLD = soundfile.__libsndfile_version__ == "1.2.0"
BY_PYAV = [False, pytest.param(True, marks=pytest.mark.skipif(IS_OLD, reason="libsndfile opens a damaged comment"))]
OPUS_EDGES = pytest.mark.skipif(IS_OLD, reason="libsndfile finds no exact end of Opus that has other bytes after it")
ID3V1 = b"TAG" + b"a title".ljust(125, b"\0")
PICTURE = np.random.default_rng(0).bytes(9000)
ID3V2 = b"ID3\4\0\0" + bytes([0, 0, len(PICTURE) >> 7, len(PICTURE) & 127]) + PICTURE
APE_TAG = b"APETAGEX" + PICTURE
SIZED = {
    "wav": (by_libsndfile, "WAV"),
    "float wav": (by_libsndfile, "WAV", "FLOAT"),
    "extensible wav": (by_libsndfile, "WAVEX", "PCM_24"),
    "big-endian wav": (functools.partial(by_libsndfile, endian="BIG"), "WAV"),
    "adpcm": (by_libsndfile, "WAV", "IMA_ADPCM"),
    "rf64": (by_libsndfile, "RF64"),
    "wave64": (by_libsndfile, "W64"),
    "aiff": (by_libsndfile, "AIFF"),
    "au": (by_libsndfile, "AU"),
    "caf": (by_libsndfile, "CAF"),
    "sphere": (by_libsndfile, "NIST"),
    "telephone sphere": (by_libsndfile, "NIST", "ULAW"),
}
FORMATS = SIZED | {
    "flac": (by_libsndfile, "FLAC"),
    "mp3": (by_libsndfile, "MP3"),
    "mp3 with no count": (functools.partial(by_ffmpeg, write_xing="0"), "mp3", "libmp3lame"),
    "vorbis": (by_libsndfile, "OGG"),
    "opus": (by_libsndfile, "OGG", "OPUS"),
    "full-band opus": (by_ffmpeg, "ogg", "libopus", 48000),
    "flac in ogg": (by_ffmpeg, "ogg", "flac"),
    "aac": (by_ffmpeg, "adts", "aac"),
    "m4a": (functools.partial(by_ffmpeg, movflags="faststart"), "ipod", "aac"),
    "alac": (functools.partial(by_ffmpeg, movflags="faststart"), "ipod", "alac"),
    "webm": (by_ffmpeg, "webm", "libopus", 48000),
    "live webm": (functools.partial(by_ffmpeg, live="1"), "webm", "libopus", 48000),
    "mka": (by_ffmpeg, "matroska", "flac"),
    "wma": (functools.partial(by_ffmpeg, options={"b": "32k"}), "asf", "wmav2"),
    "wavpack": (by_ffmpeg, "wv", "wavpack"),
    "tta": (by_ffmpeg, "tta", "tta"),
    "amr": (lambda samples: b"#!AMR\n" + (b"\x3c" + bytes(31)) * 150,),
}


@functools.cache
def encoded(name, seconds=3, seed=0):
    encode, *arguments = FORMATS[name]
    return encode(glide(seconds, seed=seed), *arguments)


def decoded(content, start=0, stop=math.inf, **options):
    with open_decoder(Clip("held", encoded=bytes(content)), Storage(), **options) as decoder:
        return np.concatenate([np.empty((0, decoder.channels), np.float32), *decoder.blocks(start, stop)])


def assert_refused(content, reason="", **options):
    with pytest.raises(AudioError, match=f"held cannot be decoded.*{reason}"):
        decoded(content, **options)


def packet_starts(content):
    with av.open(io.BytesIO(content)) as container:
        return [packet.pos for packet in container.demux(audio=0) if packet.size]


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_cut_short_is_refused(name):
    content = encoded(name)
    assert len(decoded(content)) >= 24000
    for size in (len(content) // 3 + 1, len(content) // 2 + 5, len(content) - 301):
        for compiled in (False, True):
            assert_refused(content[:size], compiled=compiled)


@pytest.mark.parametrize("name", SIZED)
def test_even_one_missing_sample_is_noticed_without_decoding(name):
    with pytest.raises(AudioError, match="cut short"):
        probe(Clip("held", encoded=encoded(name)[:-2]), Storage())


@pytest.mark.parametrize("name", ["flac", "mp3", "m4a", "alac", "tta"])
def test_a_cut_between_two_packets_is_refused_where_the_header_counts_them(name):
    content = encoded(name)
    for compiled in (False, True):
        assert_refused(content[: packet_starts(content)[-2]], compiled=compiled)


@pytest.mark.parametrize("name", ["wav", "aiff", "flac", "mp3", "vorbis", "opus", "m4a", "mka"])
def test_a_segment_before_the_cut_is_kept_and_one_that_reaches_it_is_not(name):
    content = encoded(name, 12)
    short = content[: len(content) * 3 // 4 + 1]
    np.testing.assert_array_equal(decoded(short, RATE, 2 * RATE), decoded(content, RATE, 2 * RATE))
    assert_refused(short, start=7 * RATE, stop=11 * RATE)
    assert_refused(short, start=11 * RATE, stop=12 * RATE)


@pytest.mark.parametrize("name", ["wav", "mp3", "vorbis", "webm"])
def test_a_clip_that_an_earlier_release_kept_short_still_loads(name):
    content = encoded(name, 12)
    short = decoded(content[: len(content) // 2], probed=True)
    assert len(short) > 4 * RATE
    np.testing.assert_array_equal(short, decoded(content)[: len(short)])


@pytest.mark.parametrize(
    "name", ["flac", "mp3", "mp3 with no count", "vorbis", "opus", "full-band opus", "flac in ogg", "webm", "live webm"]
)
def test_a_hole_is_refused_by_all_that_follows_it(name):
    content = encoded(name, 36)
    middle = len(content) // 2
    for damaged in (
        content[:middle] + bytes(700) + content[middle + 700 :],
        content[:middle] + content[middle + 701 :],
    ):
        assert_refused(damaged)
        np.testing.assert_array_equal(decoded(damaged, 0, RATE), decoded(content, 0, RATE))
        with contextlib.suppress(AudioError):
            late = decoded(damaged, 29 * RATE, 30 * RATE)
            np.testing.assert_array_equal(late, decoded(content, 29 * RATE, 30 * RATE))


def test_a_lost_page_of_ogg_is_refused():
    content = encoded("vorbis", 12)
    pages = [match.start() for match in re.finditer(b"OggS", content)]
    assert_refused(content[: pages[4]] + content[pages[5] :], "damaged")


@pytest.mark.parametrize("by_pyav", BY_PYAV)
def test_damage_to_any_frame_of_flac_never_gives_other_samples(by_pyav):
    content = bytearray(encoded("flac"))
    expected = decoded(content)
    starts = packet_starts(bytes(content))
    if by_pyav:
        content[49] ^= 1  # libsndfile refuses a damaged comment.
        np.testing.assert_array_equal(decoded(content), expected)
    for at in (start + offset for start in (*starts[:2], starts[5], starts[-1]) for offset in (0, 2, 4, 9, 500)):
        damaged = content.copy()
        damaged[at] ^= 1
        assert_refused(damaged)
        assert_refused(damaged, compiled=True)
        for start in (0, 30000):
            with contextlib.suppress(AudioError):
                np.testing.assert_array_equal(decoded(damaged, start, start + 999), expected[start : start + 999])


@pytest.mark.parametrize("between", [b"", ID3V1 + ID3V2, APE_TAG], ids=["nothing", "id3", "ape"])
@pytest.mark.parametrize(
    "name", ["mp3", "vorbis", "opus", pytest.param("full-band opus", marks=OPUS_EDGES), "flac in ogg"]
)
def test_joined_files_give_each_part_in_turn(tmp_path, name, between):
    parts = [encoded(name, seconds, seed) for seed, seconds in enumerate((3, 1.37, 6))]
    expected = np.concatenate([decoded(part) for part in parts])
    content = between.join(parts)
    (tmp_path / "joined").write_bytes(content)
    with open_decoder(Clip(str(tmp_path / "joined")), Storage()) as decoder:
        assert decoder.frames == len(expected)
        np.testing.assert_array_equal(np.concatenate(list(decoder.blocks(0, math.inf))), expected)
    for start, stop in ((47000, 49000), (48000, 48001), (40000, 80000), (150000, 999999)):
        for probed in (False, True):
            np.testing.assert_allclose(decoded(content, start, stop, probed=probed), expected[start:stop], atol=1e-5)
    assert_refused(content[:-300])
    assert_refused(parts[0][:-300] + parts[2])


@pytest.mark.parametrize("name", ["mp3", "vorbis"])
def test_joined_files_need_no_pyav(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "av", None)
    assert len(decoded(encoded(name) + encoded(name, seed=1))) == 6 * RATE


@pytest.mark.parametrize("order", [1, -1])
def test_an_mp3_with_no_count_is_whole_beside_one_that_has_it(order):
    parts = [encoded("mp3"), encoded("mp3 with no count")][::order]
    assert 0 <= len(decoded(b"".join(parts))) - sum(len(decoded(part)) for part in parts) < 0.2 * RATE


def test_the_last_moment_of_an_mp3_that_outlasts_its_guessed_length_is_decoded():
    parts = [
        by_ffmpeg(glide(seconds), "mp3", "libmp3lame", options={"b": rate}, write_xing="0", id3v2_version="0")
        for seconds, rate in ((2, "64k"), (0.5, "16k"))
    ]
    assert len(decoded(b"".join(parts))) == sum(len(decoded(part)) for part in parts)


@pytest.mark.parametrize("name", ["mp3", "mp3 with no count", "vorbis"])
def test_parts_that_differ_in_rate_or_channels_are_refused(name):
    kind = "OGG" if name == "vorbis" else "MP3"
    for other in (by_libsndfile(glide(3), kind, rate=22050), by_libsndfile(np.stack([glide(3)] * 2, 1), kind)):
        assert_refused(encoded(name) + other)


@pytest.mark.parametrize("name", [*SIZED, "flac", "vorbis", "m4a"])
def test_joined_files_that_no_player_would_play_are_refused(name):
    for compiled in (False, True):
        assert_refused(encoded(name) * 2, "joined", compiled=compiled)


@pytest.mark.parametrize("name", ["wav", "float wav", "aiff", "flac", "mp3", "mp3 with no count", "vorbis", "webm"])
@pytest.mark.parametrize("tail", [ID3V1, ID3V2, APE_TAG + ID3V1, bytes(5000)], ids=["id3v1", "id3v2", "ape", "zeros"])
def test_tags_and_padding_after_the_audio_change_nothing(name, tail):
    np.testing.assert_array_equal(decoded(encoded(name) + tail), decoded(encoded(name)))


def with_sizes(content, outer, data):
    order = ">I" if content.startswith(b"RIFX") else "<I"
    at = content.index(b"data") + 4
    return content[:4] + struct.pack(order, outer) + content[8:at] + struct.pack(order, data) + content[at + 4 :]


@pytest.mark.parametrize("name", ["wav", "float wav", "extensible wav", "big-endian wav"])
def test_a_wav_whose_writer_could_not_state_its_size_is_read_to_its_end(name):
    content = encoded(name)
    size = len(content)
    unknown = [(0, 0), (36, 0), (size - 8, 0), (2**32 - 1, 2**32 - 1), (0x7FFFF024, 0x7FFFF000), (2**31 + 36, 2**31)]
    for outer, data in (*unknown, (size - 8, size), (size, size - 8)):
        for compiled in (False, True):
            found = decoded(with_sizes(content, outer, data), compiled=compiled)
            np.testing.assert_array_equal(found, samples_of(io.BytesIO(content)))


def test_rf64_that_was_written_to_a_pipe_is_read_to_its_end():
    content = encoded("rf64")
    np.testing.assert_array_equal(decoded(content[:20] + bytes(24) + content[44:]), decoded(content))


def test_a_wav_with_no_samples_and_a_tag_stays_empty():
    tag = b"LIST" + struct.pack("<I", 12) + b"INFOISFT" + bytes(4)
    assert len(decoded(with_sizes(by_libsndfile(glide(0), "WAV") + tag, 56, 0))) == 0


def test_a_header_that_counts_too_few_samples_is_refused():
    with pytest.raises(AudioError, match="64,000 bytes follow"):
        probe(Clip("held", encoded=with_sizes(encoded("wav"), 32036, 32000)), Storage())
    content = encoded("aiff")
    at = content.index(b"SSND") + 4
    assert_refused(content[:22] + bytes(4) + content[26:at] + struct.pack(">I", 8) + content[at + 4 :])


@pytest.mark.parametrize("options", [{}, {"movflags": "empty_moov", "frag_duration": "5000000"}], ids=str)
def test_a_gap_in_time_stamps_moves_no_segment(options):
    content = by_ffmpeg(glide(36), "mp4", "alac", dropped=range(10 * RATE, 11 * RATE), **options)
    whole = decoded(content)
    assert 34 * RATE < len(whole) < 35.5 * RATE
    for probed in (False, True):
        np.testing.assert_array_equal(decoded(content, 33 * RATE, 34 * RATE, probed=probed), whole[33 * RATE :][:RATE])


def copied(content, kind, packets):
    """Cut a file without decoding it, as `ffmpeg -c copy` does."""
    with av.open(io.BytesIO(content)) as source, av.open(file := io.BytesIO(), "w", format=kind) as excerpt:
        stream = excerpt.add_stream_from_template(source.streams.audio[0])
        for packet in [packet for packet in source.demux(audio=0) if packet.size][packets]:
            packet.stream = stream
            excerpt.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("by_pyav", BY_PYAV)
@pytest.mark.parametrize("first", [0, 2, 130])
def test_an_excerpt_of_flac_with_the_old_length_in_its_header_is_whole(first, by_pyav):
    content = encoded("flac", 40)
    expected = decoded(content)[4096 * first :][: 4096 * 20]
    excerpt = bytearray(copied(content, "flac", slice(first, first + 20)))
    excerpt[49] ^= by_pyav  # libsndfile refuses a damaged comment.
    for compiled in (False, True):
        np.testing.assert_array_equal(decoded(excerpt, compiled=compiled), expected)
        np.testing.assert_array_equal(decoded(excerpt, 50000, 51000, compiled=compiled), expected[50000:51000])
        assert_refused(excerpt[:-1], compiled=compiled)
        assert_refused(excerpt[:50000] + bytes(9000) + excerpt[59000:], compiled=compiled)


def test_an_mp3_whose_header_asks_for_a_long_delay_and_padding_is_whole():
    content = bytearray(encoded("mp3"))
    at = content.index(b"LAME") + 21
    content[at : at + 3] = b"\xff" * 3
    assert 0 < 3 * RATE - len(decoded(content)) < 8192


@pytest.mark.parametrize(
    "name", ["vorbis", *(pytest.param(name, marks=OPUS_EDGES) for name in ("opus", "full-band opus"))]
)
def test_a_recording_of_an_ogg_broadcast_may_begin_and_end_anywhere(name):
    content = encoded(name, 90)
    pages = [match.start() for match in re.finditer(b"OggS", content)]
    recorded = content[: pages[2]] + content[pages[6] : pages[-2]]
    whole = decoded(recorded)
    assert len(whole) > 50 * RATE
    for ragged in (10, 500):
        np.testing.assert_array_equal(decoded(recorded + content[pages[-2] :][:ragged]), whole)
    np.testing.assert_allclose(decoded(recorded, 12 * RATE, 13 * RATE), whole[12 * RATE : 13 * RATE], atol=1e-5)


def test_a_recording_of_an_mp3_broadcast_may_begin_and_end_anywhere():
    content = encoded("mp3 with no count", 12)
    starts = packet_starts(content)
    assert 95 * 576 <= len(decoded(content[starts[50] + 30 : starts[151] + 30])) <= 101 * 576


def test_webm_from_a_browser_states_no_sizes_and_is_whole():
    content = encoded("live webm", 12)
    unsized, clusters = re.subn(rb"(?s)(\x1f\x43\xb6\x75)[\x40-\x7f].", b"\\1\x7f\xff", content)
    assert clusters > 1
    np.testing.assert_array_equal(decoded(unsized), decoded(content))
    assert_refused(unsized[:-9], "cut short")


def test_a_segment_of_a_steady_m4a_is_still_found_by_seeking():
    content = bytearray(encoded("alac", 36))
    expected = decoded(content, 33 * RATE, 34 * RATE)
    early = packet_starts(bytes(content))[60]
    content[early : early + 9000] = b"\xff" * 9000
    np.testing.assert_array_equal(decoded(content, 33 * RATE, 34 * RATE, probed=True), expected)


@given(st.sampled_from(list(FORMATS)).flatmap(lambda name: spoilt_bytes(encoded(name, 0.3), 200)))
def test_a_spoilt_file_of_any_format_raises_only_our_error(content):
    with contextlib.suppress(AudioError):
        assert np.isfinite(decoded(content, stop=1 << 20)).all()
