"""Every format reads as the plain table does, and a file that expands too far is refused."""

import gzip
import json
from datetime import date
from decimal import Decimal
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

from hatedebias import InputError
from hatedebias.data import formats
from hatedebias.data.formats import MAX_CELL
from hatedebias.data.lexicon import load_terms
from hatedebias.data.tables import read_chunks, read_table
from hatedebias.data.writers import WRITERS

TABLE = pd.DataFrame({"text": ["NA", "très\nbien", "c", "d"], "label": list("0101"), "lang": list("aabb")})
CELLS = TABLE.to_dict("list")
SHEET = "xl/worksheets/sheet1.xml"


def cells(source, *columns):
    return read_table(source, columns, only=bool(columns)).to_dict("list")


def rewritten(source, suffix):
    """The cells after the journey that `predict` gives them."""
    WRITERS[suffix](out := Path(f"out{suffix}"), read_chunks(source, typed=True), True)
    return cells(out)


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz", "zip", "zst"])
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_compressed_files_are_read_whole_or_refused(kind, packing):
    path = Path(f"posts.{kind}.{packing}")
    if packing == "zst":
        WRITERS[f".{kind}"](plain := Path("plain"), [TABLE], True)
        path.write_bytes(pa.compress(plain.read_bytes(), "zstd", asbytes=True))
    elif kind == "csv":
        TABLE.to_csv(path, index=False)
    else:
        TABLE.to_json(path, orient="records", lines=True)
    assert cells(path) == CELLS
    for damaged in (path.read_bytes()[:-12], b"text\nnot compressed\n"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=f"Could not read {path}"):
            cells(path)


def test_an_archive_of_several_files_is_refused():
    with ZipFile("posts.zip", "w") as archive:
        archive.writestr("train.csv", "text\na")
        archive.writestr("test.csv", "text\nb")
    with pytest.raises(InputError, match="must hold one file"):
        cells("posts.zip")


def test_hive_partitions_are_columns():
    TABLE.assign(lang=["x y", "x y", None, None]).to_parquet("posts", partition_cols=["lang"])
    Path("posts/_SUCCESS").touch()
    Path("posts/.part-0.parquet.crc").write_text("crc")
    expected = {**CELLS, "lang": ["", "", "x y", "x y"], "text": ["c", "d", "NA", "très\nbien"]}
    assert cells("posts") == rewritten("posts", ".parquet") == expected
    assert cells("posts", "lang") == {"lang": expected["lang"]}


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_parts_whose_columns_differ(suffix, capsys):
    Path("posts").mkdir()
    WRITERS[suffix](Path(f"posts/part-2{suffix}"), [TABLE[:2][["text", "label"]]], True)
    WRITERS[suffix](Path(f"posts/part-10{suffix}"), [TABLE[2:].iloc[:, ::-1].rename(columns=str.title)], True)
    expected = {"text": CELLS["text"], "label": CELLS["label"], "Lang": ["", "", "b", "b"]}
    assert cells("posts") == rewritten("posts", ".parquet") == expected
    assert f"part-2{suffix} has no column Lang" in capsys.readouterr().err
    Path("posts/notes.txt").write_text("a note")
    with pytest.raises(InputError, match="not one table in parts"):
        cells("posts")


def test_parquet_parts_get_types_that_fit_them_all():
    Path("posts").mkdir()
    pq.write_table(pa.table({"n": [1], "note": [None]}), "posts/0.parquet")
    pq.write_table(pa.table({"n": [0.5], "note": ["a"], "tags": [["x"]]}), "posts/1.parquet")
    assert rewritten("posts", ".parquet") == {"n": ["1.0", "0.5"], "note": ["", "a"], "tags": ["", '["x"]']}


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table", "lines", "lists"])
def test_json_as_pandas_writes_it(orient):
    table = TABLE.set_axis(list("wxyz"))
    other = {"lines": table.to_json(orient="records", lines=True), "lists": json.dumps(CELLS)}
    Path("posts.json").write_text(other.get(orient) or table.to_json(orient=orient))
    assert cells("posts.json", *CELLS) == CELLS


