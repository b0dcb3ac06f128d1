"""ID-XCB's paper form follows Eq. 6, and every result says which form it is."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import hatedebias
from hatedebias.data.lexicon import load_lexicon
from hatedebias.data.sessions import demo_sessions, load_sessions
from hatedebias.experiments.config import configure, new_learner, new_stage
from hatedebias.experiments.folds import Scores, fold_benchmark
from hatedebias.idxcb.forms import FORMS
from hatedebias.reports.sessions import verdicts_table
from hatedebias.store.runs import comparable
from hatedebias.training.loop import begin_stage

TOY = {"model": "demo", "preset": "quick", "device": "cpu", "lexicon": "demo", "epochs": 1}
STUDY = {**TOY, "folds": 1, "workers": 0, "quiet": True}
POSTS = {**TOY, "data": "posts.csv", "attributes": "age,gender", "quiet": True}


@pytest.mark.parametrize(
    ("form", "labels", "over_words"), [("paper", (0, 1), sum), ("gentle", (0,), np.mean)]
)
def test_the_constraint_is_equation_6_counted_word_by_word(form, labels, over_words):
    sessions, lexicon = demo_sessions(500), load_lexicon("demo")
    data = fold_benchmark("few", sessions[:480], sessions[480:], "test", lexicon)
    experiment = configure(f"vanilla+idxcb-{form}", data, **TOY)
    learner = new_learner(experiment, torch.device("cpu"))
    model, constraint = learner.model, learner.others[0]
    rows = begin_stage(
        model, learner.strategy, learner.others, new_stage(experiment, (("swearing",),), model)
    )
    batch = rows[np.arange(16)]
    found = constraint.losses(model, batch, model(batch.tokens))["fairness"].item()

    p, label, expected = constraint.memory.numpy(), constraint.rows.label.numpy(), 0
    holds = lexicon.find(constraint.rows.text).toarray().T > 0
    for one in labels:
        cells = [cell for cell in holds & (label == one) if cell.any()]
        assert len(cells) > 1
        expected += over_words([abs(p[cell].mean() - p[label == one].mean()) for cell in cells])
    assert found == pytest.approx(0.6 * expected, rel=1e-3) and found > 0


def test_a_study_names_each_form_in_its_tables_and_figures():
    few = demo_sessions(200)
    study = hatedebias.run_idxcb(few, method="vanilla,idxcb-paper,idxcb", out="out", **STUDY)
    assert study.config["form"] == {"idxcb-paper": "paper", "idxcb": "gentle"}
    assert "idxcb (gentle form)" in repr(study) and "not ID-XCB as published" in repr(study)
    legend = [text.get_text() for text in study.figures["before_and_after"].legends[0].get_texts()]
    assert legend == ["vanilla", "idxcb-paper", "idxcb (gentle form)"]
    for name in ("methods", "verdicts", "before_and_after"):
        latex = Path(f"out/tables/{name}.tex").read_text()
        assert all(word in latex for word in ("ID-XCB", "(paper", "(gentle"))  # a name may wrap
    for name in ("methods", "verdicts", "t_tests", "words"):
        table = pd.read_csv(f"out/tables/{name}.csv").dropna(subset="form")
        assert dict(zip(table.variant, table.form)) == study.config["form"]
    asked = hatedebias.run_idxcb(few, method="idxcb,idxcb-gentle", form="paper", **STUDY)
    np.testing.assert_array_equal(asked.scores.score, study.scores.query("variant != 'vanilla'").score)


def test_a_narrow_win_does_not_hold_among_many_variants():
    corpus = load_sessions("demo")
    label, fold = corpus.table.label.to_numpy(), np.arange(len(corpus.table)) % 5
    place = pd.Series(label).groupby([label, fold]).cumcount().to_numpy()
    rows = pd.DataFrame({"fold": fold, "seed": 0, "part": "source", "row": range(len(label))})

    def lower_fpr(names):
        flagged = dict.fromkeys(names, np.array([9, 8, 7, 7, 6])[fold]) | {"vanilla": 10}
        flagged |= {name: np.array([9, 11, 10, 9, 11])[fold] for name in names[1:]}
        scores = pd.concat(
            rows.assign(variant=name, score=np.maximum(label, place < count))
            for name, count in flagged.items()
        )
        variants = pd.DataFrame({"baseline": "vanilla"}, list(flagged))
        table = verdicts_table(Scores({"source": corpus}, load_lexicon("demo"), variants, scores), 5)
        return table.set_index(["variant", "claim"]).verdict["win", "lower FPR"]

    assert (lower_fpr(["win"]), lower_fpr(["win", "a", "b"])) == ("holds", "inconclusive")


@pytest.fixture
def earlier(root):
    "A study's fold with `form='paper'`, and a run of `finetune+idxcb`, both stored when Eq. 6 took a mean."
    shutil.copytree(root / "tests/stored/mean_constraint", "runs")
    for name in ("sessions.csv", "posts.csv"):
        shutil.copy(root / "tests/stored/release_0_1" / name, name)
    return hatedebias.stored_runs()


def test_an_earlier_paper_form_opens_and_is_neither_resumed_nor_pooled(earlier):
    old = earlier[0]
    assert "vanilla+idxcb (custom form)" in repr(old) and "over_words" not in old.config["settings"]
    hatedebias.run_idxcb("sessions.csv", method="idxcb", form="paper", **STUDY)
    new = hatedebias.stored_runs()[-1]
    assert (
        "vanilla+idxcb (paper form)" in repr(new) and new.config["data_digest"] == old.config["data_digest"]
    )
    assert new.stage_folders != old.stage_folders
    assert new.losses()["fairness"].iloc[0] > 2 * old.losses()["fairness"].iloc[0]
    assert comparable([old, new]) == [[old], [new]]


def test_a_report_and_a_card_name_the_form(earlier):
    hatedebias.run("ag", "finetune+idxcb", **POSTS, **FORMS["paper"])
    hatedebias.run("ag", "finetune+idxcb", **POSTS)
    methods = hatedebias.report().runs["method"]
    assert sorted(name.split()[-2].strip("(") for name in methods) == ["custom", "gentle", "paper"]
    hatedebias.export(earlier[1], "model", data="posts.csv", attributes="age,gender")
    assert "idxcb (custom form)" in Path("model/README.md").read_text()


def test_a_reference_needs_no_form(small):
    swept = hatedebias.sweep("finetune,idxcb", "ag", **small, batch_size=256, workers=0, quiet=True)
    assert "gentle form" in repr(swept)
    paired = hatedebias.report(reference="finetune+idxcb").tables["paired"]
    assert set(paired["against"]) == {"finetune+idxcb (gentle form)"}
