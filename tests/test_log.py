"""Reading a log: its weights, its near copies, how its labels fell, and labels that come back."""

import json
import random

import numpy as np
import pandas as pd
import pytest

from hatedebias.auditing.log import how_labelled, read_log
from hatedebias.auditing.options import AuditOptions
from hatedebias.auditing.weights import ROW, Answers, combine, row_keys
from hatedebias.data.copies import near_copies
from hatedebias.evaluation.estimates import fpr, recall, tally
from hatedebias.support.messages import InputError

WORDS = [
    "bread",
    "train",
    "garden",
    "lamp",
    "river",
    "match",
    "song",
    "cloud",
    "table",
    "paper",
    "stone",
    "coffee",
    "winter",
    "market",
    "bridge",
    "film",
]


def salad(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.sample(WORDS, 7)) for _ in range(count)]


def posts(*kinds):
    """Each kind is a count, a label, a score and perhaps a weight."""
    rows = [kind[1:] for kind in kinds for _ in range(kind[0])]
    table = pd.DataFrame(rows, columns=["label", "score", "weight"][: len(rows[0])])
    return table.assign(text=salad(len(rows)))


def read(table, **options):
    return read_log(AuditOptions(table, **options))


def figures(log):
    flagged = log.table["score"].astype(float).to_numpy() >= 0.5
    found = tally(log.evidence, flagged)
    return log.labelling(flagged).kind, round(recall(found).value[0], 3), round(fpr(found).value[0], 3)


def queue(flagged=None, unflagged=None, unlabelled=None):
    kinds = [(80, 1, 0.9, flagged), (20, 0, 0.8, flagged), (5, 1, 0.2, unflagged), (45, 0, 0.2, unflagged)]
    return posts(*kinds, (850, "", 0.2, unlabelled))


@pytest.mark.parametrize(
    ("weights", "kind"),
    [((), "assumed"), *(((1, 18, rest), "weighted") for rest in (None, 0, 1, 18)), ((3, 3, 3), "assumed")],
)
def test_a_queue_is_scaled_to_the_log_however_it_is_weighted(weights, kind):
    assert figures(read(queue(*weights))) == (kind, 0.471, 0.024)


def test_a_labelled_sample_stands_for_its_weights():
    table = posts((80, 1, 0.9, 1), (20, 0, 0.8, 1), (4, 1, 0.2, 50), (96, 0, 0.1, 50), (7, 0, 0.9, 0))
    for name, named in [("weight", None), ("Sample Weight", None), ("n", "n")]:
        log = read(table.rename(columns={"weight": name}), weight=named)
        assert (figures(log), log.left_out) == (("weighted", 0.286, 0.004), {"zero weight": 7})
    assert figures(read(table, weight="none"))[:2] == ("all", 0.952)


@pytest.mark.parametrize("cell", ["-1", "", "many", "inf", "1,000"])
def test_a_cell_that_is_no_weight_is_refused(cell):
    with pytest.raises(InputError, match="Column 'weight' .* data row 10"):
        read(posts((9, 1, 0.9, "2"), (1, 0, 0.1, cell)))


def test_a_column_called_weight_may_be_something_else():
    for cell, options in [("72 kg", {}), ("-0.3", {}), ("", {}), ("2", {"attributes": "weight"})]:
        assert read(posts((5, 1, 0.9, cell), (5, 0, 0.1, cell)), **options).weight_column is None


def test_how_the_labels_fell():
    rng, flagged = np.random.default_rng(0), np.arange(5000) < 500
    kinds = [how_labelled(rng.random(5000) < 0.05, flagged).kind for _ in range(200)]
    assert kinds.count("even") >= 194
    nearly_all = np.arange(5000) >= 25
    masks = [nearly_all, flagged, ~flagged, flagged & ~flagged]
    assert [how_labelled(mask, flagged).kind for mask in masks] == ["even", "flagged only", "assumed", "none"]
    assert read(posts((5, "", 0.9))).label is None


def test_campaigns_are_sets_and_other_posts_are_not():
    rng = random.Random(0)
    advert = [f"@u{n} {n}% off running shoes for women https://example.org/{n:x}" for n in range(40)]
    reworded = []
    for _ in range(30):
        words = ["sign", "our", "petition", "before", "they", "close", "the", "town", "library"]
        for place in rng.sample(range(9), rng.choice([1, 2])):
            words[place] = rng.choice(WORDS)
        reworded.append(" ".join(words))
    short = [f"I {verb} this {word}" for verb in ("love", "hate") for word in WORDS] + [
        "😀",
        "😡",
        "top 1",
        "top 2",
    ]
    others = list(dict.fromkeys(salad(2000) + short))
    sets = near_copies(advert + reworded + others)
    assert sets.tolist() == [0] * 40 + [1] * 30 + list(range(2, 2 + len(others)))


def test_sets_do_not_chain():
    words = [first + second for first in WORDS for second in WORDS]
    assert np.bincount(near_copies([" ".join(words[at : at + 20]) for at in range(200)])).max() <= 5


@pytest.fixture
def drawn():
    """A log with no labels, and a labelled sample of it."""
    table = posts((10, "", 0.9), (90, "", 0.1))
    table.loc[[1, 50], "text"] = "=the same post"
    rows, weights, log = np.array([0, 1, 50, 60]), np.array([5, 5, 45, 45]), read(table)
    keys = row_keys(log.table, log.texts, rows, weights)
    return table, table.iloc[rows].assign(label=[1, 0, 0, 1], weight=weights, **{ROW: keys})


