"""The translators, one family in each module. `ir.formats.onnx.table` says how one is written."""

from ir.formats.onnx.operators import (  # noqa: F401  Importing a family registers its translators.
    control,
    elementwise,
    indexing,
    microsoft,
    ml,
    norms,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    selections,
    sequences,
    shapes,
    signals,
    slicing,
    sources,
    windows,
)
