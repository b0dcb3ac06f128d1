"""ID-XCB, its baselines and its experiments, on the synthetic sessions."""

import json
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch

from hatedebias import InputError, run, stored_runs
from hatedebias.data.lexicon import load_lexicon
from hatedebias.data.sessions import demo_sessions
from hatedebias.experiments.config import configure, new_learner, new_stage
from hatedebias.experiments.folds import fold_benchmark, session_figures
from hatedebias.experiments.stages import trial
from hatedebias.models.classifier import Output
from hatedebias.reports.printing import published
from hatedebias.reports.study import STUDY_FILES, run_idxcb
from hatedebias.training.loop import begin_stage

SMALL = {"model": "demo", "preset": "quick", "device": "cpu", "lr": 3e-3, "epochs": 1, "batch_size": 32}
STUDY = {**SMALL, "lexicon": "demo", "folds": 1, "workers": 0, "quiet": True}
FEW = demo_sessions(200)
PAPER = {"over_words": "sum", "fned_weight": 1, "constraint_share": 0.2}


def fold(train=FEW[:160]):
    return fold_benchmark("few", train, FEW[160:], "test", load_lexicon("demo"))


def begun(method, **settings):
    experiment = configure(method, fold(), lexicon="demo", **SMALL, **settings)
    learner = new_learner(experiment, torch.device("cpu"))
    stage = new_stage(experiment, (("swearing",),), learner.model)
    return learner, stage, begin_stage(learner.model, learner.strategy, learner.others, stage)


def test_the_constraint_alone_lowers_the_hard_metric():
    def measured(beta):
        result = trial("vanilla+constraint", "a", lexicon="demo", beta=beta, epochs=2, seed=1, **PAPER)
        matches = load_lexicon("demo").find(result.rows.text)
        return session_figures(result.rows.label.to_numpy(), result.scores[0], matches, 1)

    control, constrained = measured(0), measured(0.1)
    assert constrained["fped"] < 0.6 * control["fped"]
    assert constrained["fped"] + constrained["fned"] < 0.6 * (control["fped"] + control["fned"])
    assert constrained["f1_macro"] > 0.7


def test_constraint_rows_are_independent_and_leave_batch_norm_alone():
    learner, stage, rows = begun("vanilla+constraint", **PAPER)
    held, conversation = stage.notes["constraint"]["rows"], FEW.conversation
    assert sorted([*held, *rows.id]) == list(range(160)) and 24 <= len(held) <= 40
    assert set(conversation[held]).isdisjoint(conversation[rows.id])
    model, batch = learner.train().model, rows[np.arange(8)]
    out = model(batch.tokens)
    before = {name: buffer.clone() for name, buffer in model.head.named_buffers()}
    learner.others[0].losses(model, batch, out)["fairness"].backward()
    torch.testing.assert_close(dict(model.head.named_buffers()), before, rtol=0, atol=0)
    assert model.training and model.encoder.network.get_input_embeddings().weight.grad.abs().sum() > 0


def test_the_head_sees_the_mean_of_a_session_and_its_own_masked_view():
    learner, _, rows = begun("vanilla+idxcb-eb", mask_with="token")
    model, batch, (cosine, views) = learner.model, rows[np.arange(40, 0, -1)], learner.others
    clear = model.encoder(batch.tokens)
    masked = model.encoder(model.encoder.tokenize(load_lexicon("demo").mask(batch.text, "[MASK]")))
    assert not torch.allclose(clear, masked, atol=1e-4)
    torch.testing.assert_close(views.mix(model, batch, clear), (clear + masked) / 2)
    assert cosine.losses(model, batch, Output(clear, None))["embedding"] > 0


def test_every_method_trains_its_own_terms_and_a_repeat_trains_nothing():
    terms = {
        "vanilla": set(),
        "fc": {"rate constraints"},
        "de": {"policy"},
        "idxcb": {"embedding", "fairness"},
        "idxcb-eb": {"embedding"},
        "idxcb-bf": {"fairness"},
        "idxcb-ef": {"embedding", "fairness"},
    }
    settings = {**STUDY, "method": list(terms), "episodes": 6, "fc_support": 3}
    study = run_idxcb(FEW, **settings)
    runs = {r.config["method"].removeprefix("vanilla+"): r for r in stored_runs()}
    assert {name: set(r.losses()) - {"classification"} for name, r in runs.items()} == terms
    assert len({r.scores[-1].tobytes() for r in runs.values()}) == 7
    records = {r.folder: r.records() for r in runs.values()}
    assert run_idxcb(FEW, **settings, min_support=2).scores.equals(study.scores)
    assert {r.folder: r.records() for r in stored_runs()} == records


