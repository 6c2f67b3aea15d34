"""CSV and Parquet files, in Python and on the command line."""

import csv
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import ir
from lower.cli import main
from tests.ir.formats.tables.tables import NULL, inner_join, masked, plain, table
from tests.support.random_graphs import ALL_SCALARS

PEOPLE = table(id=ir.u32["n"], größe=masked(ir.f64["n"]), active=ir.bit["n"], rows="n")
CLEAN = "id,größe,active\n1,1234.5,true\n20,,false\n300,-0.25,true\n"
WANTED = {NULL: [1, 1, 1], "id": [1, 20, 300], "größe": ([1, 0, 1], [1234.5, 0, -0.25]), "active": [1, 0, 1]}
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pq():
    return pytest.importorskip("pyarrow.parquet", reason="needs the tables extra")


def read(content, of=PEOPLE):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return plain(ir.read_table("t.csv", of))


def each_line(change):
    return "".join(f"{change(line)}\n" for line in CLEAN.splitlines())


SAME = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", " | "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "all quoted": each_line(lambda line: ", ".join(f'"{cell}"' for cell in line.split(","))),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "padded and re-cased": CLEAN.replace(HEADER, " ID\xa0,GRO\u0308SSE , Active").replace("true", "TRUE"),
    "title": f'"People, by id\n\nid,2024\n{CLEAN}',
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "other order": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "other column": each_line(lambda line: f'"a, b;\nc",{line}'),
    "last separator": each_line(lambda line: f"{line},"),
    "last separator in the rows": CLEAN.replace("e\n", "e,\n").replace("active,", "active"),
    "padded quotes": each_line(lambda line: " , ".join(f'"{cell}"' for cell in ["a\nb", *line.split(",")])),
    "other spellings": f"{HEADER}\n+1,1.2345E+03,1\n20.0,N/A,no\n0300,\N{MINUS SIGN}.25,Yes\n",
}


@pytest.mark.parametrize("content", SAME.values(), ids=list(SAME))
def test_a_csv_reads_as_the_clean_one(content):
    assert read(content) == WANTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "got an empty file"),
        ("\n".join(ROWS), "expected a CSV header that names the columns ['id', 'größe', 'active']"),
        (CLEAN.replace(",", " "), "separated by commas, semicolons, tabs or bars"),
        (CLEAN.replace("active", "activ"), "line 1: there is no column 'active'; did you mean 'activ'?"),
        ("ID,Id,größe,active\n", "'ID' and 'Id' could each be 'id'"),
        (CLEAN.encode("cp1252"), "save the file as UTF-8"),
        (b"PK\x03\x04", "a spreadsheet"),
        (f"{ROWS[0]}\n{CLEAN}", "line 1: expected a title, got numbers above the header in line 2"),
        (CLEAN + CLEAN, "line 5, column 'id': expected u32, got 'id'"),
        (f"{HEADER}\n\n,1,1", "t.csv, line 3, column 'id': expected u32, got a missing value"),
        (f"{CLEAN}-1,1,1", "line 5, column 'id': -1 does not fit u32"),
        (f"{CLEAN}1.5,1,1", "no fraction"),
        (f"{CLEAN}1.5e0,1,1", "no fraction"),
        (f"{CLEAN}1.23457E+08,1,1", "may have lost digits"),
        (f"{CLEAN}1.23457e+08,1,1", "may have lost digits"),
        (f"{CLEAN}1E+08,1,1", "may have lost digits"),
        (f"{CLEAN}9.007199254740992000e+15,1,1", "may have lost digits"),
        (CLEAN.encode() + b"1\xa0000,1,1", "line 5, column 'id': expected u32, got '1\ufffd000'; it has bytes of"),
        ('"id"\t"größe"\t"active"\n"1"\t1\t0.5\tTRUE', "give row names a header (col.names=NA in R)"),
        (f"{CLEAN}1.000,1,1", "'1.000' may have a thousands separator"),
        (f"{CLEAN}1_0,1,1", "got '1_0'"),
        (f"{CLEAN}{'9' * 5000},1,1", "line 5, column 'id'"),
        (f"{CLEAN}9007199254740992.0,1,1", "may have lost digits"),
        (f"{CLEAN}1,1,2", "2 does not fit bit"),
        (f"{CLEAN}1,1e999,1", "too large for f64"),
        (f"{CLEAN}1,#DIV/0!,1", "column 'größe': expected f64, got '#DIV/0!'"),
        (f'{CLEAN}1,"1,234.5",1', "remove the thousands separators"),
        (f'{CLEAN}1,"1,234",1', "'1,234' may have a thousands separator"),
        (f'{CLEAN}1,"1,5",1', "expected the decimal mark '.', as in other cells, got '1,5'"),
        ("id;größe;active\n1;1.234;1", "write it as 1234 or 1.2340"),
        ("id;größe;active\n1;1.234;1\n2;0,5;1", "'1.234' may have a thousands separator"),
        (f"{CLEAN}1,1,1,", "line 5: expected 3 cells, got 4"),
        (f"{HEADER}\n1,1,1,1", "line 2: expected 3 cells, got 4"),
        (f"{CLEAN}1,1", "line 5: expected 3 cells, got 2"),
        (f'{CLEAN}1,"1,1\n2,2,1\n', "line 5, column 'größe': expected f64, got '\"1'; check that its quotes"),
        (f"{CLEAN}Total,1,1", "line 5, column 'id': expected u32, got 'Total'"),
    ],
    ids=lambda given: ascii(given[-24:]),
)
def test_a_doubtful_csv_is_refused_with_its_cause(content, message):
    with pytest.raises(ir.Error) as caught:
        read(content)
    assert message in str(caught.value)


