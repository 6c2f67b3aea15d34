"""Neural networks from PEtab SciML files and from PyTorch modules, compiled and differentiable."""

from ir.formats.sciml.errors import NetworkError, NetworkImportError, UnsupportedLayerError
from lower.sciml.backends import JaxBackend, NumpyBackend, SympyBackend
from lower.sciml.evaluation import evaluate
from lower.sciml.network import Network, from_torch, load, read_model

__all__ = [
    "JaxBackend",
    "Network",
    "NetworkError",
    "NetworkImportError",
    "NumpyBackend",
    "SympyBackend",
    "UnsupportedLayerError",
    "evaluate",
    "from_torch",
    "load",
    "read_model",
]
