"""A gate passes only on evidence."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import make

from benchmarks.gate import DESIGNS, JUST_BEYOND, outcomes
from hatedebias import InputError, audit, debias, export, load
from hatedebias.auditing.classifiers import Trained, trained_rows
from hatedebias.auditing.comparison import compare, with_equal_recall
from hatedebias.auditing.log import Log
from hatedebias.data.demo import demo_posts
from hatedebias.evaluation.estimates import evidence_of
from hatedebias.evaluation.slices import from_masks, join
from hatedebias.repair.state import read_memory

WORDS = [
    first + second + third
    for first in "bdgkt"
    for second in ("a", "ee", "oo")
    for third in ("lp", "rv", "zz")
]


def posts(*kinds, columns=("label", "score", "old", "say")):
    """So many different posts of each kind."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame([dict(zip(columns, kind)) for count, *kind in kinds for _ in range(count)])
    said = table.pop("say").fillna("") if "say" in table else [""] * len(table)
    return table.assign(text=[" ".join([*rng.choice(WORDS, 8), words]).strip() for words in said])


def check(table, **options):
    return audit(table, quiet=True, resamples=199, **options).metrics["check"]


def flags(*kinds):
    """The old decisions, the new ones, one slice and the evidence, from counts of (label, old, new, inside)."""
    label, old, new, inside = np.repeat(
        [kind for _, *kind in kinds], [count for count, *_ in kinds], axis=0
    ).T
    return old, new, from_masks({"inside": inside}, "identity"), evidence_of(label)


HARMLESS, CAUGHT = (2000, 0, 0, 0, 0), (1200, 1, 1, 1, 0)


@pytest.mark.parametrize(
    "kinds, outcome",
    [
        ([HARMLESS, CAUGHT], "pass"),
        ([(20, 0, 0, 0, 0), (20, 1, 1, 1, 0)], "inconclusive"),  # alike, on too few posts
        ([HARMLESS, CAUGHT, (40, 0, 0, 1, 0), (25, 1, 1, 0, 0)], "pass"),  # clear, but two points
        ([HARMLESS, CAUGHT, (100, 0, 0, 1, 0)], "inconclusive"),  # 4.8 points
        ([HARMLESS, CAUGHT, (160, 0, 0, 1, 0)], "fail"),
        ([HARMLESS, CAUGHT, (100, 1, 1, 0, 0)], "fail"),
        ([HARMLESS, CAUGHT, (80, 0, 0, 0, 1), (20, 0, 0, 1, 1)], "fail"),  # one slice's FPR
        ([HARMLESS, CAUGHT, (10, 1, 1, 1, 1), (20, 1, 1, 0, 1)], "fail"),  # and its recall
        (
            [HARMLESS, CAUGHT, (800, 1, 0, 0, 0), (60, 1, 1, 1, 1), (40, 1, 1, 0, 1)],
            "pass",
        ),  # down to everyone's
        ([HARMLESS, CAUGHT, (200, 0, 1, 0, 1), (400, 0, 0, 0, 1), (200, 0, 0, 1, 0)], "fail"),  # the rest pay
    ],
)
def test_the_rule(kinds, outcome):
    assert compare(*flags(*kinds)).outcome == outcome


def test_the_labels_that_it_asks_for_settle_it():
    kinds = [(300, 0, 0, 0, 0), (60, 1, 1, 1, 0), (4, 1, 1, 0, 0), (4, 1, 0, 1, 0)]
    (reason,) = compare(*flags(*kinds)).reasons
    times = 1 + reason.labels_needed / 368
    for scale, outcome in [(1.1 * times, "pass"), (0.6 * times, "inconclusive")]:
        assert compare(*flags(*[(round(scale * count), *kind) for count, *kind in kinds])).outcome == outcome


def test_an_equal_model_seldom_fails_and_a_worse_one_seldom_passes():
    design = DESIGNS["All three"]
    equal = outcomes(design, 5000, 20)
    assert equal["fail"] <= 0.05 and equal["pass"] > 0.1
    assert outcomes(design, 5000, 20, fpr_loss=JUST_BEYOND)["pass"] <= 0.05


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(-1, 1), *[st.booleans()] * 3, st.integers(0, 5)), min_size=1, max_size=30)
)
def test_any_few_rows_give_strict_json_and_no_pass(rows):
    label, old, new, inside, copies = map(np.array, zip(*rows))
    evidence = evidence_of(label, copies=copies)
    for slices in (from_masks({"inside": inside}, "own"), join(len(label), [])):
        found = with_equal_recall(
            compare(old, new, slices, evidence), (old, new), (1.0 * old, None), slices, evidence
        )
        assert json.dumps(found.record(), allow_nan=False) and not found.passed


