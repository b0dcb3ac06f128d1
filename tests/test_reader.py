"""Tables as people save them give the clean table's result, or a message that names the cause."""

import csv
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from hatedebias import InputError
from hatedebias.data.columns import column, groups, labels, scores
from hatedebias.data.formats import MAX_CELL
from hatedebias.data.tables import read_chunks, read_table

NAMES = ["text", "label", "score", "age"]
CLEAN = 'text,label,score,age\nNA,0,0.25,old\n"café, ""no""\nthanks",1,0.5,\nnull,0,1,old\nNone,1,0,young\n'
MEANING = (
    ["NA", 'café, "no"\nthanks', "null", "None"],
    [0, 1, 0, 1],
    [0.25, 0.5, 1, 0],
    ["old", "", "old", "young"],
)
SEMICOLONS = CLEAN.replace(",", ";").replace("café;", "café,").replace(".", ",")


def meaning(source, **options):
    table = read_table(source, NAMES, **options)
    text, label, score, age = (column(table, name) for name in NAMES)
    return list(text), list(labels(label)), list(scores(score)), list(groups(age).fillna(""))


def saved(tmp_path, content, name="posts.csv"):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "title rows": 'Export, March\n\n"Two\nlines",,,\n' + CLEAN,
    "a title with commas over semicolons": "Posts, labels, scores, ages, all\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("old\n", "old\n\n,,,\n") + "\n \n",
    "header case and spaces": CLEAN.replace("text,label,score,age", " TEXT ,Label,Score ,AGE"),
    "spaces after commas": CLEAN.replace("text,label,score,age", "text, label, score, age").replace(
        ",0,", ", 0, "
    ),
    "yes and no": CLEAN.replace("NA,0", "NA,No").replace('",1', '",YES').replace("None,1", "None,True"),
    "labels as floats": CLEAN.replace("NA,0", "NA,0.0").replace("None,1", "None,1.0"),
    "groups by case": CLEAN.replace("1,old", "1, OLD"),
    "percentages": CLEAN.replace("0.25", "25%"),
    "a trailing blank left out": CLEAN.replace("0.5,", "0.5"),
    "two files joined": CLEAN.replace("null", "text,label,score,age\nnull"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_one_file_read_alike(tmp_path, name):
    assert meaning(saved(tmp_path, SPELLINGS[name])) == MEANING


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_and_never_guessed(tmp_path, encoding):
    path = saved(tmp_path, CLEAN.encode(encoding))
    with pytest.raises(InputError, match=f"--encoding {encoding}"):
        read_table(path)
    assert meaning(path, encoding=encoding) == MEANING


def test_typed_sources_read_alike(tmp_path):
    from datasets import Dataset

    table = pd.DataFrame(dict(zip(NAMES, MEANING))).astype({"label": bool})
    table["age"] = table.age.mask(table.age == "")
    table.to_parquet("posts.parquet")
    table.to_json("posts.jsonl", orient="records", lines=True)
    table.to_json("posts.json", orient="records", indent=2)
    book = Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Posts")
    for row in [["Export"], [], NAMES, *zip(*MEANING), []]:
        sheet.append(row)
    book.save("posts.xlsx")
    in_memory = [table.set_axis([9, 9, 3, 1]), table.astype({"age": "category"}), Dataset.from_pandas(table)]
    for source in ["posts.parquet", "posts.jsonl", "posts.json", "posts.xlsx", *in_memory]:
        assert meaning(source) == MEANING


def test_skipped_rows_are_reported(tmp_path, capsys):
    read_table(saved(tmp_path, "Export\n" + CLEAN + ",,,\n"), NAMES)
    out, err = capsys.readouterr()
    assert not out and "the header is row 2" in err and "empty rows skipped: 1" in err


FAULTS = {
    "is empty": ("posts.csv", ""),
    "has a header but no rows": ("posts.csv", "text,label,score,age\n"),
    "Unknown column 'label'. Did you mean 'lable'": ("posts.csv", CLEAN.replace("label", "lable")),
    "Columns 2 and 5 are both called": ("posts.csv", CLEAN.replace("age", "age,label")),
    "Line 7 of posts.csv opens a quoted cell": ("posts.csv", CLEAN + '"cut off,0,0.1,old\nmore,1,1,old\n'),
    "Line 7 of posts.csv has 5 cells": ("posts.csv", CLEAN + "well, no,0,0.1,old\n"),
    "Line 7 of posts.csv has a cell of over": ("posts.csv", CLEAN + "a" * 2 * MAX_CELL + ",0,0,old\n"),
    "Line 1 of posts.csv has a cell of over": ("posts.csv", "a" * 2 * MAX_CELL),
    "'text' in data row 1 has over": ("a.jsonl", json.dumps(dict.fromkeys(NAMES, "a" * (MAX_CELL + 1)))),
    "'label' is blank in data row 5": ("posts.csv", CLEAN + "Total,,1.75,\n"),
    "'label' holds 'maybe' in data row 5.*--positive": ("posts.csv", CLEAN + "hm,maybe,0,\n"),
    "'score' holds 'inf' in data row 5": ("posts.csv", CLEAN + "hm,1,inf,\n"),
    "not a readable workbook": ("posts.xlsx", CLEAN),
    "not a readable Parquet file": ("posts.parquet", CLEAN),
    "Line 1 of posts.jsonl is not JSON": ("posts.jsonl", CLEAN),
    "is not an object": ("posts.json", "[1, 2]"),
    "Cannot read .xls files": ("posts.xls", CLEAN),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(tmp_path, message):
    name, content = FAULTS[message]
    with pytest.raises(InputError, match=message):
        meaning(saved(tmp_path, content, name))


def test_any_posts_survive_a_round_trip(tmp_path):
    @given(
        st.lists(st.text('ab ,;|\t"\r\n\\é😀=', max_size=12), min_size=1, max_size=6), st.sampled_from(",;\t")
    )
    def check(posts, delimiter):
        with (path := tmp_path / "posts.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(
                [["text", "label"], *([post, 1] for post in posts)]
            )
        chunks = list(read_chunks(path, ["text", "label"], size=2))
        assert list(pd.concat(chunks).text.items()) == list(enumerate(posts))

    check()


def test_real_files(corpora):
    tweets = read_table(corpora / "davidson/labeled_data.csv", ["tweet", "class"])
    assert (len(tweets), labels(tweets["class"], "0,1").sum()) == (24_783, 20_620)
    comments = read_table(corpora / "github_incivility/annotated_comment_level.csv", ["tbdf"])
    assert (comments.issue_id.nunique(), labels(comments.tbdf, "not:None").sum()) == (405, 1370)
    counts = [len(read_table(corpora / f"hatedebias/{name}.tsv")) for name in ("age", "valid", "test")]
    assert counts == [5819, 12_681, 12_682]  # the first is quoted, and the others are not
