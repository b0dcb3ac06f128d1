"""Any labelled table can stand in for the benchmark."""

import json

import numpy as np
import pandas as pd
import pytest

from hatedebias import InputError, run
from hatedebias.data.catalog import open_data
from hatedebias.data.demo import demo_posts
from hatedebias.data.options import TableOptions


@pytest.fixture(scope="module")
def posts():
    table, rng = demo_posts(600), np.random.default_rng(0)
    region = rng.choice(["north", "south", "east", None], len(table))
    return table[["text", "label", "author", "age"]].assign(region=region)


def test_a_run_on_a_file_scores_rows_that_join_back(posts, small):
    posts.assign(label=posts.label.map({0: "fine", 1: "rude"})).rename(columns={"text": "Post"}).to_csv(
        "mine.csv", sep=";"
    )
    options = {"data": "mine.csv", "text": "post", "positive": "rude", "attributes": "region,age"}
    result = run("region,age", "clf+cl", out="out", quiet=True, **small | options)
    scored = pd.read_csv("out/predictions.csv")
    assert scored.id.is_monotonic_increasing and list(scored.label) == list(posts.label[scored.id])
    assert list(result.metrics["groups"]["region"]) == ["east", "north", "south"]
    assert result.metrics["left_out"]["region"] == posts.region[scored.id].isna().sum() > 0
    assert json.loads(json.dumps(result.metrics))["bc"] is not None


def test_every_source_gives_the_same_benchmark(posts):
    from datasets import Dataset

    posts.to_csv("a.tsv", sep="\t", index=False)
    posts.to_parquet("a.parquet")
    posts.to_json("a.jsonl", orient="records", lines=True)
    sources = [posts, Dataset.from_pandas(posts), "a.tsv", "a.parquet", "a.jsonl"]
    benchmarks = [open_data(source) for source in sources]
    assert len({b.digest for b in benchmarks}) == 1 and benchmarks[0].attributes == ("age", "region")


def test_no_author_or_text_is_on_two_sides(posts):
    copies = posts[:40].assign(text=posts.text[:40].str.upper(), author=None)
    benchmark = open_data(pd.concat([posts, copies]))
    rows = pd.concat({"train": benchmark.train, **benchmark.held_out}, names=["side", None]).reset_index()
    assert len(rows) == 640 and set(rows.side) == {"train", "validation", "test"}
    for key in (rows.author, rows.text.str.lower()):
        assert rows.groupby(key).side.nunique().max() == 1
    assert benchmark.train.group.notna().all()  # every row knows its age, so none is wasted on region


def test_a_given_split_is_kept_and_its_leaks_are_reported(posts, capsys):
    fold = np.where(posts.index < 500, "Train", "test")
    benchmark = open_data(posts.assign(fold=fold), TableOptions(split_column="fold"))
    assert list(benchmark.held_out) == ["test"] and list(benchmark.held_out["test"].id) == list(
        range(500, 600)
    )
    assert "share an author" in capsys.readouterr().err
    assert open_data({"train": posts[:500], "test": posts[500:]}).train.equals(benchmark.train)


def test_many_attributes_with_many_unknowns(posts):
    rng = np.random.default_rng(0)
    extra = {f"a{i}": rng.choice(["p", "q", "r", ""], len(posts), p=[0.2, 0.2, 0.1, 0.5]) for i in range(7)}
    benchmark = open_data(posts.assign(**extra), TableOptions(attributes=list(extra)))
    assert len(benchmark.attributes) == 7 and benchmark.train.group.notna().mean() > 0.97
    assert benchmark.train.attribute.value_counts().min() > 40


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"attributes": "regoin"}, "Did you mean 'region'"),
        ({}, {"attributes": "label"}, "has another role"),
        ({}, {"attributes": "age,Age"}, "twice"),
        ({"label": 0}, {}, "both harmless and abusive"),
        ({"author": "ann"}, {}, "share authors or texts"),
        ({"split": "train"}, {}, "Mark some rows as test"),
        ({"split": "test"}, {}, "The train split needs"),
        ({"age": None, "region": None}, {}, "--attributes"),
    ],
)
def test_tables_that_cannot_work_are_refused(posts, change, options, message):
    with pytest.raises(InputError, match=message):
        open_data(posts.assign(**change), TableOptions(**options))


def test_a_column_defines_the_stages(posts):
    month = np.resize(["10", "9", "11"], len(posts))
    staged = open_data(posts.assign(month=month), TableOptions(attributes="age", stage_column="month"))
    assert staged.groups == dict.fromkeys(("9", "10", "11"), ("older", "younger"))
    test = staged.held_out["test"]
    assert list(test["9"].fillna("")) == list(posts.age.where(month == "9", "")[test.id])
    assert set(staged.train.text[staged.train.attribute == "9"]) <= set(posts.text[month == "9"])
    crossed = open_data(
        posts.assign(source=np.resize(["web", "app"], len(posts))), TableOptions(stage_column="source")
    )
    assert crossed.attributes == ("web", "app") and "older × east" in crossed.groups["web"]
    named = open_data(
        posts.assign(shows=np.resize(["Age", "region"], len(posts))), TableOptions(stage_column="shows")
    )
    assert named.groups["age"] == ("older", "younger")
    for stage, message in (
        ("", "needs a stage"),
        (posts.index, "limit is 100 stages"),
        ("text", "stage's name"),
    ):
        with pytest.raises(InputError, match=message):
            open_data(posts.assign(month=stage), TableOptions(attributes="age", stage_column="month"))


def test_unlabelled_rows_are_left_out_and_ids_still_join_back(posts, capsys):
    shares = posts.label.map({0: 0.33, 1: 0.67}).mask(posts.index % 5 == 0)
    benchmark = open_data(posts.assign(label=shares), TableOptions(attributes="age", label_cut="0.5"))
    test = benchmark.held_out["test"]
    assert list(test.label) == list(posts.label[test.id]) and (test.id % 5).all()
    assert len(benchmark.train) + sum(map(len, benchmark.held_out.values())) == 480
    assert "left out 120 of 600 rows (no label: 120)" in capsys.readouterr().err


def test_stored_class_names_reach_the_benchmark(posts):
    from datasets import ClassLabel, Dataset

    flipped = Dataset.from_pandas(posts.assign(label=1 - posts.label))
    splits = flipped.cast_column("label", ClassLabel(names=["hateful", "non-hateful"])).train_test_split(
        0.3, seed=0
    )
    for positive in (None, 0):
        benchmark = open_data(splits, TableOptions(positive=positive))
        assert list(benchmark.held_out["test"].label) == [1 - code for code in splits["test"]["label"]]
