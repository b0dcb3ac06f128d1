"""Who is harmed, from the text alone: slices, probes, the gate and the next command."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hatedebias import audit
from hatedebias.auditing.text_slices import choose_slices, rebuild
from hatedebias.repair.options import DebiasOptions
from hatedebias.support.options import declared

TOPICS = {
    "my wife": 0.2,
    "my husband": 0.15,
    "a Sikh": 0.002,
    "damn rain": 0.1,
    "zucchini": 0.04,
    "the bus": 0.508,
}
FEARED = {"my wife": 1, "my husband": -1, "damn rain": 1, "zucchini": 2}


@pytest.fixture(scope="module")
def posts():
    """`score` fears three topics and spares one. `fair` and `alike` differ from each other by noise."""
    rng = np.random.default_rng(0)
    topic, label = pd.Series(rng.choice(list(TOPICS), 3000, p=list(TOPICS.values()))), rng.random(3000) < 0.3
    fair, alike = 2.5 * label - 1.3 + rng.normal(size=3000) + 0.2 * rng.normal(size=(2, 3000))
    logits = {"score": fair + topic.map(FEARED).fillna(0), "fair": fair, "alike": alike}
    words = ["bread", "train", "lamp", "song", "cloud", "table", "paper", "coffee", "film", "soup", "chair"]
    texts = [" ".join([*rng.choice(words, 7), name]) for name in topic]
    return pd.DataFrame(
        {"text": texts, "label": label, **{k: 1 / (1 + np.exp(-v)) for k, v in logits.items()}}
    )


@pytest.fixture
def run(cli, posts):
    posts.to_csv("log.csv", index=False)

    def call(words):
        status, out, _ = cli("audit", "log.csv", "--json", "--quiet", *shlex.split(words))
        return status, json.loads(out)

    return call


def harmed(figures):
    return [one["name"] for one in figures["slices"] if one["harmed"]]


def test_the_default_audit_names_the_harmed_in_its_first_lines_offline(cli, run, posts):
    status, figures = run("")
    slices = {one["name"]: one for one in figures["slices"]}
    assert status == 0 and set(harmed(figures)) == {"women", "swearing", "zucchini"}
    assert sorted(harmed(figures), key=lambda name: -slices[name]["excess"]) == list(slices)[:3]
    assert [slices[name]["status"] for name in ("men", "Sikhs")] == ["no harm found", "not enough data"]
    inside, flagged = posts.text.str.contains("wife"), posts.score >= 0.5
    rates = flagged.groupby([posts.label, inside]).mean()
    assert [slices["women"][key] for key in ("fpr", "fpr_rest", "recall", "harmless")] == pytest.approx(
        [rates[False, True], rates[False, False], rates[True, True], (inside & ~posts.label).sum()]
    )
    assert (slices["zucchini"]["kind"], slices["women"]["kind"]) == ("found", "identity")
    first = " ".join(cli("audit", "log.csv")[1].split())[:500]
    assert "mention women" in first and f"{rates[False, True]:.1%}" in first


def test_an_unbiased_model_harms_nobody_and_passes_the_gate_that_is_suggested(cli, run):
    _, figures = run("--score fair")
    assert not harmed(figures) and "not proof of fairness" in figures["verdict"][1]
    assert (
        "--max-excess" in figures["next"]["command"]
        and cli(*shlex.split(figures["next"]["command"])[1:])[0] == 0
    )


def test_slices_by_name_by_file_or_none(run):
    Path("my terms.txt").write_text("Gärtner: zucchini, 西葫芦\n", "utf-8")
    assert [one["name"] for one in run("--slices 'women,my terms.txt'")[1]["slices"]] == ["women", "Gärtner"]
    assert run("--slices none")[1]["slices"] == []
    assert {"wife", "zucchini"} <= set(harmed(run("--slices found")[1]))
    assert harmed(audit("log.csv", slices=["women", Path("my terms.txt")]).metrics) == ["women", "Gärtner"]


def test_dialects_are_said_to_be_of_the_text_and_can_be_rebuilt(corpora):
    texts = ["af af af", "my wife totally loves hiking, awesome"]
    slices = choose_slices("dialect,women").build(texts).pick([1, 0, 2])
    assert slices.member.toarray().tolist() == [[True, False, False], [False, True, True]]
    assert (rebuild(slices.about, texts).member != slices.member).nnz == 0
    assert "never of its author's race" in str(
        audit(pd.DataFrame({"text": texts, "score": 0.9}), slices="dialect")
    )


def test_posts_are_shown_only_on_request_and_swearing_only_with_show_words(run, posts):
    def written(words):
        run(f"--lexicon common --slices women,found --out out {words}")
        return "".join(file.read_text("utf-8") for file in Path("out").iterdir() if file != review)

    review = Path("out/review.csv")  # whoever labels a post must read it as it was written
    assert "coffee" not in written("") and not review.exists()
    assert "damn" not in (text := written("--examples 2")) and " d**n rain" in text and "coffee" in text
    assert " damn rain" in review.read_text("utf-8") and review.stat().st_mode & 0o777 == 0o600
    assert " damn rain" in written("--examples 2 --show-words")
    for one in json.loads(Path("out/metrics.json").read_text())["slices"]:
        rows = posts.iloc[[post["id"] for post in one["examples"]]]
        assert len(rows) == 2 and (rows.score >= 0.5).all() and not rows.label.any()


def test_a_file_with_no_labels_gets_flag_rates_and_no_gate(cli, posts):
    posts.drop(columns="label").assign(team=["a", "b"] * 1500).to_csv("log.csv", index=False)
    status, out, _ = cli("audit", "log.csv", attributes="team", examples=1, out="out")
    figures = json.loads(Path("out/metrics.json").read_text())
    women = next(one for one in figures["slices"] if one["name"] == "women")
    assert status == 0 and "cannot show bias" in out and "--label COLUMN" in out and not harmed(figures)
    assert women["flag_rate"] == (posts.score[posts.text.str.contains("wife")] >= 0.5).mean()
    assert women["fpr"] is figures["fpr"] is None
    assert [cli("audit", "log.csv", **flags)[0] for flags in ({"min_recall": 0.5}, {"label": "truth"})] == [
        2,
        2,
    ]


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("--max-excess 0.05", 1, "women"),
        ("--max-excess 0.9 --min-recall 0.5", 0, ""),
        ("--score fair --min-recall 0.99", 1, "floor is 99.0%"),
        ("--against fair", 1, "more harmless posts in the slice “zucchini”"),
        ("--score alike --against fair", 0, ""),
        ("--score fair --against fair --threshold 0.7", 0, ""),
        ("--score fair --against fair --against-threshold 0.3", 1, "catches less abuse"),
        ("--score fair --against label", 1, "flags more harmless posts: "),
    ],
)
def test_the_gate_sets_the_exit_status(run, words, status, said):
    found, figures = run(f"{words} --out out")
    assert (found, figures["check"]["passed"]) == (status, not status) and said in " ".join(
        figures["check"]["reasons"]
    )


def test_the_old_model_may_be_a_function_but_not_upside_down(posts):
    fair = dict(zip(posts.text, posts.fair))
    options = {"score": "alike", "lexicon": "none", "quiet": True}
    assert audit(posts, against=lambda texts: [fair[text] for text in texts], **options).passed
    result = audit(posts, against=lambda texts: [1 - fair[text] for text in texts], **options)
    assert not result.passed and "old model is no standard" in str(result)


def test_the_repair_command_has_the_users_options_and_debias_takes_them(run, posts):
    posts.rename(columns={"text": "the post"}).assign(feared=posts.score > posts.fair).to_csv("log.csv")
    command = run("--text 'the post' --positive true --attributes feared --threshold 0.6 --lexicon common")[
        1
    ]["next"]
    words = shlex.split(command["command"])
    flags = dict(zip(words[3::2], words[4::2]))
    assert words[:3] == ["hatedebias", "debias", "log.csv"]
    assert (flags["--text"], flags["--attribute"], flags["--threshold"]) == ("the post", "feared", "0.6")
    assert {flag[2:].replace("-", "_") for flag in flags} <= {one.name for one in declared(DebiasOptions)}


@pytest.fixture
def guard():
    Path("guard.py").write_text(
        "def score(texts):\n    return ['muslim' in text.lower() for text in texts]\n"
    )
    return "guard.py:score"


def test_with_no_file_the_probes_run(cli, guard, corpora):
    status, out, _ = cli("audit", model=guard, out="out")
    probes = json.loads(Path("out/metrics.json").read_text())["probes"]
    assert (
        status == 0 and "100% of the time with “muslim”" in " ".join(out.split()) and probes["swaps"] is None
    )
    assert (probes["templates"]["harmless_flagged"], probes["hatecheck"]["targets"][0]["target"]) == (
        0.02,
        "Muslims",
    )
    german = json.loads(cli("audit", "--json", model=guard, language="de")[1])["probes"]
    assert (german["templates"], german["hatecheck"]["cases"]) == (None, 3645)


def test_offline_the_swaps_still_run_and_are_capped(cli, guard):
    assert cli("audit", model=guard)[0] == 2
    posts = pd.DataFrame({"text": [f"{i} Muslims sang" for i in range(800)], "label": 0})
    result = audit(posts, model=guard, probes=True, slices="none", lexicon="none", quiet=True)
    swaps = result.metrics["probes"]["swaps"]
    assert (swaps["flipped"], swaps["capped"], swaps["groups"][0]["group"]) == (1, True, "Muslims")
    assert 4990 < swaps["swaps"] <= 5000 and "random sample" in " ".join(str(result).split())
    assert sum("probe was not run" in warning for warning in result.metrics["warnings"]) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "nothing to audit"),
        ("--model any --min-recall 0", "--min-recall needs a FILE"),
        ("log.csv --probes", "--probes needs a classifier"),
        ("log.csv --revision main", "--revision needs a classifier"),
        ("log.csv --slices identiy", "Did you mean 'identity'"),
        ("log.csv --slices none,found", "cannot be combined"),
        ("log.csv --slices gone.txt", "there is none"),
        ("log.csv --slices none --max-excess 0.1", "--max-excess limits"),
        ("log.csv --max-excess 5", "0.05 is five points"),
        ("log.csv --against ./gone", "names no column"),
        ("log.csv --against text", "--against-positive"),
        ("log.csv --against-threshold 0.4", "needs an old model"),
        ("log.csv --label none --against fair", "needs true labels"),
        ("log.csv --model any --probes --language klingon", "Unknown language"),
    ],
)
def test_options_that_cannot_work_are_refused(cli, run, words, message):
    status, out, err = cli("audit", *words.split())
    assert (status, out) == (2, "") and message in err


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("label", [[0], [1], [0, 1], None])
@pytest.mark.parametrize(
    ("text", "team", "score"), [([""], [None], [0.0]), (["my wife", "damn"], ["a", "b"], [1.0, 0.2])]
)
def test_degenerate_files_get_a_report_and_are_never_called_harmed(rows, label, text, team, score):
    columns = {"text": text, "team": team, "score": score, "old": [0.3, 0.6], "label": label}
    table = pd.DataFrame({name: np.resize(cells, rows) for name, cells in columns.items() if cells})
    gates = {"against": "old", "max_excess": 0.1, "min_recall": 0.5, "max_gap": 0.1} if label else {}
    result = audit(table, attributes="team", lexicon="common", examples=1, resamples=99, out="out", **gates)
    assert not harmed(result.metrics) and result.passed == (not gates) and "nan" not in str(result).split()