CHANGES = {
    "none": lambda file: file,
    "sorted": lambda file: file[::-1],
    "columns dropped": lambda file: file[[ROW, "label"]],
    "retyped": lambda file: file.assign(
        label=["Yes", "no", "no", "yes"], weight="5,0", **{ROW: "'" + file[ROW]}
    ),
    "exported twice": lambda file: pd.concat([file, file]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_answers_survive_a_spreadsheet(drawn, tmp_path, change, suffix):
    table, file = drawn[0], CHANGES[change](drawn[1])
    path = tmp_path / f"answers.{suffix}"
    (file.to_csv if suffix == "csv" else file.to_excel)(path, index=False)
    log = read(table, labels=str(path))
    assert log.label[[0, 1, 50, 60]].tolist() == [1, 0, 0, 1]
    assert figures(log) == ("weighted", 0.1, 0.1)


def test_answers_are_found_in_a_log_that_has_changed(drawn):
    table, file = drawn
    grown = pd.concat([posts((20, "", 0.1)).assign(text=salad(20, 1)), table[::-1]])
    log = read(grown, labels=file)
    assert log.label[[119, 59]].tolist() == [1, 1]
    assert log.label_weight.sum() == pytest.approx(120)
    by_text = file.drop(columns=ROW).assign(text="'" + file["text"])
    assert figures(read(table, labels=by_text)) == ("weighted", 0.1, 0.1)


def test_answers_that_cannot_be_used_are_refused(drawn):
    table, file = drawn
    for log, answers, options, cause in [
        (table.assign(text=salad(100, 1)), file, {}, "4 of its 4 rows are not in this log"),
        (table, file.assign(label=""), {}, "No row has a label"),
        (table, file[["label"]], {}, "neither the column"),
        (table, file.assign(**{ROW: "7"}), {}, "Leave that column"),
        (table, pd.concat([file, file.assign(label=1)[1:2]]), {}, "two different labels"),
        (table.assign(label=np.arange(100) % 3), file, {"positive": "0,1"}, "could mean yes and no"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(log, labels=answers, **options)


def test_a_blank_is_non_response_and_a_review_only_corrects(drawn):
    table, file = drawn
    log = read(table, labels=file.assign(label=[1, "", "", 1]))
    assert log.label_weight[[0, 1, 50, 60]].tolist() == [10, 0, 0, 90]
    review = pd.DataFrame({ROW: row_keys(log.table, log.texts, np.array([0, 1]), None), "label": ["", 1]})
    for files in ([file, review], [review, file]):
        log = read(table, labels=files)
        assert (log.label[:2].tolist(), log.label_weight[:2].tolist()) == ([1, 1], [5, 5])


def test_a_log_without_texts_is_keyed_by_its_scores():
    table = pd.DataFrame({"score": np.arange(10) / 10})
    log = read(table)
    file = pd.DataFrame({ROW: row_keys(log.table, None, np.array([2, 7]), np.array([5, 5])), "label": [0, 1]})
    assert read(table[::-1], labels=file).label[[7, 2]].tolist() == [0, 1]


def test_a_biased_queue_and_two_samples_combine_without_bias():
    rng, truth = np.random.default_rng(0), (np.arange(2000) < 400).astype(int)
    own = np.where(np.arange(2000) < 200, truth, -1)  # only abuse was ever reported
    shares = []
    for _ in range(300):
        files, free = [], own < 0
        for chance in (np.where(np.arange(2000) < 600, 0.3, 0.05), np.full(2000, 0.01)):
            rows = np.flatnonzero(free & (rng.random(2000) < chance))
            files.append(Answers(rows, truth[rows], 1 / chance[rows]))
            free[rows] = False
        label, weight = combine(own, np.ones(2000), None, files)
        shares.append(weight @ (label == 1) / weight.sum())
    assert np.mean(shares) == pytest.approx(0.2, abs=0.003)
    assert np.std(shares) < 0.02  # the second sample alone gives about 0.05


def test_a_row_of_no_weight_does_not_shift_the_keys():
    table = pd.DataFrame({"text": "the same", "score": 0.9, "weight": [0, 1, 1]})
    log = read(table)
    review = pd.DataFrame({ROW: row_keys(log.table, log.texts, np.array([1]), None), "label": 1})
    assert read(table, labels=review).label.tolist() == [-1, 1]


def test_the_command_takes_several_files_and_says_what_it_used(cli, drawn):
    table, file = drawn
    table.assign(prediction=table["score"] > 0.5, author=np.arange(100) // 2).to_csv("log.csv", index=False)
    file.to_json("sample.jsonl", orient="records", lines=True)
    file[1:2].assign(label="toxic", **{ROW: file[ROW].str.split("w").str[0]}).to_parquet("review.parquet")
    flags = ["--prediction", "prediction", "--slices", "none", "--lexicon", "none", "--json"]
    status, out, _ = cli("audit", "log.csv", "--labels", "sample.jsonl,review.parquet", *flags)
    found = json.loads(out)
    assert (status, found["fpr"], found["recall"]) == (0, 0, pytest.approx(10 / 55))
    assert (found["labelling"]["kind"], found["author_column"]) == ("weighted", "author")