def test_other_cells_settle_the_decimal_mark():
    of = table(a=ir.f64["n"], b=ir.f64["n"])
    assert read("a;b\n1,234;0,5", of) == read("a;b\n1.234;0.5", of) == {"a": [1.234], "b": [0.5]}


def test_a_row_of_missing_values_is_never_dropped():
    one, two = table(a=masked(ir.i8["n"])), table(a=masked(ir.i8["n"]), b=masked(ir.i8["n"]))
    assert read('a\n1\n""\nNA\n\n', one) == {"a": ([1, 0, 0], [1, 0, 0])}
    assert read("a,b\n\nNA,\n", two) == {"a": ([0], [0]), "b": ([0], [0])}
    for content, of in ("a\n1\n\n2", one), ("a,b\n1,2\n,\n", two):
        with pytest.raises(ir.FormatError, match=r"line 3: .* an empty row or a row of missing values"):
            read(content, of)


def test_a_header_alone_is_a_table_without_rows():
    assert read(HEADER) == {NULL: [], "id": [], "größe": ([], []), "active": []}


@pytest.mark.parametrize("name", ["my table.csv", "TABLE.PARQUET"])
def test_every_scalar_type_comes_back_bit_for_bit(name, request):
    if name.endswith("PARQUET"):
        request.getfixturevalue("pq")
    columns, value = {}, {NULL: [1, 1, 1, 1, 0]}
    for key, scalar in ((each.name, each) for each in ALL_SCALARS):
        numbers = [-0.0, 1 / 3, np.nan] if scalar.is_float else [scalar.min, scalar.max, 1]
        columns[key], value[key] = masked(scalar[5]), ([1, 1, 1, 0, 0], [*numbers, 0, 0])
    of = table(**columns, rows=5)
    value = ir.evaluate(ir.trace(lambda t: t, of), [value])
    ir.write_table(value, name)
    assert repr(plain(ir.read_table(Path(name).rename("no extension"), of))) == repr(plain(value))


def test_hostile_names_stay_text():
    names = ["=1+1", "'=1+1", "+a", "-a", "@a", " =b", "\tc", 'say "hi"', "two\nlines", "c\rr", "a,b;c", "", "A", "a"]
    value = {name: [number] for number, name in enumerate(names)}
    ir.write_table(value, "out.csv")
    with open("out.csv", newline="") as stream:
        header, _ = csv.reader(stream)
    assert header == [*(f"'{name}" for name in names[:7]), *names[7:]]
    assert plain(ir.read_table("out.csv", ir.named_tuple_type(dict.fromkeys(names, ir.u8["n"])))) == value


