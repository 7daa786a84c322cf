"""A loader inside torch's DataLoader."""

import pytest
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import petaudio
from tests.support import ids, numbered

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded", "ignore:This DataLoader will create")


class Batches(IterableDataset):
    def __init__(self, dataset, sharded=False):
        self.dataset, self.sharded = dataset, sharded

    def __iter__(self):
        shard = {"cur_shard": get_worker_info().id, "shard_count": 2} if self.sharded else {}
        try:
            yield from ids(petaudio.make_torch_dataloader(self.dataset, batch_size=2, **shard))
        except petaudio.PetaudioError as error:  # Raised, it would leave the workers to a slow end.
            yield str(error)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered"), 8)


@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_loader_given_as_the_dataset_says_what_to_do(dataset, batch_size):
    with pytest.raises(petaudio.PetaudioError, match="in place of torch's DataLoader"):
        list(DataLoader(petaudio.make_torch_dataloader(dataset), batch_size=batch_size))


def test_workers_that_would_each_give_all_rows_are_refused(dataset):
    assert list(DataLoader(Batches(dataset), batch_size=None)) == [[0, 1], [2, 3], [4, 5], [6, 7]]
    first, second = DataLoader(Batches(dataset), batch_size=None, num_workers=2)
    assert first == second and "each of the 2 workers" in first
    batches = DataLoader(Batches(dataset, sharded=True), batch_size=None, num_workers=2)
    assert sorted(row for batch in batches for row in batch) == list(range(8))