def workbook(rows, strings=(), after=""):
    """A workbook with this XML for its rows, and these shared strings."""
    Workbook().save("empty.xlsx")
    space = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    with ZipFile("empty.xlsx") as empty:
        members = {name: empty.read(name).decode() for name in empty.namelist()}
    members["[Content_Types].xml"] = members["[Content_Types].xml"].replace(
        "</Types>", f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    )
    shared = "".join(f"<si><t>{text}</t></si>" for text in ["text", *strings])
    members["xl/sharedStrings.xml"] = f"<sst {space}>{shared}</sst>"
    header = '<row><c t="s"><v>0</v></c></row>'
    members[SHEET] = f"<worksheet {space}><sheetData>{header}{rows}</sheetData>{after}</worksheet>"
    with ZipFile("posts.xlsx", "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return "posts.xlsx"


def test_formulas_give_their_value_or_else_the_text_as_typed():
    stored = {
        "<c><f>) hello</f><v/></c>": "=) hello",
        "<c><f>D so funny</f><v>0</v></c>": "=D so funny",  # XlsxWriter
        '<c t="e"><f>-hello</f><v>#NAME?</v></c>': "=-hello",
        "<c><f>1+1</f><v>2</v></c>": "2",
        '<c t="str"><f>B1</f><v>computed</v></c>': "computed",
        '<c t="e"><f>NA()</f><v>#N/A</v></c>': "#N/A",
    }
    assert cells(workbook("".join(f"<row>{cell}</row>" for cell in stored)))["text"] == [*stored.values()]


def test_merged_cells_each_have_the_value():
    TABLE.set_index(["lang", "text"]).to_excel("merged.xlsx")
    assert cells("merged.xlsx") == CELLS
    huge = '<mergeCells><mergeCell ref="A2:XFD1048576"/></mergeCells>'
    assert cells(workbook('<row><c t="s"><v>1</v></c></row>', ["a"], huge)) == {"text": ["a"]}


def test_escapes_in_workbooks():
    posts = ["@bob_x1990_", "😀", "a\rb", "_x000D_", "x005F_"]
    stored = ["@bob_x1990_", "_xD83D__xDE00_", "a_x000D_b", "_x005F_x000D_", "x005F_"]
    rows = "".join(f'<row><c t="s"><v>{i}</v></c></row>' for i in range(1, 6))
    assert cells(workbook(rows, stored)) == rewritten("posts.xlsx", ".xlsx") == {"text": posts}


ARROW = [
    (pa.array(["é", None], pa.string_view()), "é"),
    (pa.array(["é", None], pa.large_string()), "é"),
    (pa.array(["é", None]).dictionary_encode(), "é"),
    (pa.array(["é".encode(), None]), "é"),
    (pa.array(["é".encode(), None], pa.binary_view()), "é"),
    (pa.array([Decimal("0.70"), None]), "0.70"),
    (pa.array([0.7, None], pa.float32()), "0.7"),
    (pa.array([2**60, None]), str(2**60)),
    (pa.array([date(2024, 1, 31), None]), "2024-01-31"),
    (pa.array([["é", None], None], pa.list_(pa.string_view())), '["é", null]'),
    (pa.array([{"a": "é"}, None], pa.struct({"a": pa.string_view()})), '{"a": "é"}'),
    (pa.array([[("a", "é")], None], pa.map_(pa.string(), pa.string())), '[["a", "é"]]'),
]


@pytest.mark.parametrize(("array", "text"), ARROW, ids=[str(array.type) for array, _ in ARROW])
def test_arrow_types_with_a_null(array, text):
    pq.write_table(table := pa.table({"id": ["a", "b"], "cell": array}), "posts.parquet")
    expected = {"id": ["a", "b"], "cell": [text, ""]}
    assert cells("posts.parquet") == cells(table.to_pandas(types_mapper=pd.ArrowDtype)) == expected
    for suffix in (".csv", ".jsonl", ".parquet", ".xlsx"):
        assert rewritten("posts.parquet", suffix) == expected


def parquet(array, **options):
    pq.write_table(
        pa.table({"text": array, "label": pa.repeat(1, len(array))}),
        "a.parquet",
        compression="zstd",
        **options,
    )
    return "a.parquet"


def packed(name, content):
    Path(name).write_bytes(gzip.compress(content))
    return name


LONG = "a" * 10_000
EXPANDING = {
    "dictionary": lambda: parquet(pa.repeat(LONG, 300)),
    "dictionary of views": lambda: parquet(pa.array([LONG] * 300, pa.string_view())),
    "dictionary in a list": lambda: parquet(pa.array([[LONG] * 300])),
    "differences": lambda: parquet(
        pa.repeat(LONG, 300), use_dictionary=False, column_encoding={"text": "DELTA_BYTE_ARRAY"}
    ),
    "one cell": lambda: parquet(pa.array([LONG * 300])),
    "a long run": lambda: parquet(pa.repeat(0, 100_000)),
    "a run in a list": lambda: parquet(pa.array([[0] * 300_000])),
    "shared strings": lambda: workbook('<row><c t="s"><v>1</v></c></row>' * 300, [LONG]),
    "a workbook's XML": lambda: workbook("", [LONG * 300]),
    "one line": lambda: packed("a.csv.gz", b"a" * 3_000_000),
    "many lines": lambda: packed("a.jsonl.gz", b"\n" * 100_000),
    "many values": lambda: packed("a.json.gz", b"[" + b"{}," * 100_000 + b"{}]"),
}


@pytest.mark.parametrize("name", EXPANDING)
def test_what_expands_past_the_limit_is_refused(name, monkeypatch):
    monkeypatch.setattr(formats, "EXPANSION", 2)
    with pytest.raises(InputError, match="expands past 2 MB"):
        next(read_chunks(EXPANDING[name](), ["text"]))


def test_columns_that_are_not_used_cost_nothing(monkeypatch):
    monkeypatch.setattr(formats, "EXPANSION", 2)
    assert cells(parquet(pa.repeat(LONG, 300)), "label") == {"label": ["1"] * 300}
    Path("keys.jsonl").write_text("\n".join(json.dumps({"label": 1, f"key{i}": i}) for i in range(3000)))
    assert cells("keys.jsonl", "label") == {"label": ["1"] * 3000}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("<row><c><v>1</v></c></row>" * 60 + '<row><c r="XFD62"><v>1</v></c></row>', "beyond the header"),
        ("<row>" + "<c/>" * 20_000 + "</row>", "over 16,384 cells"),
        ('<row><c t="s"><v>99</v></c></row>', "not a readable workbook"),
        ("<row><c>", "not a readable workbook"),
    ],
    ids=["far cell", "wide row", "lost string", "broken XML"],
)
def test_faults_in_a_sheet_are_named(rows, message):
    with pytest.raises(InputError, match=message):
        cells(workbook(rows), "text")


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_damage_anywhere_is_one_line(suffix):
    WRITERS[suffix](path := Path(f"posts{suffix}"), [TABLE], True)
    whole, refusals = path.read_bytes(), []
    for start in range(0, len(whole), len(whole) // 25):
        path.write_bytes(whole[:start] + b"\xff" * 20 + whole[start + 20 :])
        try:
            cells(path)
        except InputError as error:
            refusals.append(str(error))
    assert len(refusals) > 10 and not any("\n" in message for message in refusals)


def test_predict_never_writes_among_the_parts_that_it_reads(cli):
    TABLE.to_parquet("posts", partition_cols=["lang"])
    status, _, said = cli("predict", "posts", model="unused", out=next(Path("posts").rglob("*.parquet")))
    assert status == 2 and "a part of the input" in said and cells("posts") == CELLS


def test_a_list_of_terms_may_be_compressed():
    assert load_terms(packed("terms.csv.gz", b"slice,term\npets,cat\n")).terms.keys() == {"pets"}


def test_the_limit_on_a_cell_counts_characters():
    assert cells(parquet(pa.array(["é" * MAX_CELL])), "text") == {"text": ["é" * MAX_CELL]}
    with pytest.raises(InputError, match="'text' of a.parquet has a cell of over 1,000,000"):
        cells(parquet(pa.array(["é" * (MAX_CELL + 1)])))
