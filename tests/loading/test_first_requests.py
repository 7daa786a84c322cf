"""The requests that a loader on S3 makes before it starts, each of which costs a round trip."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from benchmarks.stored import write_clips
from petaudio import steps
from petaudio.base.units import KIB
from petaudio.storage.files import Storage
from tests.support import convert, flat, upload

AUDIO = petaudio.make_transform_spec([steps.LoadAudio()], keep=["id"])


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    table = write_clips(tmp_path_factory.mktemp("source") / "clips", 40, (1, 2))
    return Path(convert(table, tmp_path_factory.mktemp("stored"), embed_audio=True).url)


@pytest.fixture
def url(local, s3):
    return upload(local, f"{s3[0]}/train", s3[1])


def test_a_dataset_is_opened_by_two_listings_and_its_index(url, proxied):
    proxy, options = proxied
    petaudio.make_torch_dataloader(url, AUDIO, storage_options=options).close()
    others = [method for method, path in proxy.requests if not path.endswith((".parquet", ".tar"))]
    assert others == ["GET", "HEAD", "GET", "GET"]


def test_the_clips_that_are_measured_are_fetched_at_once_and_only_once(url, proxied):
    proxy, options = proxied
    proxy.delay_seconds = 0.3
    proxy.enough_in_flight = 6
    petaudio.make_torch_dataloader(url, AUDIO, storage_options=options).close()
    assert proxy.most_in_flight >= 6
    assert sum(method == "GET" and path.endswith(".tar") for method, path in proxy.requests) <= 12


def test_a_missing_tar_file_is_named_when_the_loader_is_made(local, url, s3):
    (tar,) = local.glob("__audio/*.tar")
    Storage(s3[1]).delete(f"{url}/__audio/{tar.name}")
    with pytest.raises(petaudio.PetaudioError, match=tar.name):
        petaudio.make_torch_dataloader(url, AUDIO, storage_options=s3[1])


def test_a_small_file_of_rows_takes_one_request_in_an_epoch(s3, proxied, tmp_path):
    proxy, options = proxied
    values = np.random.default_rng(0).random(12_000)
    pq.write_table(pa.table({"id": range(len(values)), "value": values}), tmp_path / "a.parquet", row_group_size=2000)
    assert 160 * KIB < (tmp_path / "a.parquet").stat().st_size < 256 * KIB
    url = upload(tmp_path, f"{s3[0]}/rows", s3[1])
    with petaudio.make_torch_dataloader(url, shuffle=True, batch_size=1000, storage_options=options) as loader:
        proxy.reset()
        batches = list(loader)
    assert [method for method, _ in proxy.requests] == ["GET"]
    assert sorted(flat(batches)) == list(range(len(values)))
    assert all(batch["value"].tolist() == values[batch["id"]].tolist() for batch in batches)
