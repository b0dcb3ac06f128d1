"""Later calls of `debias`, and the state that they read."""

import json
import shutil
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from repair_logs import (
    QUICK,
    RUDE,
    YOUNG,
    biased_network,
    clear_posts,
    named,
    patched,
    rates,
    scored_log,
    vendor,
)

from hatedebias import InputError, debias, export, load
from hatedebias.data.demo import demo_posts
from hatedebias.evaluation.slices import Slice
from hatedebias.models.pretrained import revision_of
from hatedebias.repair import fitting
from hatedebias.repair.state import HELD_OUT, read_memory

STORED = Path(__file__).parent / "stored"
FRESH = scored_log(1500, seed=14)


@pytest.fixture(autouse=True)
def quicker(monkeypatch):
    monkeypatch.setattr(fitting, "FOLDS", 4)


@cache
def first_month(folder):
    scored_log(1000).to_csv("june.csv", index=False)
    result = patched("june.csv", folder / "june", lexicon="demo", attribute="country")
    Path("june.csv").unlink()
    assert "swearing" in named(result, "repaired")
    return result


@pytest.fixture
def june(tmp_path_factory):
    """A patch for swearing, whose log is gone."""
    return first_month(tmp_path_factory.getbasetemp())


def other_kinds(count, seed):
    """Posts from another forum. Some of its abuse has new words, and young people use June's in harmless banter."""
    posts = clear_posts(count, seed)[["text", "label"]]
    new_words = posts.text.str.replace(RUDE, "wild", regex=True)
    posts["text"] = "different case , " + posts.text.where(posts.index % 4 > 0, new_words)
    posts["score"] = vendor(posts.text)
    banter = posts.text.str.contains(YOUNG) & posts.text.str.contains(RUDE)
    return posts.assign(
        text=posts.text.mask(banter, posts.text + " bold sight"), label=posts.label.mask(banter, 0)
    )


def test_a_second_patch_reports_and_keeps_the_first_month(june):
    Path("young.txt").write_text("young: lol, totally, literally\n")
    july = other_kinds(800, 12)
    result = patched(july, "july", june.model, score="score", slices="young.txt")
    assert named(result, "repaired") == ["young"] and "swearing" in named(result, "earlier")
    (month,) = result.metrics["months"]
    assert (
        month["name"] == "june.csv (call 1)" and month["name"] in str(result) and month["outcome"] != "fail"
    )
    assert month["overall"]["recall"]["before"] == pytest.approx(june.candidates["repair"].recall, abs=0.04)
    assert "country" in result.metrics["attributes"]
    first, second = (
        rates(load(one.model).flag(FRESH.text, deployed=FRESH.score), FRESH) for one in (june, result)
    )
    assert second[2] > first[2] - 0.05 and second[0] < first[0] + 0.05
    later = other_kinds(600, 13)
    first, second = (
        rates(load(one.model).flag(later.text, deployed=later.score), later, YOUNG) for one in (june, result)
    )
    assert second[0] < first[0] / 2 and second[2] == pytest.approx(first[2], abs=0.08)
    assert json.loads(Path("july/state.json").read_text())["months"] == [
        "june.csv (call 1)",
        "the log (call 2)",
    ]


def test_a_patch_that_loses_an_earlier_months_recall_fails(june, monkeypatch):
    def forgetful(posts, features, asked, *_):
        lost = fitting.Patch(shifts=[(fitting.hashed_terms(["soggy", "useless", "boring", "stale"]), 20.0)])
        made = fitting.Fitted(lost, lost(features, posts.margin), None)
        return fitting.Fit(asked.choice.listed[:1], made, made)

    monkeypatch.setattr(import_module("hatedebias.repair.debias"), "fit_patch", forgetful)
    result = patched(other_kinds(400, 12), "july", load(june.model), score="score", slices="Sikhs")
    assert result.outcome == "fail" and "On the posts of june.csv (call 1)" in result.verdict()


def test_a_second_call_on_the_same_file_is_judged_on_unseen_scores(june):
    result = patched(
        scored_log(1000)[3:], "again", june.model, score="score", slices="Sikhs", attribute="age"
    )
    assert result.shipped == "repair" and result.metrics["rows"] == 997
    assert result.candidates["deployed"].recall == pytest.approx(june.candidates["repair"].recall, abs=0.04)
    assert set(result.metrics["attributes"]) == {"age", "country"}
    assert "june.csv" not in result.verdict()  # its three other posts are no evidence
    assert len(pd.read_parquet("again/replay.parquet")) == 1000


def test_forget_drops_the_protection_and_is_needed_without_the_state(june):
    july, options = scored_log(300, seed=12), {"score": "score", "attribute": "gender"}
    alone = shutil.copytree(june.model, "elsewhere/model")
    with pytest.raises(InputError, match="--forget"):
        patched(july, "july", alone, **options)
    for out, model in (("beside", june.model), ("alone", alone)):
        result = patched(july, out, model, forget=True, **options)
        assert "no longer protected" in str(result) and list(result.metrics["attributes"]) == ["gender"]
        assert not result.metrics["months"] and len(pd.read_parquet(f"{out}/replay.parquet")) == 300
    with pytest.raises(InputError, match="Leave out --encoder"):
        patched(july, "july", june.model, encoder="demo", **options)


