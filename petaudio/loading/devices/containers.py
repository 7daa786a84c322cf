"""Reaching the tensors or arrays of a batch, in whatever containers `collate_fn` has put them."""

import collections
import copy
import dataclasses
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

_PLAIN = frozenset((str, bytes, int, float, bool, type(None)))


def map_leaves(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to each leaf of that `kind`, in containers of the same types. Nothing is changed in place.

    A container in which no leaf changes is given back itself, and a leaf that is held twice is mapped once.
    """
    return function(value) if isinstance(value, kind) else _Mapper(kind, function).mapped(value)


def tensors_in(batch: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []

    def note(tensor: torch.Tensor) -> torch.Tensor:
        found.append(tensor)
        return tensor

    map_leaves(batch, torch.Tensor, note)
    return found


class _Mapper:
    def __init__(self, kind: type, function: Callable[[Any], Any]) -> None:
        self._kind, self._function = kind, function
        self._seen: dict[int, Any] = {}

    def mapped(self, value: Any) -> Any:
        if type(value) in _PLAIN or (type(value) is list and _PLAIN.issuperset(map(type, value))):
            return value
        if (key := id(value)) not in self._seen:
            self._seen[key] = value  # For a container that holds itself.
            self._seen[key] = self._function(value) if isinstance(value, self._kind) else self._rebuilt(value)
        return self._seen[key]

    def _rebuilt(self, value: Any) -> Any:
        if isinstance(value, tuple):
            changed = self._changed(dict(enumerate(value)))
            if isinstance(value, PackedSequence):
                changed.pop(value._fields.index("batch_sizes"), None)  # torch needs them on the CPU.
            items = [changed.get(at, item) for at, item in enumerate(value)]
            is_struct = hasattr(value, "n_fields")  # Such as what `torch.sort` returns.
            return (type(value)(items) if is_struct else tuple.__new__(type(value), items)) if changed else value
        if isinstance(value, types.MappingProxyType):
            changed = self._changed(value)
            return types.MappingProxyType({**value, **changed}) if changed else value
        if not _is_container(value):
            return value
        # Any class but these three keeps its contents in its attributes, which a shallow copy would share.
        base: Any = next((each for each in (dict, list, collections.deque) if isinstance(value, each)), None)
        items_changed = self._changed(dict(dict.items(value) if base is dict else enumerate(value))) if base else {}
        attributes = _attributes(value)
        if not ((changed := self._changed(attributes)) or items_changed):
            return value
        rebuilt = object.__new__(type(value)) if _is_pure(value) else copy.copy(value)
        for key, item in items_changed.items():
            base.__setitem__(rebuilt, key, item)
        for name, item in (attributes | changed).items():
            object.__setattr__(rebuilt, name, item)
        return rebuilt

    def _changed(self, items: Mapping[Any, Any]) -> dict[Any, Any]:
        return {key: mapped for key, item in items.items() if (mapped := self.mapped(item)) is not item}


def _is_container(value: Any) -> bool:
    """Whether a value holds parts of the batch. A class of one's own says so as torch and Lightning have it do."""
    if isinstance(value, type | torch.Tensor | torch.nn.Module):
        return False
    known = isinstance(value, Mapping | Sequence | types.SimpleNamespace) or dataclasses.is_dataclass(value)
    return known or hasattr(type(value), "pin_memory") or hasattr(type(value), "to")


def _is_pure(value: Any) -> bool:
    """Whether a value's class adds nothing in C to `object`, so that its attributes are all of it."""
    return type(value).__new__ is object.__new__


def _attributes(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)  # Those in slots come second.
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})
