"""The re-split, the data check, the cheap baselines and `swear-balance`."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hatedebias import InputError, Strategy, check_data, evaluate, export, load, predict, report, run, sweep
from hatedebias.data.benchmark import is_development, read_release, resplit
from hatedebias.data.catalog import open_data
from hatedebias.debiasers.controls import Anchor
from hatedebias.debiasers.counterweight import Counterweight, last_inputs
from hatedebias.experiments.check import cut_down
from hatedebias.experiments.config import configure
from hatedebias.experiments.stages import trial
from hatedebias.models.scorer import load_scorer
from hatedebias.training.loop import train_stage
from hatedebias.training.method import ALIASES
from hatedebias.training.rows import Schedule, Stage, make_subsets


@pytest.fixture(scope="module")
def tiny():
    return cut_down(open_data("demo"), 200)


def test_the_check_finds_the_official_faults_and_none_in_the_resplit(corpora, cli):
    status, out, _ = cli("check-data", "--json", lexicon="surge")
    kinds = {fault["kind"] for fault in json.loads(out)}
    assert status == 0 and kinds == {"label shift", "word shift", "leakage", "duplicates", "dominant author"}
    assert "5,166 of 23,276" in out
    assert check_data("hatedebias-resplit", lexicon="surge").empty


def test_no_kept_back_author_comes_from_the_test_file(corpora):
    tables = read_release()
    quarter = is_development(tables["test"].author)
    rows = pd.concat(resplit(tables).values())
    assert (
        0.23 < quarter.mean() < 0.27 and len(open_data("hatedebias").held_out["development"]) == quarter.sum()
    )
    assert not rows.author[rows.origin == "development"].isin(tables["test"].author[~quarter]).any()


def test_the_check_reads_a_file_and_shows_no_post(cli, tiny):
    rows = tiny.held_out["test"][["text", "label", "age"]]
    pd.concat([rows.assign(split="train"), rows[:50].assign(split="test")]).to_csv("mine.csv", index=False)
    status, out, _ = cli("check-data", data="mine.csv")
    assert status == 0 and "50 of 50 rows (100.0%) repeat a text of train" in out
    assert not any(text in out for text in rows.text)


def test_tfidf_stands_in_the_tables_beside_an_encoder(small, tiny):
    runs = sweep("tfidf,finetune", "agce", workers=0, quiet=True, **small | {"data": tiny}).runs
    assert [r.config["settings"]["model"] for r in runs] == ["none", "demo"]
    with pytest.raises(InputError, match="no model to export"):
        export(runs[0], "model")
    with pytest.raises(InputError, match="takes no debiaser"):
        run(method="tfidf+cl", **small)
    assert set(report().tables["5"].dropna(subset="f1_macro").method) == {"tfidf", "finetune"}


def test_explicit_arguments_override_the_alias(monkeypatch):
    monkeypatch.setattr("hatedebias.experiments.config.revision_of", lambda model, revision: model)
    monkeypatch.setattr("hatedebias.experiments.config.config_of", lambda model, revision: {})
    monkeypatch.setitem(
        ALIASES, "mini", ("swear-balance", {"model": "MiniLM", "train_layers": 1, "lr": 1e-3})
    )
    own, told = (configure("mini", "demo", "quick", **given) for given in ({}, {"model": "demo", "lr": 0.1}))
    assert own.own_model and "MiniLM" in own.settings.model and own.settings.train_layers == 1
    assert not told.own_model and (told.settings.model, told.settings.lr) == ("demo", 0.1)


@pytest.mark.parametrize("method", ["recommended", "spare", "er+spare"])
def test_a_dropped_method_is_unknown(method):
    with pytest.raises(InputError, match="nknown method"):
        configure(method, "demo", "quick")


def test_swear_balance_keeps_the_protocol_and_ships(small, tiny):
    result = run("ag", "swear-balance", train_layers=1, quiet=True, **small | {"data": tiny})
    assert len(result.records()[1]["replay"]["age"]) == 20
    blind = tiny.held_out["test"].assign(age="older", gender="male")
    again = trial("swear-balance", "ag", train_layers=1, data=replace(tiny, held_out={"test": blind}))
    np.testing.assert_array_equal(again.scores, result.scores)
    blind[["text"]].to_csv("posts.csv", index=False)
    predict("posts.csv", model=export(result, "model"), out="scored.csv")
    np.testing.assert_allclose(pd.read_csv("scored.csv").score, result.scores[-1], atol=1e-4)


def test_mend_keeps_the_protocol_resumes_and_ships(small, tiny):
    result = run("ag", "mend", quiet=True, **small | {"data": tiny})
    assert len(result.records()[1]["replay"]["age"]) == 20
    blind = tiny.held_out["test"].assign(age="older", gender="male")
    again = trial("mend", "ag", data=replace(tiny, held_out={"test": blind}))
    np.testing.assert_array_equal(again.scores, result.scores)
    np.testing.assert_allclose(load(export(result, "model")).score(blind.text), result.scores[-1], atol=1e-4)


def test_relief_raises_no_target_and_refuses_one_class(tiny):
    plain, relieved = (
        trial("relief", "a", data=tiny, relief=weight).learners[0].others[0].target for weight in (0, 50)
    )
    assert (relieved <= plain).all() and (relieved == plain).any() and (relieved < plain - 0.1).any()
    with pytest.raises(InputError, match="both classes"):
        trial("relief", "a", data=replace(tiny, train=tiny.train.assign(label=0)))


@pytest.mark.parametrize("method", ["counterweight", "anchor+counterweight"])
def test_neither_training_nor_a_teacher_sees_the_counterweight(method, tiny):
    plain, weighed = (trial(method, "ag", data=tiny, counterweight=weight) for weight in (0, 30))
    assert np.abs(plain.scores[0] - weighed.scores[0]).max() > 0.01
    np.testing.assert_allclose(plain.losses[1], weighed.losses[1], atol=1e-4)


def test_a_loaded_classifier_gets_the_counterweight_that_its_rows_call_for_once(small):
    demo = open_data("demo")
    train = demo.train[demo.train.attribute == "age"]
    young = train.text.str.contains("lol|totally|literally")  # they swear more, harmlessly too
    swears = young & (np.random.default_rng(0).random(len(train)) < 0.3 + 0.4 * train.label)
    train = train.assign(text=train.text.mask(swears, train.text + " darn"))
    trained = run("a", "finetune", quiet=True, **small | {"data": replace(demo, train=train)})
    scorer = load_scorer(export(trained, "model"), device="cpu")
    subsets = make_subsets(train, demo.groups, ["age"], scorer.encoder)
    stage, rows = Stage((("age",),), demo.groups, subsets, Schedule(1, 512, 1e-12), 0, None), subsets["age"]
    methods = [Anchor(), Counterweight(lexicon="demo", counterweight=36)]
    for method in methods:
        method.build(scorer, demo.groups)
    x, before = last_inputs(scorer, rows.tokens)
    assert methods[1].repair(scorer, rows) == 0  # this small model's gap closes only at a high FPR
    methods[1].tolerance = 1
    train_stage(scorer, Strategy(), methods, stage)
    after, correction = last_inputs(scorer, rows.tokens)[1], methods[1].fit(x, rows, 0)
    shift = stage.notes["counterweight"] * (x @ correction[:-1] + correction[-1])
    np.testing.assert_allclose(before - after, shift, atol=1e-3)
    gaps = [evaluate(train.label, (m >= 0).numpy(), {"age": train.group})["aab"] for m in (before, after)]
    assert 0 < stage.notes["counterweight"] <= 36 and gaps[1] < gaps[0]
