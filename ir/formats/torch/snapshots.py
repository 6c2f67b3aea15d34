"""What a PyTorch module holds, remembered so that tracing can put it back and tell what changed."""

import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch


class Snapshot:
    """Attributes, containers, NumPy arrays and generators, at any depth, and the tensors among them."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._attributes = {each: dict(vars(each)) for each in module.modules()}
        self._undo: list[Callable[[], object]] = []
        self._draws: list[Callable[[], bool]] = []
        self._writes: list[Callable[[], bool]] = []
        self._keep_generator(random.getstate, random.setstate)
        self._keep_generator(np.random.get_state, np.random.set_state)
        seen: dict[int, Any] = {}
        pending: list[Any] = [module]
        while pending:
            item = pending.pop()
            if id(item) not in seen:
                seen[id(item)] = item
                pending.extend(self._keep(item))

    def __contains__(self, module: torch.nn.Module) -> bool:
        return module in self._attributes

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def has_drawn(self) -> bool:
        """Whether a generator of Python's or NumPy's has moved on."""
        return any(has_moved() for has_moved in self._draws)

    def has_written(self) -> bool:
        """Whether a tensor has new elements, or has been frozen or thawed."""
        return any(has_changed() for has_changed in self._writes)

    def changed_options(self, module: torch.nn.Module) -> list[str]:
        """The attributes that held a number, a flag, a word or a tuple of those, and now hold something else."""
        before, now = self._attributes.get(module, {}), vars(module)
        return [
            name
            for name, old in before.items()
            if _is_option(old) and now.get(name) is not old and not (_is_option(now.get(name)) and now[name] == old)
        ]

    def _keep(self, item: Any) -> Iterable[Any]:
        """Remembers one object, and gives those that it holds."""
        if isinstance(item, dict):
            entries = dict(item)
            self._undo.append(lambda: _restore_dict(item, entries))
            return entries.values()
        if isinstance(item, list | deque | set):
            members = list(item)
            self._undo.append(lambda: _restore_members(item, members))
            return members
        if isinstance(item, tuple):
            return item
        if isinstance(item, torch.Tensor):
            self._keep_tensor(item)
        elif isinstance(item, np.ndarray) and item.flags.writeable and not isinstance(item, np.memmap):
            elements = item.copy()
            self._undo.append(lambda: np.copyto(item, elements))
        elif isinstance(item, np.random.Generator):
            bits = item.bit_generator
            self._keep_generator(lambda: bits.state, lambda state: setattr(bits, "state", state))
        elif isinstance(item, np.random.RandomState):
            self._keep_generator(item.get_state, item.set_state)
        elif type(item) is random.Random:
            self._keep_generator(item.getstate, item.setstate)
        elif _has_own_attributes(item):
            return [vars(item)]
        return ()

    def _keep_tensor(self, tensor: torch.Tensor) -> None:
        """Writes that go through `.data` or NumPy pass by the tracer. NumPy cannot reach a trainable tensor."""
        if torch.nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided or tensor.is_meta:
            return
        data, is_trainable = tensor.data, tensor.requires_grad
        elements = None if is_trainable or tensor.is_quantized else data.clone()

        def is_overwritten() -> bool:
            return elements is not None and not are_equal(data, elements)

        def has_changed() -> bool:
            return tensor.data_ptr() != data.data_ptr() or tensor.requires_grad != is_trainable or is_overwritten()

        def undo() -> None:
            if elements is not None and is_overwritten():
                data.copy_(elements)
            if has_changed():
                tensor.data, tensor.requires_grad = data, is_trainable

        self._writes.append(has_changed)
        self._undo.append(undo)

    def _keep_generator(self, read: Callable[[], Any], write: Callable[[Any], object]) -> None:
        def as_text(state: Any) -> str:
            with np.printoptions(threshold=sys.maxsize):
                return repr(state)

        state = read()
        self._undo.append(lambda: write(state))
        self._draws.append(lambda: as_text(read()) != as_text(state))


def are_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


def _is_option(value: Any) -> bool:
    return all(map(_is_option, value)) if isinstance(value, tuple) else isinstance(value, int | float | str | np.number)


def _has_own_attributes(item: Any) -> bool:
    """Code, and objects of the standard library such as loggers, are shared with the rest of the process."""
    if isinstance(item, torch.nn.Module | types.SimpleNamespace):
        return True
    is_standard = type(item).__module__.partition(".")[0] in sys.stdlib_module_names
    return not is_standard and not isinstance(item, type | types.ModuleType) and hasattr(item, "__dict__")


def _are_same(first: Iterable[Any], second: Iterable[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _restore_dict(mapping: dict[Any, Any], entries: dict[Any, Any]) -> None:
    if not (_are_same(mapping, entries) and _are_same(mapping.values(), entries.values())):
        mapping.clear()
        mapping.update(entries)


def _restore_members(collection: list[Any] | deque[Any] | set[Any], members: list[Any]) -> None:
    if _are_same(collection, members):
        return
    collection.clear()
    if isinstance(collection, set):
        collection.update(members)
    else:
        collection.extend(members)