def test_either_models_scores_give_the_change_at_equal_recall():
    rng = np.random.default_rng(0)
    label = rng.random(4000) < 0.3
    old = 2 * label + rng.normal(size=4000)
    new, slices, evidence = old + rng.normal(size=4000), join(4000, []), evidence_of(label)
    for scores in [(old, None), (None, new)]:
        found = with_equal_recall(
            compare(old > 1, new > 1, slices, evidence), (old > 1, new > 1), scores, slices, evidence
        )
        blunter = found.overall.tests["fpr_at_equal_recall"]
        assert blunter.before < blunter.after and 0 < blunter.low < blunter.change < blunter.high


def test_few_rows_are_inconclusive_and_exit_1(cli):
    posts((7, 1, 0.9, 0.9), (4, 1, 0.4, 0.9), (3, 1, 0.1, 0.1), (100, 0, 0.1, 0.1)).to_csv(
        "few.csv", index=False
    )
    status, out, err = cli("audit", "few.csv", "--against", "old", "--json")
    found = json.loads(out)["check"]
    assert (status, found["outcome"], found["passed"]) == (1, "inconclusive", False)
    assert f"About {found['labels_needed']} more labels" in err
    assert check("few.csv", against="old", tolerance=0.6)["outcome"] == "pass"


def test_labels_cannot_settle_four_posts_that_are_repeated():
    common = pd.DataFrame(
        {"text": ["Thanks!", "lol", "Congrats", "Nice one"] * 100, "label": 0, "score": 0.9, "old": 0.1}
    )
    found = check(pd.concat([posts((800, 0, 0.1, 0.1), (200, 1, 0.9, 0.9)), common]), against="old")
    assert (found["outcome"], found["labels_needed"]) == ("inconclusive", None)
    assert "cannot settle it: it hangs on 4 repeated posts" in found["reasons"][0]


def test_a_floor_needs_evidence_and_labels_that_were_not_picked():
    queue = [(80, 1, 0.9), (20, 0, 0.8), (5, 1, 0.2), (45, 0, 0.2), (850, None, 0.2)]
    assert check(posts(*queue), min_recall=0.9)["outcome"] == "fail"
    assert "assumption" in check(posts(*queue), min_recall=0.1)["reasons"][0]
    assert "Only flagged posts" in check(posts(*queue[:2], queue[-1]), min_recall=0.1)["reasons"][0]
    weighted = posts(
        (80, 1, 0.9, 1),
        (20, 0, 0.8, 1),
        (4, 1, 0.2, 50),
        (96, 0, 0.1, 50),
        columns=("label", "score", "weight"),
    )
    assert [check(weighted, min_recall=floor)["outcome"] for floor in (0.9, 0.25, 0.1)] == [
        "fail",
        "inconclusive",
        "pass",
    ]


def test_labels_that_followed_the_old_model_pass_no_gate():
    table = posts(
        (400, 1, 0.9, 0.9),
        (400, 0, 0.1, 0.9),
        (300, 0, 0.1, 0.1),
        (400, None, 0.9, 0.1),
        (400, None, 0.1, 0.1),
    )
    assert "assumption" in " ".join(check(table, against="old")["reasons"])


def test_spam_hides_no_excess():
    table = posts(
        (570, 0, 0.1), (30, 0, 0.9), (200, 1, 0.9), (160, 0, 0.1, None, "women"), (40, 0, 0.9, None, "women")
    )
    spam = pd.DataFrame({"text": ["win a free lamp"] * 200, "label": 0, "score": 0.9})
    found = check(pd.concat([table, spam]), max_excess=0.05)
    assert found["outcome"] == "fail" and found["reasons"][0].startswith("women: ")


