"""PyTorch's exported programs. `model.read_model` gives the `Model` of a module, a program or a `.pt2` file.

The modules, in pipeline order: `exporting` gets a program, `autograd` makes what it does to gradients explicit,
`decomposing` leaves only operators that `table` has, and `translation` walks them with the translators of `operators`.
`sizes` follows open sizes and their guards, and `calling` the module's arguments and results.
This module alone works without PyTorch.
"""

import re

from ir.formats.extras import require
from ir.formats.models import Model
from ir.formats.storage import Source

_FIRST_MEMBER = re.compile(
    rb"PK\x03\x04.{26}[^/]*/(data/(weights|constants|sample_inputs)/|models/|archive_)", re.DOTALL
)


def recognises(source: Source) -> bool:
    """It is a zip archive, whose members lie in the folders that `torch.export.save` makes."""
    return bool(_FIRST_MEMBER.match(source.start))


def open_model(source: Source) -> Model:
    require("torch", "torch")
    from ir.formats.torch.model import read_model

    return read_model(source)
