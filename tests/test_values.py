"""What is no label or score is missing and counted, and a table that says something else is read as what it says."""

import json

import numpy as np
import pandas as pd
import pytest

from hatedebias import InputError, audit, check_data
from hatedebias.data.columns import groups, scores
from hatedebias.data.labels import labels, predictions, read_labelled
from hatedebias.data.sessions import load_sessions

LABEL = [1] * 4 + [0] * 10
SCORE = [0.9] * 4 + [0.7] + [0.1] * 9
CODES = [-1, -2, -99, -100, 9, 99, 255, 999, "inf", "-inf"]
WORDS = ["unsure", "Not sure", "skip", "N/A", "NA", "error", "timeout", "can't tell", "[]", ""]


def cells(*values):
    return pd.Series([str(value) for value in values], name="class")


def measured(table, **options):
    table = pd.DataFrame(table) if isinstance(table, dict) else table
    found = audit(table, slices="none", lexicon="none", resamples=99, quiet=True, **options).metrics
    return found["rows"], round(found["fpr"], 3), found["recall"], found["rows_left_out"]


@pytest.mark.parametrize(
    ("classes", "options", "expected"),
    [
        ((0, 1), {}, [0, 1]),
        ((0, 1), {"positive": 1}, [0, 1]),
        ((0, 1), {"positive": 0}, [1, 0]),
        ((0, 1), {"positive": "not:0"}, [0, 1]),
        (("no", "yes"), {"positive": "1"}, [0, 1]),
        ((0, 1, 2), {"positive": "0,1"}, [1, 1, 0]),
        ((1, 2, 3, 4, 5), {"positive": "4,5"}, [0, 0, 0, 1, 1]),
        (("ok", "toxic"), {}, [0, 1]),
        (("spam", "none", "toxic"), {"positive": "toxic"}, [0, 0, 1]),
        ((0, 0.33, 0.67), {"cut": 0.5}, [0, 0, 1]),
    ],
)
def test_no_answer_is_no_label(classes, options, expected):
    for odd in CODES + WORDS:
        assert list(labels(cells(*classes, odd), **options)) == [*expected, -1], odd


@pytest.mark.parametrize(
    ("classes", "positive"),
    [
        (range(12), [1]),
        (range(120), [3]),
        ((-2, -1, 0, 1, 2), [1, 2]),
        ((-3, -2, -1, 0, 1), [-3, -2, -1]),
        ((0, 1, 3), [1]),
        ((0, 1, 9), [9]),
        ((10, 20, 30), [30]),
        (("none", 1, 2), [1, 2]),
        (("toxic", "other", "terror", "unsure"), ["toxic", "unsure"]),
    ],
)
def test_real_classes_stay(classes, positive):
    assert list(labels(cells(*classes), positive)) == [name in positive for name in classes]


@pytest.mark.parametrize("note", ["escalated", "ask legal", "wip", "prüfen"])
def test_a_rare_word_is_not_taken_for_harmless(note, capsys):
    column = cells(*np.repeat(["abusive", "keep", "spam", "neutral", note], [20, 60, 15, 1, 3]))
    assert list(labels(column, "abusive")) == [1] * 20 + [0] * 76 + [-1] * 3
    counted = f"Abusive: abusive (20). Harmless: keep (60), spam (15), neutral (1). No label: {note} (3)."
    assert counted in capsys.readouterr().err
    assert list(labels(column, f"not:keep,spam,neutral,{note}")) == [1] * 20 + [0] * 79
    assert list(predictions(column, None, model_positive="abusive")) == [1] * 20 + [0] * 79


@pytest.mark.parametrize(
    ("values", "positive", "message"),
    [
        (('["toxic"]', "[]"), None, r"not:\[\]"),
        (('["toxic"]', "[]"), "toxic", r"not:\[\]"),
        (("toxic", "-"), "toxic", "not:-"),
        ((0, 0.67, 1), 1, "--label-cut"),
        (('["Toxic", "Not toxic"]', '["Toxic"]'), None, "--label-cut"),
    ],
)
def test_labels_with_two_readings_are_refused(values, positive, message):
    with pytest.raises(InputError, match=message):
        labels(cells(*values), positive)