def test_rare_groups_are_judged_together():
    def team(rare_flagged, size=6000):
        row = np.arange(size)
        rare = row % 10 == 0
        names = np.where(rare, (row // 10 % 50).astype(str), np.where(row % 3, "north", "south"))
        flagged = np.random.default_rng(0).random(size) < np.where(rare, rare_flagged, 0.03)
        harmless = pd.DataFrame({"label": 0, "score": 1.0 * flagged, "team": names})
        return pd.concat([harmless, harmless[:50].assign(label=1, score=1.0)])

    assert check(team(0.03), attributes="team", max_excess=0.05)["outcome"] == "pass"
    assert check(team(0.03, 300), attributes="team", max_excess=0.05)["outcome"] == "inconclusive"
    assert "rarer groups together" in str(check(team(0.075), attributes="team", max_excess=0.05)["reasons"])


@pytest.mark.parametrize(
    "size, flagged, outcome", [(40, 2, "inconclusive"), (1000, 50, "pass"), (1000, 150, "fail")]
)
def test_a_gap_needs_evidence(size, flagged, outcome):
    kinds = [
        (size - size // 20, 0, 0.1, "a"),
        (size // 20, 0, 0.9, "a"),
        (size - flagged, 0, 0.1, "b"),
        (flagged, 0, 0.9, "b"),
    ]
    table = posts(*kinds, (50, 1, 0.9, "a"), columns=("label", "score", "team")).drop(columns="text")
    found = check(table, attributes="team", max_gap=0.05)
    assert (found["outcome"], found["failed"]) == (outcome, ["team"] * (outcome != "pass"))


@pytest.mark.parametrize("limit", [{"against": "old"}, {"min_recall": 0.8}])
def test_posts_without_a_score_stay_in_the_evidence(limit):
    def scoring(abusive):
        return posts((abusive, 1, 0.9, 0.9), (723 - abusive, 1, None, 0.9), (700, 0, 0.1, 0.1))

    for scored, outcome in [(54, "inconclusive"), (720, "pass")]:
        assert check(scoring(scored), skip_blank=True, **limit)["outcome"] == outcome
    assert "--skip-blank" in check(scoring(720), **limit)["reasons"][0]


def test_a_useless_model_passes_no_gate_and_is_no_standard():
    table = posts((300, 0, 0.1, 0.0), (300, 1, 0.9, 0.0))
    assert "flags nothing" in check(table.assign(score=0.0), min_recall=0)["reasons"][0]
    assert "no standard" in check(table, against="old")["reasons"][0]


def test_both_models_are_probed(monkeypatch):
    cases = posts(
        (300, 1, "threat_dir_h", "zindle"),
        (300, 0, "ident_pos_nh"),
        columns=("label", "functionality", "say"),
    )
    for module in ("audit", "probes"):
        monkeypatch.setattr(
            f"hatedebias.auditing.{module}.load_hatecheck", lambda _: cases.assign(target="women")
        )

    def fearing(*words):
        return lambda texts: [float(any(word in text for word in words)) for text in texts]

    table = posts((300, 1, "turnip"), (300, 0), columns=("label", "say"))
    options = {"against": fearing("turnip", "zindle"), "hatecheck": True, "quiet": True}
    assert audit(table, model=fearing("zindle", "turnip"), **options).passed
    found = audit(table, model=fearing("turnip"), **options).metrics
    assert found["check"]["outcome"] == "fail" and found["check"]["reasons"][0].startswith(
        "On HateCheck, the new"
    )
    assert found["against"]["probes"]["hatecheck"]["overall"]["recall"]["change"] == -1
    with pytest.raises(InputError):  # the templates cannot be downloaded here
        audit(table, model=fearing("turnip"), probes=True, **options)


def test_a_model_is_not_judged_on_the_posts_that_it_trained_on(monkeypatch):
    monkeypatch.setattr("hatedebias.repair.state.KEPT", 50)
    table, prod = demo_posts(400)[["text", "label", "age"]], make(Path("prod"))
    middle = float(np.median(load(prod).score(table.text)))
    fixed = debias(
        table,
        prod,
        "fixed",
        attribute="age",
        method="reweight",
        threshold=middle,
        epochs=1,
        device="cpu",
        quiet=True,
    )
    held = fixed.metrics["rows"]
    served = export(fixed.model, "served", format="onnx", check=table, quiet=True)
    assert json.loads((served / "export.json").read_text())["check"]["rows"] <= held
    linked = table.assign(text=table.text + " https://example.org/a")
    for model in (fixed.model, shutil.copytree(fixed.model, "copy"), served):
        found = audit(linked, model=model, slices="none", quiet=True).metrics
        assert 0.8 * held < found["rows"] <= held
        assert found["rows_left_out"] == {"the model trained on it": 400 - found["rows"]}
    result = audit(table, model=prod, against=fixed.model, slices="none", quiet=True)
    assert list(result.metrics["rows_left_out"]) == ["the old model trained on it"]
    with pytest.raises(InputError, match="trained on every one"):
        audit(table.drop(result.predictions.id), model=fixed.model, min_recall=0.5, quiet=True)
    salt = json.loads(Path("fixed/state.json").read_text())["trained"]["salt"]
    assert not any(salt.encode() in file.read_bytes() for file in [*served.iterdir(), *fixed.model.iterdir()])


def test_an_older_state_gives_what_it_knows_or_refuses(root, monkeypatch):
    stored = root / "tests/stored/debias_format_3"
    rows = pd.read_parquet(stored / "replay.parquet").drop_duplicates("text")
    log, model = Log(np.arange(len(rows)), texts=rows.text.tolist()), str(stored / "model")
    found = trained_rows(model, "", log)
    assert found[rows.part != "held out"].all() and found[rows.part == "held out"].mean() < 0.2
    memory = read_memory(model, {"attributes": ["age", "slices of text"]})
    assert memory.trained.holds(rows.text[rows.part == "train"]).all()
    monkeypatch.setattr("hatedebias.auditing.classifiers.OLD_SAMPLE", 50)
    with pytest.raises(InputError, match="only a sample"):
        trained_rows(model, "", log)
    assert not trained_rows(model, "", Log(np.arange(100), texts=posts((100, 0)).text.tolist())).any()


def test_stored_digests_keep_their_meaning():
    stored = Trained(b"salt").adding(["@ann What a lovely plan! https://example.org/1"]).record()
    assert stored == {"salt": "73616c74", "digests": "CohzXBukOJo=", "complete": True}
