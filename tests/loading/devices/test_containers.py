"""What `collate_fn` returns reaches the device in its own containers, and Apple's GPUs get no float64."""

import collections
import dataclasses
import types
from collections.abc import Mapping, MutableMapping, Sequence

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence

from petaudio import MemoryBudgetError, PetaudioError, TransformSpec, make_torch_dataloader
from tests.support import numbered

Pair = collections.namedtuple("Pair", "x note")


class Wrapped(Mapping):
    """Its constructor takes no dict, and unknown attributes go to what it wraps."""

    def __init__(self, x, note):
        self._held = {"x": x, "note": note}

    def __getitem__(self, key):
        return self._held[key]

    def __iter__(self):
        return iter(self._held)

    def __len__(self):
        return len(self._held)

    def __getattr__(self, name):
        return getattr(self._held, name)


class Changeable(Wrapped, MutableMapping):
    def __setitem__(self, key, value):
        self._held[key] = value

    def __delitem__(self, key):
        del self._held[key]


class Row(Sequence):
    __slots__ = ("_held",)

    def __init__(self, *held):
        self._held = held

    def __getitem__(self, at):
        return self._held[at]

    def __len__(self):
        return len(self._held)


class Mirrored(collections.OrderedDict):
    """Each item is an attribute too, as in the outputs of Hugging Face's models."""

    def __init__(self, **items):
        super().__init__(items)
        vars(self).update(items)


class Listed(list):
    pass


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    x: torch.Tensor


class Custom:
    def __init__(self, x):
        self.x, self.me = x, self

    def pin_memory(self):
        return self


CONTAINERS = {
    "Mapping": (lambda x: Wrapped(x, "a"), lambda held: held["x"]),
    "MutableMapping": (lambda x: Changeable(x, "a"), lambda held: held["x"]),
    "UserDict": (lambda x: collections.UserDict(x=x), lambda held: held["x"]),
    "ChainMap": (lambda x: collections.ChainMap({}, {"x": x}), lambda held: held["x"]),
    "defaultdict": (lambda x: collections.defaultdict(list, x=x), lambda held: held["x"]),
    "proxy": (lambda x: types.MappingProxyType({"x": x}), lambda held: held["x"]),
    "mirrored": (lambda x: Mirrored(x=x), lambda held: held.x if held.x is held["x"] else None),
    "Sequence": (lambda x: Row("a", x), lambda held: held[1]),
    "list": (lambda x: Listed([1, x]), lambda held: held[1]),
    "deque": (lambda x: collections.deque([x], 3), lambda held: held[0]),
    "namedtuple": (lambda x: Pair(x, "a"), lambda held: held.x),
    "torch's own tuple": (lambda x: torch.return_types.sort((x, x)), lambda held: held.values),
    "namespace": (lambda x: types.SimpleNamespace(x=x), lambda held: held.x),
    "dataclass": (Slotted, lambda held: held.x),
    "a class with pin_memory": (Custom, lambda held: held.x),
    "sparse": (lambda x: [x.to_sparse(), x], lambda held: held[1]),
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered"), 3, duration=[0.1, 2.0, 3.5], stamp=[2.0**24 + 1] * 3)


@pytest.fixture(
    params=["meta", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
)
def device(request):
    return request.param


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_keeps_its_type_and_its_tensors_are_moved_and_counted(dataset, device, name):
    (make, take), tensor = CONTAINERS[name], torch.ones(1 << 18)
    made = make(tensor)
    options = {"collate_fn": lambda rows: made, "device": device}
    (batch,) = make_torch_dataloader(dataset, device_memory_budget="512MiB", **options)
    assert type(batch) is type(made) and take(batch).device.type == device and take(batch).shape == tensor.shape
    assert take(made) is tensor
    with pytest.raises(MemoryBudgetError, match="three batches of"):
        list(make_torch_dataloader(dataset, device_memory_budget="2MiB", **options))


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_cpu(dataset, device):
    def collate(rows):
        return {"packed": pack_sequence([torch.ones(row["id"] + 1) for row in rows], enforce_sorted=False)}

    (batch,) = make_torch_dataloader(dataset, collate_fn=collate, device=device, device_memory_budget="512MiB")
    assert type(packed := batch["packed"]) is PackedSequence and packed.batch_sizes.tolist() == [3, 2, 1]
    assert [each.device.type for each in packed] == [device, "cpu", device, device]


@pytest.fixture
def mps(monkeypatch):
    """A mock that refuses what torch refuses on MPS, and leaves the rest on the CPU."""

    def to(tensor, target, **options):
        if target != torch.device("mps"):
            return original(tensor, target, **options)
        if tensor.dtype in (torch.float64, torch.complex128):
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return tensor

    original = torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", to)
    return {"device": "mps"}


def test_mps_gets_single_precision(dataset, mps):
    def collate(rows):
        return Pair(torch.tensor([row["duration"] for row in rows] + [torch.nan], dtype=torch.complex128), "a")

    (batch,) = make_torch_dataloader(dataset, TransformSpec(removed_fields=["stamp"]), **mps)
    assert batch["duration"].dtype == torch.float32 and batch["duration"].equal(torch.tensor([0.1, 2.0, 3.5]))
    assert batch["id"].dtype == torch.int64
    (batch,) = make_torch_dataloader(dataset, collate_fn=collate, **mps)
    assert batch.x.dtype == torch.complex64


def test_what_mps_cannot_hold_is_refused_by_name(dataset, mps):
    with pytest.raises(PetaudioError, match=r"'stamp' holds 16777217\.0, which would become 16777216\.0"):
        list(make_torch_dataloader(dataset, **mps))
    with pytest.raises(PetaudioError, match="device_features computes in float64"):
        make_torch_dataloader(dataset, device_features=True, **mps)