@pytest.mark.parametrize(
    ("real", "cut", "codes"),
    [
        ((0.1, 0.9), None, [*CODES, 2, 500]),
        ((0.1, 0.9), 0.5, CODES),
        (("10%", "90%"), 0.5, [-1, 255, 999, "-1%"]),
        ((3, 9, 40, 99), 50, [-1, -99, 255, 999]),
        ((1, 2, 4, 5), 3, CODES),
        ((1, 2, 3, 4, 5, 6, 7), 4, [9, -1]),
        ((1, 3, 7, 9), 5, [99, -1]),
        ((-4.2, -1, 0.3, 9), 0, [-100, -999, 999, "-inf", -1e9]),
        ((-4.2, -1, 0.3, 9), 0.5, [-100, 999]),
        ((-3, 2), 1, [999]),
        ((-3, -2, 0.5, 4), 1, [999]),
        ((-1, 1), 0.5, [999]),
    ],
)
def test_no_answer_is_no_score(real, cut, codes):
    for odd in codes + WORDS:
        assert list(np.isnan(scores(cells(*real, odd), cut))) == [False] * len(real) + [True], odd


@pytest.mark.parametrize("odd", [-1, 999, "timeout", None, float("inf")])
def test_a_failed_call_is_left_out_wherever_scores_come_from(odd):
    table = {"text": [f"post {i}" for i in range(15)], "label": [*LABEL, 0], "failed": [*SCORE, odd]}
    table |= {"good": [*SCORE, 0.9], "decided": [*(int(s > 0.5) for s in SCORE), odd]}
    for source in ({"score": "failed"}, {"prediction": "decided"}, {"model": lambda _: table["failed"]}):
        assert measured(table, **source) == (14, 0.1, 1, {"no score": 1})
    for old in ("failed", "decided", lambda _: table["failed"]):
        assert measured(table, score="good", against=old, threshold=0.5) == (14, 0.1, 1, {"no old score": 1})


def test_a_gate_passes_without_some_scores_only_if_told_to():
    table = pd.DataFrame({"label": [*LABEL, 1], "score": [*SCORE, -1], "team": [*"ababababababab", "c"]})
    result = audit(table, min_recall=0.5, attributes="team", resamples=99)
    assert not result.passed and "--skip-blank" in result.metrics["check"]["reasons"][0]
    assert list(result.metrics["groups"]["team"]) == ["a", "b"]
    assert audit(table, min_recall=0.3, skip_blank=True).passed


def test_decisions_in_the_labels_classes_may_be_missing():
    assert list(predictions(cells(2, 0, "error", -1), cells(0, 1, 2), positive="0,1")) == [0, 1, -1, -1]


def test_prodigys_answer_turns_the_label():
    asked = pd.DataFrame(
        {"label": ["TOXIC", "NOT_TOXIC"] * 3, "answer": np.repeat(["accept", "reject", "ignore"], 2)}
    )
    read = read_labelled(asked, "label")
    assert (list(read.label), read.left_out) == ([1, 0, 0, 1], {"no label": 2})
    assert list(read_labelled(asked[::2], "label").label) == [1, 0]
    several = pd.DataFrame({"label": ["INSULT", "THREAT", "OK"], "answer": ["reject", "accept", "accept"]})
    assert read_labelled(several, "label").left_out == {"no label": 1}


VOTES = pd.DataFrame(
    {"text": [*"aaaaabbccc"], "label": [1, 0, 0, 0, 1, 1, 0, 1, 1, -1], "by": [*"vwxyzvwvwx"]}
)


@pytest.mark.parametrize("rater", ["annotator_id", "WorkerId", "_annotator_id", "Rater", "labeled_by", "who"])
def test_a_post_counts_once_by_its_majority(rater):
    table = VOTES.rename(columns={"by": rater})
    with_id = table.assign(comment_id=table.text)
    for source in [with_id] if rater == "who" else [table, with_id, table.assign(id=range(10))]:
        read = read_labelled(source, "label", ["text"])
        assert (list(read.table.text), list(read.label)) == (["a", "c"], [0, 1])
        assert read.left_out == {"further ratings of a post": 7, "raters tied": 1}
    assert list(read_labelled(with_id, "label", ["text"], label_cut=0.5).label) == [0, 1, 1]


def test_copies_in_a_log_are_not_ratings():
    log = pd.DataFrame({"text": [*"abcdefgh", *"zzzz"], "label": 0, "moderator": [*"xy" * 6]})
    for table in (log, log.assign(post_id=range(12)), log[["text", "label"]], VOTES.assign(annotator="one")):
        assert "further ratings of a post" not in read_labelled(table, "label", ["text"]).left_out


def test_label_studios_raters_are_votes():
    def task(*choices):
        return [{"result": [{"value": {"choices": [choice]}}]} for choice in choices]

    table = pd.DataFrame({"annotations": [task("Toxic", "Not toxic", "Not toxic"), task("Toxic"), task()]})
    read = read_labelled(table, "annotations.result.value.choices", label_cut=0.5)
    assert (list(read.label), read.left_out) == ([0, 1], {"no label": 1})