def test_the_target_is_never_trained_on():
    other = pd.concat([demo_sessions(100, seed=7), FEW[:10]])
    crossed = run_idxcb(FEW, other, "idxcb", **STUDY)
    kept = FEW[~FEW.text.isin(other.text)]
    assert crossed.corpora["source"].table.text.tolist() == kept.text.tolist() and len(kept) <= 190
    alone = run_idxcb(kept, None, "idxcb", **STUDY)
    first, second = (r.losses() for r in stored_runs())
    assert first.equals(second)
    np.testing.assert_allclose(crossed.scores.query("part == 'source'").score, alone.scores.score, atol=1e-5)
    assert crossed.metrics["rows"] == 22


def test_the_selector_chooses_on_validation_rows_alone():
    settings = {**STUDY, "method": "vanilla", "conversation": "conversation"}
    test_ids = run_idxcb(FEW, **settings).predictions().id
    changed = FEW.assign(text=FEW.text.mask(FEW.index.isin(test_ids), "darn " + FEW.text))
    study, again = (run_idxcb(table, layer="best", **settings) for table in (FEW, changed))
    assert study.layer_choices.equals(again.layer_choices) and list(study.layer_choices.layer) == [1, 2]
    (chosen,) = study.layer_choices.query("chosen").layer
    assert study.scores.equals(run_idxcb(FEW, layer=chosen, **settings).scores)
    assert set(run_idxcb(FEW, split="validation", **settings).predictions().id).isdisjoint(test_ids)


def test_seeds_are_separate_studies_and_never_pooled_as_more_rows():
    both = run_idxcb(FEW, seeds="0,1", **STUDY | {"folds": 2})
    trained = len(stored_runs())
    each = [run_idxcb(FEW, seed=seed, **STUDY | {"folds": 2}) for seed in (0, 1)]
    assert len(stored_runs()) == trained == 8
    pd.testing.assert_frame_equal(both.pooled(), (each[0].pooled() + each[1].pooled()) / 2)
    np.testing.assert_array_equal(
        both.by_fold().loc["idxcb"], pd.concat(s.by_fold().loc["idxcb"] for s in each)
    )
    assert both.predictions().equals(each[0].predictions()) and set(both.t_tests()["folds"]) == {4}
    assert both.words("idxcb")["harmless"].tolist() == each[0].words("idxcb")["harmless"].tolist()
    assert "2 seeds" in repr(both) and both.metrics["config"]["seeds"] == [0, 1]


def test_lists_multiply_and_the_form_is_named():
    study = run_idxcb(FEW, beta="0.3,1", layer="all", method="vanilla,idxcb", **STUDY)
    names = [f"idxcb, layer {layer}, β {beta}" for layer in (1, 2) for beta in (0.3, 1.0)]
    assert list(study.variants.index) == ["vanilla, layer 1", "vanilla, layer 2", *names]
    assert study.config["form"] == dict.fromkeys(names, "gentle") and "gentle form" in repr(study)
    for given, form in (
        ({"form": "paper"}, "paper"),
        ({"preset": "paper"}, "paper"),
        ({"fned_weight": 2}, "custom"),
    ):
        assert run_idxcb(FEW, method="idxcb", **STUDY | given).config["form"] == {"idxcb": form}


def test_the_command_pools_its_folds_and_masks_words(cli, tmp_path):
    comments = FEW.assign(thread=[f"=t{i}" for i in FEW.index], text=FEW.text.str.split("\n")).explode("text")
    comments.to_csv("comments.csv", index=False)
    flags = SMALL | {"epochs": 5, "lexicon": "demo", "folds": 2, "workers": 0, "session": "thread"}
    status, printed, _ = cli("idxcb", "--json", source="comments.csv", out="out", **flags)
    metrics, predictions = json.loads(printed), pd.read_csv("out/predictions.csv")
    assert status == 0 and metrics == json.loads((tmp_path / "out/metrics.json").read_text())
    assert list(predictions.id) == [f"'=t{i}" for i in range(200)]
    assert metrics["accuracy"] == pytest.approx((predictions.prediction == FEW.label).mean())
    assert metrics["words"]["fped"] == pytest.approx(metrics["variants"]["idxcb"]["pooled"]["fped"])
    gains = np.subtract(
        *([f["f1_macro"] for f in metrics["variants"][v]["folds"]] for v in ("idxcb", "vanilla"))
    )
    assert metrics["t_tests"][0]["t"] == pytest.approx(gains.mean() / (gains.std(ddof=1) / np.sqrt(2)))
    written = "".join(file.read_text() for file in (tmp_path / "out/tables").iterdir())
    assert "d**n" in written and "darn" not in written + printed
    assert {f.stem for f in (tmp_path / "out/figures").iterdir()} == {"encoders", "before_and_after"}
    record = json.loads((tmp_path / "out/.hatedebias.json").read_text())
    assert {"metrics.json", "tables/words.csv"} <= set(record["commands"]["idxcb"]) <= set(STUDY_FILES)
    assert cli("idxcb", "--show-words", source="comments.csv", out="out", **flags)[0] == 0
    assert "darn" in (tmp_path / "out/tables/words.csv").read_text()


