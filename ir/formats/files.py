"""`ir.save` and `ir.load`. To add a format, add an entry to `FORMATS`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

from ir.core.context import Context, runnable_graph
from ir.core.graph import Graph
from ir.errors import Error, FormatError, brief
from ir.formats import ciphercore, onnx, sciml, text, torch
from ir.formats.models import Model
from ir.formats.storage import FilePath, Source, as_path, read_file
from ir.passes.extent import require_within_limits


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[Source], bool]
    """A quick look at the content. It needs none of the format's own libraries, and never raises."""
    open: Callable[[Source], Model]
    """Each graph that the model gives has passed `require_within_limits(graph, "load")`."""
    open_with_parameters: Callable[[Source, Source], Model] | None = None
    """For a format that keeps its parameters in a second file."""


def _open_ciphercore(source: Source) -> Model:
    content = source.text
    try:
        graph = runnable_graph(ciphercore.loads(content))
        require_within_limits(graph, "load")
        return Model(graph)
    except Error as error:
        raise type(error)(f"{source.name}: {error}") from None


FORMATS = [
    Format("our text form", text.recognises, lambda source: Model(text.read(source))),
    Format("an ONNX model", onnx.recognises, onnx.open_model),
    Format("a PyTorch program", torch.recognises, torch.open_model),
    Format("NN YAML", sciml.recognises, sciml.open_model, sciml.open_model),
    Format("a CipherCore context in JSON", lambda source: source.head.startswith("{"), _open_ciphercore),
]
"""The first that recognises a file opens it."""


def load(path: FilePath) -> Graph:
    """The main graph of a file in any format that we read. The content tells the format, not the name."""
    return load_source(read_file(path))


def load_source(source: Source) -> Graph:
    """Like `load`, for content that has been read already."""
    return format_of(source).open(source).declared_graph()


def format_of(source: Source) -> Format:
    for format in FORMATS:
        if format.recognises(source):
            return format
    expected = " or ".join(format.name for format in FORMATS)
    got = f"content that starts with {brief(source.head[:40])}" if source.head else "an empty file"
    raise FormatError(f"{source.name}: expected {expected}, got {got}")


def save(graph: Graph | Context, path: FilePath) -> None:
    """Writes a finalized graph in the text form, with its large values in a safetensors file beside it.

    If this fails, a file that was there before stays whole and loadable.
    """
    warn_if_named_onnx(path, "ir.save writes our text form")
    text.write(runnable_graph(graph), as_path(path))


def warn_if_named_onnx(path: FilePath, what: str) -> None:
    if as_path(path).suffix.lower() == ".onnx":
        message = f"{what}, which no ONNX tool reads; for an ONNX file, use the save method of a loaded ONNX model"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