def test_shares_of_raters_are_two_groups():
    assert list(groups(cells(0, 0.17, 0.5, 1, "", -1)).fillna("")) == ["no", "no", "yes", "yes", "", ""]
    assert list(groups(cells(1.5, 2))) == ["1.5", "2"]


def test_the_highest_of_several_columns_decides():
    table = {"insult": [1, 1] + [0] * 12, "threat": [0, 0, 1, 1] + [0] * 10}
    table |= {"hate": SCORE[:2] + [0.2] * 12, "violence": [0.1, 0.1, *SCORE[2:]], "a, b": SCORE}
    assert measured(table, label="insult,threat", score="hate,violence", against="hate,violence") == (
        14,
        0.1,
        1,
        {},
    )
    assert measured(table, label="insult,threat", positive=1, score="a, b") == (14, 0.1, 1, {})
    with pytest.raises(InputError, match="Did you mean 'violence'"):
        measured(table, label="insult", score="hate,violense")


def ranked(p):
    return sorted(
        [{"label": "toxic", "score": p}, {"label": "neutral", "score": 1 - p}], key=lambda c: -c["score"]
    )


@pytest.mark.parametrize(
    "shape",
    [
        ranked,
        lambda p: [ranked(p)],
        lambda p: ranked(p)[0],
        lambda p: [1 - p, p],
        lambda p: {"hate": p / 2, "violence": p},
        lambda p: {"TOXICITY": {"summaryScore": {"value": p}, "spanScores": []}},
    ],
)
def test_a_score_for_each_class(shape):
    out = [*map(shape, SCORE), {"error": {"code": 429}}]
    table = {"text": [f"post {i}" for i in range(15)], "label": [*LABEL, 0], "out": out}
    assert measured(table, score="out", against="out") == (14, 0.1, 1, {"no score": 1})
    assert measured(table, model=lambda _: out) == (14, 0.1, 1, {"no score": 1})


@pytest.mark.parametrize("kind", ["float16", "float32"])
@pytest.mark.parametrize("edge", [0.7, 0.3, 0.55])
def test_a_stored_score_reaches_a_threshold_that_equals_it(kind, edge):
    score = np.array([0.9] * 4 + [edge] + [0.1] * 9, kind)
    table = pd.DataFrame({"text": [f"post {i}" for i in range(14)], "label": LABEL, "score": score})
    table.to_parquet("log.parquet")
    for source, model in (("log.parquet", None), (table, None), (table, lambda _: score)):
        assert measured(source, model=model, threshold=edge)[1] == 0.1
    assert measured("log.parquet", threshold=edge + 0.001)[1] == 0


@pytest.mark.parametrize("flags", [[], ["--text", "text"], ["--score", "score"]])
def test_a_missing_header_is_named(cli, flags):
    pd.DataFrame({"text": "ask zorvath about it", "label": LABEL, "score": SCORE}).to_csv(
        "log.csv", header=False, index=False
    )
    status, _, err = cli("audit", "log.csv", *flags)
    assert status == 2 and "header seems to be missing" in err and "zorvath" not in err


def test_every_reader_counts_what_it_left_out(cli):
    table = pd.DataFrame(
        {"text": [f"post {i}" for i in range(90)], "label": [0, 1, -100] * 30, "team": [*"ab"] * 45}
    )
    table.to_csv("log.csv", index=False)
    assert "No label: 30 rows." in list(check_data(table, positive=1)["finding"])
    assert json.loads(cli("check-data", "--data", "log.csv", "--json")[1])[-1]["kind"] == "left out"
    assert load_sessions("log.csv").left_out == {"no label": 30}


def test_the_first_of_a_ranked_list_is_the_confidence_in_its_label():
    table = pd.DataFrame({"label": LABEL, "out": [ranked(score) for score in SCORE]})
    result = audit(table, score="out.0.score", against="out.0.score").metrics
    assert (result["fpr"], result["against"]["overall"]["fpr"]["change"]) == (0.1, 0)


def test_an_odd_answer_costs_only_its_row_and_a_named_one_keeps_its_role():
    table = pd.DataFrame({"label": "TOXIC", "answer": ["Accept.", "reject", "ｒｅｊｅｃｔ", "hm"]})
    read = read_labelled(table, "label")
    assert (list(read.label), read.left_out) == ([1, 0, 0], {"no label": 1})
    table = {"label": LABEL, "answer": ["reject" if score > 0.5 else "accept" for score in SCORE]}
    assert measured(table, prediction="answer", model_positive="reject") == (14, 0.1, 1, {})
