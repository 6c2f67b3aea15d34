"""The manual's table of operators. `python -m ir.formats.onnx.reference` prints it."""

import textwrap

import onnx

from ir.formats.onnx.resolution import NEWEST_OPSET, find_standard
from ir.formats.onnx.table import TRANSLATORS

_WIDTH = 120


def operator_table() -> str:
    """Lists the operators in Markdown, for each domain at its newest opset."""
    schemas = [each for each in onnx.defs.get_all_schemas_with_history() if each.name != "ZipMap"]  # See `labels.py`.
    known = {(each.domain, each.name) for each in schemas} | {name.rpartition(".")[::2] for name in TRANSLATORS}
    paragraphs, rows = [], ["| Translated, with a limit | Limit |", "|---|---|"]
    for domain, opset in {
        "": NEWEST_OPSET,
        "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
        "com.microsoft": 1,
    }.items():
        found = {name: find_standard(domain, name, opset) for own, name in sorted(known) if own == domain}
        notes = {name: each.translator.note for name, each in found.items() if each and each.translator}
        groups = {
            "Translated": [name for name, note in notes.items() if not note],
            "Run through ONNX's function bodies": [name for name, x in found.items() if x and not x.translator],
            "Not supported": [name for name, each in found.items() if each is None],
        }
        where = f", of `{domain}`" if domain else ""
        paragraphs += [
            textwrap.fill(f"**{title}{where}:** {', '.join(x)}.", _WIDTH) for title, x in groups.items() if x
        ]
        rows += [f"| {domain}{'.' * bool(domain)}{name} | {note} |" for name, note in notes.items() if note]
    return "\n\n".join([*paragraphs, "\n".join(rows)])


if __name__ == "__main__":
    print(operator_table())
