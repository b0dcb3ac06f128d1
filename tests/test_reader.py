"""Tables as people save them give the clean table's result, or a message that names the cause."""

import csv
import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from hatedebias import InputError
from hatedebias.data.columns import column, groups, score_cut, scores
from hatedebias.data.formats import MAX_CELL
from hatedebias.data.labels import abuse_scores, labels, predictions, read_labelled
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
    read = read_labelled(source, "label", NAMES, **options)
    text, _, score, age = (column(read.table, name) for name in NAMES)
    return list(text), list(read.label), list(scores(score)), list(groups(age).fillna(""))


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
    "a row of totals": CLEAN + "Total,,1.75,\n",
    "an unlabelled row": CLEAN + "later,-1,0.5,old\n",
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
    "'label' holds '2' in data row 5.*--positive": ("posts.csv", CLEAN + "hm,2,0,\n"),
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


def cells(*values):
    return pd.Series(values, name="class", dtype="str")


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (("hateful", "non-hateful"), {}, [1, 0]),
        (("NOT", "OFF", "n/a"), {}, [0, 1, -1]),
        (("none", "racism", "sexism"), {}, [0, 1, 1]),
        (("1", "0", "-1"), {"positive": "1"}, [1, 0, -1]),
        (("1", "0", "-1.0"), {"positive": "not:0"}, [1, 0, -1]),
        (("1", "-1"), {"positive": "1"}, [1, 0]),
        (("1", "0", "-1"), {"positive": "-1"}, [0, 0, 1]),
        (("-2", "-1", "1"), {"positive": "-2"}, [1, 0, 0]),
        (("TRUE", "1", "no"), {"positive": "yes"}, [1, 1, 0]),
        (("0.67", "0,33", "", "-1", "1"), {"cut": 0.5}, [1, 0, -1, -1, 1]),
        (("0", "1", "3"), {"cut": 2}, [0, 0, 1]),
        (("[1, 0, 0]", "[1, 1, 0]", "[1 1 1]"), {"cut": 0.5}, [0, 1, 1]),
        (("['hate', 'none', 'none']", "['hate', 'hate']"), {"cut": 0.5}, [0, 1]),
        (('{"choices": ["Toxic", "Insult"]}', "Spam", "Toxic"), {"positive": "Toxic"}, [1, 0, 1]),
        (('[{"choices": ["Fine", "Spam"]}]', "Threat"), {"positive": "not:Fine,Spam"}, [0, 1]),
        (('["toxic", "insult"]', "[]", ""), {"positive": "not:[]"}, [1, 0, -1]),
    ],
)
def test_labels_of_every_kind(values, options, expected):
    assert list(labels(cells(*values), **options)) == expected


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (("1", "-1"), {}, "--positive"),
        (("positive", "negative"), {}, "--positive"),
        (("hate", "offensive"), {}, "--positive"),
        (("toxic", ""), {}, "is blank.*harmless, or unlabelled"),
        (("toxic", ""), {"positive": "toxic"}, "is blank"),
        (("hate", "threat", ""), {"positive": "hate,threat"}, "is blank"),
        (range(50_001), {}, "too many for classes"),
        (("0.67", "0", "1"), {}, "holds '0.67'.*--label-cut"),
        (("[1, 0, 0]", "[1, 1, 0]"), {}, "--label-cut"),
        (("0.67", "0"), {"cut": 50}, "holds shares"),
        (("low", "high"), {"cut": 0.5}, "holds 'low'"),
    ],
)
def test_labels_that_settle_nothing_are_refused(values, options, message):
    with pytest.raises(InputError, match=message):
        labels(cells(*values), **options)


def test_stored_class_names_decide(capsys):
    from datasets import ClassLabel, Dataset, Features, List

    names = ClassLabel(names=["hateful", "non-hateful"])
    features = Features(label=names, about=List(ClassLabel(names=["women", "jews"])))
    stored = Dataset.from_dict({"label": [0, 1, -1, 1], "about": [[0, 1], [1], [], []]}, features)
    stored.to_parquet("posts.parquet")
    for source in (stored, "posts.parquet", read_table(stored)):
        for positive in (None, "hateful", 0, "not:1"):
            read = read_labelled(source, "label", ["about"], positive=positive)
            assert (list(read.label), read.left_out) == ([1, 0, 0], {"no label": 1})
        assert list(groups(read.table.about, several=True)[:2]) == [("jews", "women"), "jews"]
    assert re.search(r"Abusive: hateful \(\d+\)\. Harmless: non-hateful \(\d+\)", capsys.readouterr().err)
    with pytest.raises(InputError, match="--model-positive"):
        predictions(cells("0", "1", "1"), read.table.label)
    assert list(predictions(cells("hateful", "non-hateful"), read.table.label)) == [1, 0]
    assert list(next(read_chunks("posts.parquet", typed=True)).label) == [0, 1, -1, 1]


