"""Measure the memory and time that reading takes, on wide tables and on small files that expand.

python -m benchmarks.reading [--megabytes 100] [--folder KEEP_THE_FILES_HERE]
"""

import argparse
import gzip
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl import Workbook

from hatedebias.data.tables import read_table
from hatedebias.support.messages import InputError

USED = ["text", "label", "score"]
NAMES = [*USED, *(f"c{i}" for i in range(4997))]
LONG = "a" * 900_000  # within the limit on one cell


def workbook(path: Path, rows: Iterable[str], after: str = "") -> None:
    """A workbook with this XML for its rows. Its one shared string is `LONG`."""
    space = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    declared = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    Workbook().save(blank := BytesIO())
    with ZipFile(blank) as empty, ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name in set(empty.namelist()) - {"xl/worksheets/sheet1.xml"}:
            archive.writestr(name, empty.read(name).replace(b"</Types>", declared.encode()))
        archive.writestr("xl/sharedStrings.xml", f"<sst {space}><si><t>{LONG}</t></si></sst>")
        with archive.open("xl/worksheets/sheet1.xml", "w") as sheet:
            for text in chain(
                [f"<worksheet {space}><sheetData>"], rows, [f"</sheetData>{after}</worksheet>"]
            ):
                sheet.write(text.encode())


def sheet_row(names: Iterable[str]) -> str:
    return "<row>" + "".join(f'<c t="inlineStr"><is><t>{name}</t></is></c>' for name in names) + "</row>"


def write_wide(folder: Path, megabytes: int) -> None:
    """5,000 columns of three digits, with as many rows as fill `megabytes` in each format, unpacked."""
    cells = np.random.default_rng(0).integers(100, 1000, (50 * megabytes, len(NAMES)), np.int16)
    table = pd.DataFrame(cells, columns=NAMES)
    table.to_csv(folder / "wide.csv", index=False)
    pd.concat([table] * 2).to_parquet(
        folder / "wide.parquet", index=False, use_dictionary=False, compression=None
    )
    table[: 17 * megabytes].to_json(folder / "wide.jsonl", orient="records", lines=True)
    rows = ("".join(f"<c><v>{cell}</v></c>" for cell in row) for row in cells[: 12 * megabytes].tolist())
    workbook(folder / "wide.xlsx", chain([sheet_row(NAMES)], (f"<row>{row}</row>" for row in rows)))
    keys = (json.dumps({"text": "a", "label": i % 2, "score": 0.5, f"key{i}": 1}) for i in range(36_000))
    (folder / "new_keys.jsonl").write_text("\n".join(keys))


def write_expanding(folder: Path) -> None:
    def parquet(name: str, text: Any, **options: Any) -> None:
        ones = pa.repeat(pa.scalar(1, pa.int8()), len(text))
        pq.write_table(pa.table([text, ones, ones], USED), folder / name, compression="zstd", **options)

    parquet("dictionary.parquet", pa.DictionaryArray.from_arrays([0] * 4000, [LONG]), store_schema=False)
    parquet("one_cell.parquet", pa.array([LONG * 300]))
    parquet("long_run.parquet", pa.nulls(20_000_000, pa.int8()), row_group_size=20_000_000)
    header, row = sheet_row(USED), "<row><c><v>1</v></c><c><v>1</v></c><c><v>1</v></c></row>"
    workbook(folder / "shared_strings.xlsx", [header, '<row><c t="s"><v>0</v></c></row>' * 4000])
    workbook(
        folder / "far_cell.xlsx", [header, row * 60, '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>']
    )
    workbook(
        folder / "merged.xlsx", [header, row], '<mergeCells><mergeCell ref="A2:XFD1048576"/></mergeCells>'
    )
    (folder / "many_rows.csv.gz").write_bytes(gzip.compress(b"text,label,score\n" + b"a,0,0\n" * 50_000_000))
    (folder / "one_line.jsonl.gz").write_bytes(gzip.compress(b'{"text": "' + b"a" * 150_000_000))


def write(folder: Path, megabytes: int) -> None:
    (folder / "0_one_row.csv").write_text("text,label,score\na,0,0\n")
    write_wide(folder, megabytes)
    write_expanding(folder)


def measure(path: Path) -> str:
    start = time.process_time()
    try:
        outcome = f"rows: {len(read_table(path, USED, only=True)):,}"
    except InputError as error:
        outcome = str(error)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    size, seconds = path.stat().st_size / 1e6, time.process_time() - start
    return f"| {path.name} | {size:.3f} | {seconds:.1f} | {peak:.0f} | {outcome} |"


def alone(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, so that its peak is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        alone(write, folder, options.megabytes)
        print("| File | MB | CPU seconds | Peak MB | Outcome |\n| --- | --- | --- | --- | --- |")
        for path in sorted(folder.iterdir()):
            print(alone(measure, path), flush=True)


if __name__ == "__main__":
    main()
