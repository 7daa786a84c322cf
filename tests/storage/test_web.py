import os
import socket

import pytest

import petaudio
from petaudio.storage import retries
from petaudio.storage.files import Storage
from tests.storage.servers import ForwardingProxy
from tests.support import convert, loaded, wav_bytes, write_lines, write_noise, write_tar


@pytest.fixture
def manifest(web):
    write_noise(web.folder / "audio/a.wav", 0.05)
    write_lines(web.folder / "m.json", [{"audio_filepath": "a.wav", "id": 1}])
    return f"{web.url}/m.json"


@pytest.mark.parametrize("status", [502, 429])
def test_a_source_is_retried(web, manifest, tmp_path, status):
    failures = [status] * 4
    web.status_of = lambda path: failures.pop() if failures else None
    assert len(convert(manifest, tmp_path / "out")) == 1 and not failures


@pytest.mark.parametrize(
    ("status", "message", "lookups"),
    [
        (503, r"answered 503 Service Unavailable \(3 attempts\); try again later", 3),
        (429, "answered 429 .*'attempts'", 3),
        (401, "answered 401 Unauthorized; give credentials", 1),
        (403, "answered 403 Forbidden; give credentials.*or check the URL", 3),
        (404, "not found; check the path", 1),
        (410, "not found; check the path", 1),
    ],
)
def test_a_source_that_keeps_failing_is_reported_with_its_status(web, manifest, tmp_path, status, message, lookups):
    web.status_of = lambda path: status
    with pytest.raises(petaudio.PetaudioError, match=f"{manifest}.* {message}") as raised:
        convert(manifest, tmp_path / "out", storage_options={"attempts": 3})
    assert ("not found" in str(raised.value)) == (status in (404, 410))
    # A 403 is compared with the answer for a file that is not there.
    assert [method for method, _, _ in web.requests].count("HEAD") == lookups


@pytest.mark.parametrize("status", [502, 401, 403])
def test_audio_that_keeps_failing_is_not_said_to_have_moved(web, manifest, tmp_path, status):
    dataset = convert(manifest, tmp_path / "out")
    web.status_of = lambda path: status if path.endswith(".wav") else None
    for action in (lambda: convert(manifest, tmp_path / "other", on_error="raise"), lambda: loaded(dataset.url)):
        with pytest.raises(petaudio.PetaudioError, match=f"answered {status}") as raised:
            action()
        assert "not found" not in str(raised.value) and "path_map" not in str(raised.value)


def test_a_server_that_cannot_be_reached_is_not_said_to_lack_the_file(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/m.json"
        with pytest.raises(petaudio.PetaudioError, match=r"Cannot connect.*check the address"):
            convert(url, tmp_path, storage_options={"attempts": 1})


def test_audio_is_found_on_a_server_that_answers_403_for_what_it_lacks(web, manifest, tmp_path):
    web.missing_status = 403
    assert convert(manifest, tmp_path / "out").to_pandas()["audio_uri"].tolist() == [f"{web.url}/audio/a.wav"]


def test_a_server_is_given_the_pause_that_it_asks_for(web, manifest, monkeypatch):
    monkeypatch.setattr(retries, "pause", (pauses := []).append)
    web.status_of, web.retry_after = lambda path: None if pauses else 429, "7"
    assert Storage().is_file(manifest) and pauses == [7]


@pytest.mark.parametrize("headers", [{}, {"accept-encoding": "gzip", "Authorization": "Bearer abc"}])
def test_a_server_that_compresses_is_read(web, tmp_path, headers):
    write_lines(web.folder / "m.json", [{"id": number} for number in range(99)])
    dataset = convert(f"{web.url}/m.json", tmp_path / "out", storage_options={"headers": headers})
    assert dataset.to_pandas()["id"].tolist() == list(range(99))
    assert {sent.get("Authorization") for _, _, sent in web.requests} == {headers.get("Authorization")}


def test_a_source_that_changes_and_keeps_its_size_is_converted_again(web):
    for number in (1, 2):
        os.utime(write_lines(web.folder / "m.json", [{"id": number}]), (number * 1000,) * 2)
        assert next(iter(petaudio.make_torch_dataloader(f"{web.url}/m.json")))["id"].tolist() == [number]


def test_the_proxy_of_the_environment_is_used(web, manifest, monkeypatch):
    with ForwardingProxy(web.url) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert Storage().read(manifest) == (web.folder / "m.json").read_bytes()
        assert len(proxy.requests) == len(web.requests) > 0


def test_what_a_web_server_cannot_do_is_explained(web, manifest, tmp_path):
    with pytest.raises(petaudio.PetaudioError, match="cannot be searched, so list the files"):
        convert(f"{web.url}/*.json", tmp_path / "out")
    with pytest.raises(petaudio.PetaudioError, match="can only be read"):
        convert(manifest, f"{web.url}/out")


ODD_NAMES = ["C#4.wav", "why?.wav", "100%.wav", "a%20b.wav", "a b.wav", "a+b;c.wav", "sub #1/é [2].wav"]


def write_odd_names(folder):
    """Give each file a length of its own, and return those."""
    for number, name in enumerate(ODD_NAMES, 1):
        write_noise(folder / name, number / 100)
    return [160 * number for number in range(1, len(ODD_NAMES) + 1)]


def lengths(dataset, **options):
    return [len(row["samples"]) for row in loaded(dataset, on_error="raise", **options)]


def test_relative_names_are_encoded_and_decoded_again_for_a_copy(web, tmp_path):
    expected = write_odd_names(web.folder)
    write_lines(web.folder / "m.json", [{"audio_filepath": name} for name in ODD_NAMES])
    dataset = convert(f"{web.url}/m.json", tmp_path / "out")
    assert lengths(dataset) == lengths(convert(dataset.to_pandas(), tmp_path / "again")) == expected
    web.status_of = lambda path: 404
    assert lengths(dataset, path_map={web.url: web.folder}) == lengths(dataset, audio_root=web.folder) == expected


def test_local_names_are_encoded_when_they_move_to_a_server(web, tmp_path):
    expected = write_odd_names(tmp_path / "in")
    write_lines(tmp_path / "in/m.json", [{"audio_filepath": name} for name in ODD_NAMES])
    dataset = convert(tmp_path / "in/m.json", tmp_path / "out")
    (tmp_path / "in").rename(web.folder / "in")
    assert lengths(dataset, path_map={tmp_path: web.url}) == lengths(dataset, audio_root=f"{web.url}/in") == expected


def test_names_that_are_written_as_urls_are_still_found(web, tmp_path):
    write_noise(web.folder / "a b.wav", 0.01)
    names = ["a%20b.wav", "a b.wav?download=true", f"{web.url}/a%20b.wav"]
    write_lines(web.folder / "m.json", [{"audio_filepath": name} for name in names])
    assert lengths(convert(f"{web.url}/m.json", tmp_path / "out")) == [160] * 3


def test_the_names_of_shards_and_text_files_are_encoded(web, tmp_path):
    write_tar(web.folder / "s#1.tar", {"a.wav": wav_bytes()})
    write_lines(web.folder / "data.list", ["s#1.tar"])
    assert len(convert(f"{web.url}/data.list", tmp_path / "shards")) == 1
    write_noise(web.folder / "a.wav", 0.01)
    write_lines(web.folder / "t#1.txt", ["hello"])
    write_lines(web.folder / "m.json", [{"audio_filepath": "a.wav", "text_filepath": "t#1.txt"}])
    assert convert(f"{web.url}/m.json", tmp_path / "texts").to_pandas()["text"].tolist() == ["hello"]
