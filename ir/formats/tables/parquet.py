"""Parquet files, by way of Arrow."""

import io
from typing import Any

from ir.errors import Error, FormatError, brief
from ir.formats import extras, storage
from ir.formats.storage import Source
from ir.formats.tables.results import to_frame
from ir.tables.layout import Layout, find_columns

_MAGIC = b"PAR1"


def recognises(source: Source) -> bool:
    """A CSV file may start with the same letters, but no control byte follows them there."""
    return source.data.startswith(_MAGIC) and (source.data.endswith(_MAGIC) or source.data[4:5] in (b"\x15", b"\0"))


def read(source: Source, layout: Layout) -> Any:
    """An Arrow table of the columns that the layout takes."""
    pa, pq = extras.require("pyarrow", "tables"), extras.require("pyarrow.parquet", "tables")
    try:
        file = pq.ParquetFile(pa.BufferReader(source.data), page_checksum_verification=True)
        headers = file.schema_arrow.names
        wanted = [headers[position] for position in find_columns(layout, headers, source.name).values()]
        # Runs of equal values take almost no room in the file, so its size says nothing about the table's.
        storage.require_unpackable(file.metadata.num_rows * len(wanted) * 8, source.name, len(source.data))
        table = file.read(wanted, use_threads=False)
        table.validate(full=True)
        return table
    except (Error, MemoryError):
        raise
    except Exception as error:  # Damage shows as errors of many classes.
        if "more than 64 bits" in str(error):
            raise FormatError(
                f"{source.name}: Arrow cannot read the 128-bit integers that Polars writes;"
                " cast them to pl.String before writing, or pass the frame from pl.read_parquet"
            ) from None
        raise FormatError(
            f"{source.name}: the Parquet file is damaged or cut short: {brief(str(error), 200)}"
        ) from None


def require(layout: Layout) -> None:
    extras.require("pyarrow.parquet", "tables")


def encode(table: Any) -> bytes:
    stream = io.BytesIO()
    extras.require("pyarrow.parquet", "tables").write_table(to_frame(table, "arrow"), stream, write_page_checksum=True)
    return stream.getvalue()
