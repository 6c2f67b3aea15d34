"""PyTorch's tensors and dtypes, as ours."""

from typing import Any

import numpy as np
import torch

from ir import types
from ir.errors import UnsupportedError
from ir.types import ScalarType

_SCALARS: dict[torch.dtype, ScalarType] = {
    getattr(torch, scalar.dtype.name): scalar for scalar in types.SCALAR_OF_DTYPE.values() if not scalar.is_narrow
}


def scalar_of(dtype: torch.dtype) -> ScalarType:
    if dtype not in _SCALARS:
        raise UnsupportedError(f"graphs have no type for {dtype}")
    return _SCALARS[dtype]


def to_array(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """Gives a copy, which later changes to the tensor do not reach."""
    scalar = scalar_of(tensor.dtype)
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        raise UnsupportedError("expected a dense tensor that has its elements; make one with to_dense or load it")
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    array = plain.view(torch.int16).numpy().view(scalar.dtype) if scalar is types.bf16 else plain.numpy()
    return np.array(array, order="C")


def to_tensor(value: Any) -> torch.Tensor:
    array = np.array(value)
    if array.dtype == types.bf16.dtype:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