def test_it_joins_a_continual_strategy_offline(small):
    result = run("ag", "clf+idxcb", **small, batch_size=128, quiet=True)
    assert set(result.losses().loc[2].dropna(axis=1)) >= {"embedding", "fairness", "generic", "task"}
    second = result.records()[1]
    assert set(second["constraint"]["rows"]).isdisjoint(second["replay"]["age"])


def test_editing_the_lexicon_changes_the_key(tmp_path):
    keys = set()
    for words in ("darn", "darn\nheck", "HECK\ndarn"):
        (tmp_path / "words.txt").write_text(words)
        keys.add(configure("idxcb", fold(), lexicon="words.txt", **SMALL).key)
    assert len(keys) == 2


def test_the_threshold_stops_training():
    settings = {"data": fold(), "lexicon": "demo", "batch_size": 8, "epochs": 2}
    steps = [trial("vanilla+idxcb-eb", None, stop_loss=t, **settings).notes[0]["steps"] for t in (1e-3, 5)]
    assert steps == [40, 20]


@pytest.mark.parametrize(("rows", "batch_size"), [(33, 32), (30, 1)])
def test_a_batch_of_one_row(rows, batch_size):
    result = trial("vanilla+idxcb-eb", None, data=fold(FEW[:rows]), lexicon="demo", batch_size=batch_size)
    assert np.isfinite(result.losses[0]).all(axis=None) and np.ptp(result.scores[0]) > 0


def test_a_target_that_never_swears_has_no_word_gap():
    polite = FEW[load_lexicon("demo").find(FEW.text).sum(axis=1) == 0]
    study = run_idxcb(FEW, polite.assign(text=polite.text + " ."), "vanilla", **STUDY)
    assert study.metrics["words"]["fped"] is None and "undefined" in repr(study)


@pytest.mark.parametrize(
    ("source", "changes", "message"),
    [
        (FEW, {"lexicon": "empty.txt"}, "The lexicon is empty"),
        (FEW, {"lexicon": "other.txt"}, "No word of the lexicon other.txt occurs"),
        (FEW.assign(label=0), {}, "without both classes"),
        (FEW.assign(label=(FEW.index == 0) * 1), {}, "abusive ones in 1"),
        (FEW.assign(text=""), {}, "is empty"),
        (FEW, {"layer": 3}, "layer must be from 1 to 2"),
        (FEW, {"layer": 0}, "layer must be a whole number of at least 1"),
        (FEW, {"layer": "best", "split": "validation"}, "cannot be scored on them"),
        (FEW, {"method": "vanilla", "beta": 1}, "vanilla does not use beta"),
        (FEW, {"method": "idxbc"}, "Did you mean 'idxcb'"),
        (FEW, {"episodes": 3}, "does not use episodes"),
        (FEW, {"folds": 0}, "folds must be"),
    ],
)
def test_bad_input_is_refused_before_training(tmp_path, source, changes, message):
    (tmp_path / "empty.txt").write_text("")
    (tmp_path / "other.txt").write_text("zounds")
    with pytest.raises(InputError, match=message):
        run_idxcb(source, **{**STUDY, **changes})
    assert not list(tmp_path.glob("runs/stages/*"))


@pytest.mark.parametrize("method", ["idxcb", "idxcb-eb", "fc", "de"])
def test_a_method_refuses_a_lexicon_that_never_matches(tmp_path, method):
    (tmp_path / "other.txt").write_text("zounds")
    with pytest.raises(InputError, match="nothing to debias"):
        trial(method, None, data=fold(), lexicon="other.txt")


def test_the_published_tables_agree_with_the_papers_own_averages():
    for _, rows in published("6", "idxcb").groupby("corpus"):
        figures = rows[["vanilla", "idxcb"]].to_numpy()
        np.testing.assert_allclose(figures[:-1].mean(axis=0), figures[-1], atol=0.001)


@pytest.mark.parametrize("source", ["edos", "davidson", "told_br"])
def test_the_larger_corpora_are_sources(corpora, source, capsys):
    with (
        patch("hatedebias.experiments.idxcb.run_jobs", side_effect=KeyboardInterrupt) as train,
        patch("hatedebias.experiments.idxcb._cut", return_value={}),
        pytest.raises(KeyboardInterrupt),
    ):
        run_idxcb(source, method="vanilla", folds=1, quiet=True, **SMALL)
    ((experiment, _),) = train.call_args.args[0]
    assert len(experiment.benchmark.train) > 15_000 and "yes" in set(experiment.held_out["swearing"])
    assert ("not in English" in capsys.readouterr().err) == (source == "told_br")


def test_options_of_other_commands_are_named(capsys):
    with pytest.raises(InputError, match="Unknown option 'data'.*source"):
        run_idxcb(FEW, data="posts.csv", **STUDY)
    run_idxcb(FEW, method="vanilla", author="user", **STUDY)
    assert "author has no effect" in capsys.readouterr().err
