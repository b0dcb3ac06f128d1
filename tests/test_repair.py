"""`debias` with a patch: any classifier, any log, and a verdict that holds."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from repair_logs import (
    SWEARS,
    YOUNG,
    everything_shipped,
    metrics_in,
    named,
    patched,
    rates,
    scored_log,
    vendor,
)
from scipy.special import logit

import hatedebias
from hatedebias import InputError, audit, debias, load
from hatedebias.models.patch import SentenceEncoder
from hatedebias.repair import fitting, repairer
from hatedebias.repair.state import HELD_OUT

command = import_module("hatedebias.repair.debias")
FRESH = scored_log(1500, seed=14)
TEST, USUAL_FOLDS = scored_log(600, seed=15), fitting.FOLDS


@pytest.fixture(autouse=True)
def quicker(monkeypatch):
    monkeypatch.setattr(fitting, "FOLDS", 4)


def on_fresh(result, scores=FRESH.score):
    return rates(load(result.model).flag(FRESH.text, deployed=scores), FRESH)


def assert_repaired(after):
    before = rates(FRESH.score >= 0.5, FRESH)
    assert after[0] < 0.3 * before[0] and after[1] <= before[1]
    assert after[2] == pytest.approx(before[2], abs=0.06)


def test_a_column_of_scores_is_repaired_for_fresh_posts(cli, monkeypatch):
    monkeypatch.setattr(fitting, "FOLDS", USUAL_FOLDS)
    posts = scored_log(1200)[["text", "label", "score"]].rename(columns={"score": "vendor"})
    posts.to_csv("log.csv", index=False)
    status, out, said = cli("debias", "log.csv", score="vendor", out="fixed", encoder="none")
    found = metrics_in("fixed")
    assert (status, found["outcome"], found["kind"]) == (0, "pass", "patch")
    assert "Ship the repair" in out and "users' posts" in said
    assert found["rows"] == 1200 and list(found["candidates"]) == ["deployed", "unshifted", "repair"]
    harmed = {one["name"] for one in audit("log.csv", score="vendor").metrics["slices"] if one["harmed"]}
    assert {one["name"] for one in found["slices"] if one["role"] == "repaired"} == harmed != set()
    assert_repaired(rates(load("fixed/model").flag(FRESH.text, deployed=FRESH.score), FRESH))
    assert "after hatedebias debias." in Path("fixed/model/README.md").read_text()
    assert {file.name for file in Path("fixed/model").iterdir()} == {
        "README.md",
        "patch.json",
        "patch.safetensors",
    }


def test_a_function_and_a_file_give_the_patch_that_their_scores_do():
    Path("guard.py").write_text("from repair_logs import vendor\n")
    posts, test = (table.drop(columns="score") for table in (scored_log(600), TEST))
    results = [
        patched(scored_log(600), "column", test=TEST),
        patched(posts, "function", vendor, test=test),
        patched(posts, "file", "guard.py:vendor", test=test),
    ]
    column, *others = (load(one.model).score(FRESH.text, deployed=FRESH.score) for one in results)
    for scores in others:
        np.testing.assert_allclose(scores, column, atol=1e-4)
    assert all(one.passed for one in results)


@pytest.mark.parametrize("rescale, threshold", [(lambda s: 100 * s, 50), (logit, 0), (np.sqrt, 0.5**0.5)])
def test_scores_may_be_on_any_scale_and_some_may_be_missing(rescale, threshold):
    posts, test = (table.assign(score=rescale(table.score)) for table in (scored_log(800), TEST))
    test.loc[test.index % 50 == 0, "score"] = posts.loc[posts.index % 50 == 0, "score"] = None
    result = patched(posts, threshold=threshold, test=test)
    assert_repaired(on_fresh(result, rescale(FRESH.score)))
    assert result.outcome != "fail" and 0 < result.metrics["rows_left_out"]["no score"] <= 12


def test_the_saved_patch_gives_the_judged_decisions_and_a_test_file_changes_nothing_in_it():
    posts = scored_log(600).assign(score=lambda table: 100 * table.score)
    test = TEST[~TEST.text.isin(posts.text)].assign(score=lambda table: 100 * table.score)
    result = patched(posts, threshold=50, test=test, encoder="demo")
    judged = audit(test, model=result.model, score="score", slices="none", quiet=True).metrics
    assert [judged[key] for key in ("rows", "fpr", "recall")] == [
        pytest.approx(result.metrics[key]) for key in ("rows", "fpr", "recall")
    ]
    other = pd.concat([FRESH[:300].assign(label=1 - FRESH.label, score=300 * FRESH.score), posts[:50]])
    again = patched(posts, "again", threshold=50, test=other, encoder="demo")
    scores = [
        load(one.model).score(FRESH.text[:200], deployed=100 * FRESH.score[:200]) for one in (result, again)
    ]
    np.testing.assert_allclose(*scores, atol=1e-4)
    assert again.outcome == "fail" and again.metrics["rows_left_out"]["a near copy of a training post"] >= 50
    with pytest.raises(InputError, match="--test needs others"):
        patched(posts, "same", threshold=50, test=posts)


def test_no_post_is_judged_by_a_fit_that_saw_it_its_author_or_a_near_copy(monkeypatch):
    posts = scored_log(700).assign(author=lambda table: "user " + (table.index // 3).astype(str))
    spam = [
        f"darn , see my lovely garden and all my clever drawing at the big fair , stall {n}"
        for n in range(60)
    ]
    copies = pd.DataFrame({"text": spam, "label": 0, "score": 0.9, "author": [f"bot {n}" for n in range(60)]})
    posts, seen = pd.concat([posts, copies], ignore_index=True), []

    def watched(part, *others):
        seen.append(posts.text.isin(part.text))
        return fitting.fit_patch(part, *others)

    monkeypatch.setattr(command, "fit_patch", watched)
    result = patched(posts)
    *folds, final = seen
    assert final.all() and (sum(~fold for fold in folds) == 1).all() and result.metrics["rows"] == 760
    for fold in folds:
        assert fold[700:].nunique() == 1 and (fold.groupby(posts.author).nunique() == 1).mean() > 0.97
    swearing = posts[:700].query("label == 0").text.str.contains(SWEARS).sum()
    assert result.metrics["slices"][0]["harmless"] <= swearing + 60


def test_the_labels_of_a_fold_change_nothing_in_the_fit_that_it_judges(monkeypatch):
    posts, fits = scored_log(400), []
    monkeypatch.setattr(
        command, "fit_patch", lambda *given: fits.append(fitting.fit_patch(*given)) or fits[-1]
    )
    first = patched(posts, "first")
    held = posts.text.isin(pd.read_parquet("first/replay.parquet").query(f"lot < {HELD_OUT}").text)
    second = patched(posts.assign(label=posts.label ^ (held & (posts.index % 5 == 0))), "second")
    same = [np.array_equal(old.repair.unseen, new.repair.unseen) for old, new in zip(fits[:5], fits[5:])]
    assert same == [False, False, False, True, False] and first.candidates != second.candidates


@pytest.fixture(scope="module")
def traffic():
    return scored_log(2500, seed=12)[["text", "label", "score"]]


@pytest.mark.parametrize("form", ["unlabelled rows", "weights"])
def test_a_review_queue_does_not_move_the_threshold(traffic, form):
    flagged = traffic.score >= 0.5
    reviewed = np.where(flagged, traffic.index % 3 > 0, traffic.index % 7 == 0)
    if form == "weights":
        queue = traffic.assign(weight=np.where(flagged, 1.5, 7))[reviewed]
    else:
        queue = traffic.assign(label=traffic.label.where(reviewed))
    result = patched(queue)
    assert_repaired(on_fresh(result))
    truth = audit(traffic, slices="none").metrics["recall"]
    assert flagged[reviewed & (traffic.label == 1)].mean() > truth + 0.07
    assert result.candidates["deployed"].recall == pytest.approx(truth, abs=0.035)
    assert ("no weights say how" in result.verdict()) == (form == "unlabelled rows")


def test_a_sample_that_was_labelled_comes_back_with_labels(traffic):
    traffic.drop(columns="label").to_csv("log.csv", index=False)
    hatedebias.sample("log.csv", score="score", size=700, out="drawn.csv", lexicon="demo", quiet=True)
    drawn = pd.read_csv("drawn.csv")
    drawn.assign(label=drawn.text.map(traffic.set_index("text").label)).to_csv("labelled.csv", index=False)
    result = patched("log.csv", labels="labelled.csv")
    assert_repaired(on_fresh(result))
    expected = audit("log.csv", labels="labelled.csv", slices="none").metrics
    assert result.candidates["deployed"].fpr == pytest.approx(expected["fpr"], abs=0.01)  # it has more strata
    assert result.outcome != "fail" and "weights say how many posts" in str(result)


def test_a_long_log_is_sampled_and_its_rates_still_hold(traffic, monkeypatch):
    monkeypatch.setattr(repairer.PatchRepairer, "limits", type(repairer.PatchRepairer.limits)(600, 100))
    result = patched(traffic.assign(label=traffic.label.where(traffic.index % 2 == 0)), test=TEST)
    assert result.metrics["training"]["rows"] == 600
    assert_repaired(on_fresh(result))


def test_what_cannot_be_repaired_is_refused_and_leaves_nothing():
    posts = scored_log(400)
    for match, data, options in [
        (
            "no post that the model lets pass has a label",
            posts.assign(label=posts.label.where(posts.score >= 0.5)),
            {},
        ),
        ("label", posts.drop(columns="label"), {}),
        ("text", posts.drop(columns="text"), {}),
        ("--model, or the column of its scores with --score", posts.drop(columns="score"), {}),
        ("--threshold", posts.assign(score=100 * posts.score), {}),
        ("--threshold", posts.assign(prediction=posts.score > 0.7), {}),
        ("Too few rows", posts[:10], {}),
        ("several authors", posts.assign(author=np.where(posts.label == 1, "troll", posts.text)), {}),
        ("--epochs applies to training a network", posts, {"epochs": 2}),
        ("--method applies to training a network", posts, {"method": "mindiff"}),
        ("nothing to repair for", posts, {"slices": "none"}),
        ("two or more known groups", posts.assign(gender="?"), {"attribute": "gender"}),
        ("Did you mean 'gender'", posts, {"attribute": "gendr"}),
        ("names a column twice", posts, {"attribute": "age,Age"}),
        ("--encoder", posts, {"encoder": "./nowhere"}),
        (
            "fitted to scores from 0 to 1",
            posts,
            {"threshold": 0.4, "test": TEST.assign(score=100 * TEST.score)},
        ),
    ]:
        with pytest.raises(InputError, match=match):
            patched(data, **options)
        assert not Path("out").exists()


def test_a_slice_with_no_abuse_is_not_flagged_to_keep_a_recall_that_it_lacks():
    def with_deaf(posts):
        chosen = (posts.label == 0) & (posts.index % 8 == 0)
        return posts.assign(
            text=posts.text.mask(chosen, "as a deaf person , " + posts.text),
            score=posts.score.mask(chosen, 0.97),
        )

    Path("terms.txt").write_text("deaf\n")
    result = patched(with_deaf(scored_log(1000)), slices="terms.txt", test=with_deaf(TEST))
    figures = result.candidates
    assert figures["deployed"].slices_fpr == 1 and figures["repair"].slices_fpr < 0.1


def test_a_shift_that_makes_the_rest_pay_fails(monkeypatch):
    """With no better ranking, relief for one slice can only come out of the others."""

    def level(posts, features, asked, *_):
        (swearing,) = asked.choice.listed[:1]
        shifted = fitting.Patch(fitting.Linear(1.0, bias=0.7), [(fitting.hashed_terms(swearing.terms), 2.0)])
        repair, control = (
            fitting.Fitted(one, one(features, posts.margin), None) for one in (shifted, fitting.Patch())
        )
        return fitting.Fit((swearing,), repair, control)

    monkeypatch.setattr(command, "fit_patch", level)
    result = patched(scored_log(1200), tolerance=0.5)
    before, after = result.candidates["deployed"], result.candidates["repair"]
    assert after.slices_fpr < before.slices_fpr / 2 and after.rest_fpr > before.rest_fpr
    assert result.outcome == "fail" and "Others pay for it" in result.verdict()


def test_a_harm_that_only_the_test_file_shows_is_not_nothing_to_repair():
    fair = scored_log(600).assign(score=lambda table: 0.2 + 0.6 * table.label * (table.index % 5 > 0))
    result = patched(fair, slices="identity,swearing", test=TEST)
    assert (result.outcome, result.shipped) == ("inconclusive", "deployed")
    assert "A slice is harmed" in result.verdict()


def test_exit_statuses_and_what_is_written(cli):
    fair = scored_log(2500, against="nothing").assign(coin=lambda table: table.index // 40 % 2)
    fair.to_csv("fair.csv", index=False)
    fair[:150].to_csv("few.csv", index=False)
    calls = [
        ("NOTHING TO REPAIR", 0, "fair.csv", {"max_gap": 0.5}),
        ("INCONCLUSIVE", 1, "few.csv", {}),
        ("FAIL", 1, "fair.csv", {"threshold": 0.99999}),
        ("INCONCLUSIVE", 1, "fair.csv", {"max_gap": 0.0001}),
    ]
    printed = []
    for number, (word, expected, file, options) in enumerate(calls):
        asked = {"lexicon": "demo"} if file == "few.csv" else {"attribute": "coin"}
        status, out, said = cli("debias", file, out=number, encoder="none", **asked, **options)
        assert status == expected and word in out and word in Path(f"{number}/model/README.md").read_text(), (
            out + said
        )
        assert {file.name for file in Path(str(number)).glob("[!.]*")} == set(command.FILES)
        printed.append(out + said)
    assert f"Wrote {Path('0/model')}" in printed[0]
    assert metrics_in("1")["rows_needed"] > 150
    assert "flags nothing" in printed[2] and "The coin gap is" in printed[3]
    np.testing.assert_allclose(
        load("0/model").score(FRESH.text, deployed=FRESH.score), FRESH.score, atol=1e-5
    )
    status, _, said = cli("debias", "fair.csv", out="4", attribute="coin", max_gap=5)
    assert status == 2 and "0.05 is five points" in said
    assert cli("debias", "missing.csv", out="4")[0] == 2


def test_without_a_column_the_limit_is_on_the_gap_of_the_repaired_slices():
    result = patched(scored_log(600), test=TEST, max_gap=0)
    assert not result.passed and "The harmed slices' gap is" in result.verdict()
    assert {"words", "words_before"} <= result.metrics.keys()


def test_users_text_stays_text_and_stays_out_of_the_model():
    group, phrase = "<script>|\x1b[2J", "zorvath quillfeather"
    posts, test = scored_log(800, against=YOUNG), scored_log(600, seed=15, against=YOUNG)
    for table in (posts, test):
        table["Author"] = "quillon " + (table.index % 200).astype(str)
        table["<b>age"] = np.where(table.text.str.contains(YOUNG), group, "blorvish")
        table.loc[table.index % 8 == 0, "score"] = 0.9
        table.loc[table.index % 8 == 0, "text"] += " " + phrase
    posts.to_csv("<i>june.csv", index=False)
    result = patched(
        "<i>june.csv", attribute="<b>age", slices="found", lexicon="none", author="Author", test=test
    )
    assert group in named(result, "repaired") and phrase.split()[0] in Path("out/state.json").read_text()
    page = Path("out/repair.html").read_text()
    assert "&lt;script&gt;" in page and not any(
        raw in page for raw in (group[:9], "<b>age", "<i>june", "\x1b")
    )
    assert "\x1b" not in str(result)
    shipped = everything_shipped(result)
    for word in ("zorvath", "quillfeather", "quillon", "blorvish", "script>", "turnip", "totally", "june"):
        assert word.encode() not in shipped, word
    assert str(Path.cwd()).encode() not in shipped


def test_audit_and_debias_give_one_gap_with_tiny_and_overlapping_groups():
    posts, test = scored_log(600, against=YOUNG), scored_log(600, seed=15, against=YOUNG)
    for table in (posts, test):
        overlapping = table.age + np.where(table.gender == "male", ";men", "")
        table["kind"] = np.where(table.index % 40 == 0, "rare", overlapping)
    result = patched(posts, attribute="kind", test=test)
    options = {"attributes": "kind", "slices": "none", "resamples": 99, "quiet": True, "score": "score"}
    after = audit(test, model=result.model, **options)
    before = audit(test.loc[after.predictions.id], **options)
    gaps = result.metrics["attributes"]["kind"]
    assert [gaps[when]["gap"] for when in ("before", "after")] == pytest.approx(
        [one.metrics["fped"]["kind"] for one in (before, after)]
    )
    assert set(result.groups().Group) == {"men", "older", "rare", "younger"} and len(result.table()) == 2


@pytest.mark.parametrize("foreign", [False, True])
def test_a_log_in_another_language_gets_the_multilingual_encoder(foreign, monkeypatch):
    asked = []
    monkeypatch.setattr(
        repairer, "SentenceEncoder", lambda name, device: asked.append(name) or SentenceEncoder("demo")
    )
    english, german = (
        "I think that this is really a very nice day, number",
        "Das ist wirklich ein schöner Tag, Nummer",
    )
    posts = scored_log(100, against="nothing")
    posts["text"] = [f"{german if foreign else english} {text}" for text in posts.text.str[-22:]]
    debias(posts, out="out", lexicon="none", quiet=True)
    assert asked == [repairer.MULTILINGUAL_ENCODER if foreign else repairer.ENGLISH_ENCODER]
    assert json.loads(Path("out/model/patch.json").read_text())["encoder"]["name"] == "demo"


def test_a_second_call_for_the_same_folder_is_refused(monkeypatch):
    def rival(*_):
        with pytest.raises(InputError, match="(?i)another"):
            patched(TEST)
        raise KeyboardInterrupt

    monkeypatch.setattr(command, "gather", rival)
    with pytest.raises(KeyboardInterrupt):
        patched(TEST)
    assert not list(Path().glob("out/*"))