def test_only_parquet_holds_columns_of_arrays(pq):
    of, value = table(a=ir.u8["n", 2]), {"a": [[1, 2], [3, 4]]}
    ir.write_table(value, "t.parquet")
    assert pq.read_table("t.parquet").to_pydict() == plain(ir.read_table("t.parquet", of)) == value
    for attempt in lambda: ir.write_table(value, "t.csv"), lambda: read("a\n1", of):
        with pytest.raises(ir.UnsupportedError, match="column 'a' has an array a row; use Parquet"):
            attempt()


def test_bad_parquet_files(pq):
    pl = pytest.importorskip("polars", reason="needs the frames extra")
    of = table(a=ir.i128["n"])
    ir.write_table({"a": np.arange(1000) * 7919}, "t.parquet")
    whole = Path("t.parquet").read_bytes()
    for content in whole[:-9], whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]:
        with pytest.raises(ir.FormatError, match="damaged or cut short"):
            read(content, of)
    pl.DataFrame({"a": pl.Series([1], dtype=pl.Int128)}).write_parquet("t.parquet")
    with pytest.raises(ir.FormatError, match=r"cast them to pl\.String"):
        ir.read_table("t.parquet", of)
    with pytest.raises(ir.FormatError, match=r"must end in \.csv or \.parquet"):
        ir.write_table({"a": [1]}, "t.xlsx")


@pytest.fixture
def run(capsys):
    ir.save(inner_join(), "join.ir")
    Path("a.csv").write_text("[People]\nID;Age\n1;30\n2;\n3;50\n")
    Path("b").write_text("id,score\n2,0.1\n1,\n")

    def call(line):
        return main(["run", "--engine=reference", *line.split()]), *capsys.readouterr()

    return call


JOINED = "id,age,score\n1,30,\n2,,0.1\n"


@pytest.mark.parametrize(
    "inputs", ["left=a.csv right=b", "a.csv b", "a.csv right=-", "a.csv -", "a.csv b --engine=xla"]
)
def test_the_command_joins_csv_files(run, inputs, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("b").read_bytes())))
    assert run(f"join.ir {inputs} -o out.CSV") == (0, "", "")
    assert Path("out.CSV").read_text() == JOINED


def test_the_command_reads_and_writes_parquet(run, pq):
    pq.write_table(sys.modules["pyarrow"].table({"id": [2, 1], "name": ["x", "y"], "score": [0.5, None]}), "b.parquet")
    assert run("join.ir left=a.csv right=b.parquet -o out.parquet") == (0, "", "")
    assert pq.read_table("out.parquet").to_pydict() == {"id": [1, 2], "age": [30, None], "score": [None, 0.5]}


def test_the_command_splits_a_table_into_shares(run):
    ir.save(ir.trace(lambda t: t, ir.tuple_type([table(id=ir.u8[3], rows=3)] * 3)), "shared.ir")
    assert run("shared.ir b --reveal-output -o out.csv") == (0, "", "")
    assert Path("out.csv").read_text() == "id\n2\n1\n"


def test_json_still_serves_for_a_table(run):
    ir.save(ir.trace(lambda t: t, table(id=ir.u8["n"])), "same.ir")
    Path("t.csv").write_text(json.dumps([{"id": [4]}]))
    assert run("same.ir t.csv -o out.csv") == (0, "", "")
    assert Path("out.csv").read_text() == "id\n4\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("join.ir left=b right=a.csv", "b, line 1: there is no column 'age'"),
        ("join.ir a.csv b b", "takes 2 inputs"),
        ("sum.ir x=a.csv", "a.csv: a table needs a named tuple of columns"),
        ("sum.ir x=x.json -o out.csv", "the result: a table needs a named tuple of columns"),
    ],
)
def test_the_command_refuses(run, line, message):
    ir.save(ir.trace(lambda x: x.sum(), ir.i32["n"]), "sum.ir")
    Path("x.json").write_text("[1]")
    status, out, err = run(line)
    assert (status, out) == (2, "") and message in err


def test_complex_columns_are_refused():
    with pytest.raises(ir.InputError, match="no complex numbers"):
        ir.write_table({"a": np.array([1j])}, "table.csv")
    with pytest.raises(ir.InputError, match="no complex numbers"):
        read("a\n1\n", table(a=ir.c64["n"]))