def test_a_second_month_of_a_network_keeps_the_first(tmp_path_factory):
    deployed = biased_network(tmp_path_factory.getbasetemp())
    posts = clear_posts(1200)
    first = debias(posts, deployed, "june", attribute="age", **QUICK)
    shutil.move("june", "archive")
    july = other_kinds(800, 12).drop(columns="score")
    second = debias(july, "archive/model", "july", slices="Sikhs", lexicon="demo", **QUICK)
    assert first.outcome != "fail" and second.shipped == "repair" and named(second, "earlier") == []
    before, after = second.metrics["attributes"]["age"]["before"], first.metrics["attributes"]["age"]["after"]
    assert before["recall"] == pytest.approx(after["recall"], abs=0.02) and len(second.metrics["months"]) == 1
    assert "younger" in str(second).split("An earlier month")[1]
    original, fixed, kept = (
        rates(load(model).flag(FRESH.text), FRESH, YOUNG)
        for model in (deployed, "archive/model", second.model)
    )
    assert original[0] - kept[0] > 0.8 * (original[0] - fixed[0]) > 0 and kept[2] > fixed[2] - 0.05

    options = {"attribute": "gender", "slices": "Sikhs"}
    same = debias(posts, "archive/model", "same", **options, **QUICK | {"epochs": 1})
    as_patch = patched(posts, "patch", load("archive/model"), **options)
    for result in (same, as_patch):
        assert result.metrics["rows"] == first.metrics["rows"] and "age" in result.metrics["attributes"]
        assert result.metrics["rows_left_out"] == {"the model trained on it": 1200 - first.metrics["rows"]}


def test_an_export_of_a_repair_is_not_taken_for_a_fresh_model(tmp_path_factory):
    deployed, posts = biased_network(tmp_path_factory.getbasetemp()), clear_posts(400)
    first = debias(posts, deployed, "june", attribute="age", **QUICK | {"epochs": 1})
    served = export(first.model, "served", format="onnx", quiet=True)
    with pytest.raises(InputError, match="exported from a repaired model.*--forget"):
        patched(posts, model=served)
    assert patched(posts, model=served, forget=True).metrics["rows"] == first.metrics["rows"]


def test_debias_refuses_what_would_lose_something(june):
    shutil.copytree(june.out, "june")
    posts, before = scored_log(300, seed=12, against="nothing"), revision_of("june/model")
    Path("link").symlink_to("june")

    def refused(match, out="july", model="june/model", data=posts, **options):
        with pytest.raises(InputError, match=match):
            patched(data, out, model, **options)

    for out in ("june", "june/model", "june/model/inner", "link"):
        refused("would change the input", out, overwrite=True)
    refused("--overwrite", "june", None)
    refused("input", "june", vendor, "june/replay.parquet", overwrite=True)
    refused("input", "june", vendor, test="june/replay.parquet", overwrite=True)
    refused("The model itself is", model="june", encoder=None)
    state = Path("june/state.json")
    written = state.read_bytes()
    state.write_text(json.dumps(json.loads(written) | {"format": 99}))
    refused("newer hatedebias")
    refused("state.json, which has changed since", "june", None, overwrite=True)
    state.write_bytes(written)
    assert revision_of("june/model") == before and not Path("july/model").exists()
    patched(posts, "june", overwrite=True)
    assert revision_of("june/model") != before and json.loads(state.read_text())["format"] == 5


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_the_state_of_an_earlier_format_carries_on(version):
    stored = STORED / ("release_0_1/debiased" if version == 1 else f"debias_format_{version}")
    shutil.copytree(stored, "june")
    if version > 2:  # these samples have no model of their own, and its record is the same
        shutil.copytree(STORED / "debias_format_2/model", "june/model")
    options = {"attribute": "gender", "slices": "Sikhs"}
    result = debias(demo_posts(300, seed=5), "june/model", "july", **options, **QUICK | {"epochs": 1})
    assert result.shipped == "repair" and list(result.metrics["attributes"]) == ["age", "gender"]
    assert [month["name"] for month in result.metrics["months"]] == ["the repair of age"]
    old, new = (json.loads(Path(folder, "state.json").read_text()) for folder in ("june", "july"))
    protected = {one["name"] for one in old.get("slices", [{"name": "older"}, {"name": "younger"}])}
    assert new["format"] == 5 and protected <= {one["name"] for one in new["slices"]}
    assert set(pd.read_parquet("june/replay.parquet").text) <= set(
        pd.read_parquet("july/replay.parquet").text
    )


@pytest.mark.parametrize("version", [3, 4])
def test_the_state_of_an_earlier_format_opens_whole(version):
    stored = STORED / f"debias_format_{version}"
    memory = read_memory(stored / "model", {"attributes": ["age", "slices of text"]})
    slices = {one.title: one for one in memory.slices}
    assert slices["Sikhs"].english and "sikh" in slices["Sikhs"].terms
    assert slices["Zq people"] == Slice("Zq people", "terms", ("zq",), None, english=False)
    old = pd.read_parquet(stored / "replay.parquet").query("attribute == 'age'")
    assert (
        memory.rows[["text", "label", "group: age"]].values.tolist()
        == old[["text", "label", "group"]].values.tolist()
    )
    assert (memory.rows.lot < HELD_OUT).tolist() == (old.part == "held out").tolist()
    train = old.query("part == 'train'").drop_duplicates("text", keep=False)
    np.testing.assert_allclose(memory.unseen_of(train.text), train.margin, atol=1e-6)
    assert memory.trained.holds(train.text).all()


def test_a_stored_patch_and_its_state_carry_on():
    shutil.copytree(STORED / "debias_format_5", "june")
    rows = pd.read_csv("june/expected.csv")
    np.testing.assert_allclose(
        load("june/model").score(rows.text, deployed=rows.deployed), rows.score, atol=1e-5
    )
    result = patched(scored_log(300, seed=12), "july", "june/model", score="score", slices="Sikhs")
    (month,) = result.metrics["months"]
    assert month["name"] == "june.csv (call 1)" and "swearing" in named(result, "earlier")
    assert result.metrics["attributes"]["age"]["rows"] > 140