@pytest.mark.parametrize(
    "typed",
    [
        '["women", "Jews"]',
        "['women', 'Jews']",
        "['women' 'Jews']",
        "women; jews",
        "women|Jews",
        "Jews, women",
    ],
)
def test_a_row_counts_in_each_of_its_groups(typed):
    column = cells(typed, "Jews", "Jews", "['women']", "[]", "")
    assert list(groups(column, several=True).fillna("")) == [
        ("Jews", "women"),
        "Jews",
        "Jews",
        "women",
        "",
        "",
    ]
    with pytest.raises(InputError, match="data row 1.*several groups"):
        groups(column)


@pytest.mark.parametrize("names", [("[18, 25]", "(25, 40]"), ("Korea, South", "Japan"), ("2,000", "2")])
def test_names_that_look_like_lists_stay_whole(names):
    assert tuple(groups(cells(*names))) == names


def test_dotted_names_reach_nested_fields(tmp_path):
    name = "attributeScores.TOXICITY.summaryScore.value"
    rows = [{"label": 1, "attributeScores": {"TOXICITY": {"summaryScore": {"value": 0.9}}}}, {"label": 0}]
    saved(tmp_path, "\n".join(map(json.dumps, rows)), "posts.jsonl")
    (table := pd.DataFrame(rows)).to_parquet("posts.parquet")
    table.to_csv("posts.csv", index=False)
    for source in (tmp_path / "posts.jsonl", "posts.parquet", "posts.csv", table, pd.json_normalize(rows)):
        read = read_labelled(source, "label", [name])
        assert list(scores(column(read.table, name))) == pytest.approx([0.9, float("nan")], nan_ok=True)
        assert list(read.table) == ["label", name]
    with pytest.raises(InputError, match="no field 'TOXIC.value'"):
        read_table(table, ["attributeScores.TOXIC.value"])


def test_thresholds_and_pipelines():
    percentages = cells("90%", "70 %", "5%")
    assert list(scores(percentages) >= score_cut(percentages, 70)) == [True, True, False]
    assert score_cut(cells("90", "5"), 70) == 70
    with pytest.raises(InputError, match="in one way"):
        scores(cells("90%", "50"))
    said = cells("LABEL_1", "LABEL_0", "LABEL_0")
    flagged = predictions(said, cells("1", "0"))
    assert abuse_scores(said, flagged, scores(cells("0.8", "0.9", "0.6"))) == pytest.approx([0.8, 0.1, 0.4])
    assert list(abuse_scores(said, flagged, scores(cells("0.95", "0.8", "0.6")))) == [0.95, 0.8, 0.6]


def test_a_wide_file_keeps_only_the_columns_in_use(tmp_path):
    path = saved(tmp_path, "label," + ",".join(f"c{i}" for i in range(2500)) + "\n1" + ",x" * 2500)
    assert read_labelled(path, "label", ["c7"]).table.to_dict("list") == {"label": ["1"], "c7": ["x"]}
    with pytest.raises(InputError, match="2,501 columns, and the limit is 2,000"):
        read_table(path)


def test_label_studios_json_export(tmp_path):
    tasks = [
        {
            "data": {"text": text},
            "annotations": [{"result": [{"value": {"choices": chosen}}]}] if chosen else [],
        }
        for text, chosen in (("a", ["Toxic", "Insult"]), ("b", ["Not toxic"]), ("c", None))
    ]
    path = saved(tmp_path, json.dumps(tasks), "tasks.json")
    read = read_labelled(path, "annotations.result.value.choices", ["data.text"])
    assert (list(read.table["data.text"]), list(read.label), read.left_out) == (
        ["a", "b"],
        [1, 0],
        {"no label": 1},
    )
