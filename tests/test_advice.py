"""After an audit that finds harm, the `debias` command that it prints runs as it is."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import hatedebias
from hatedebias.data.demo import demo_posts


@pytest.fixture(scope="module")
def posts():
    "The deployed model adds 2.5 to the log-odds of a post that mentions women."
    table, random = demo_posts(800)[["text", "label"]], np.random.default_rng(0)
    women = table.index % 3 == 0
    table.loc[women, "text"] += " women"
    return table.assign(score=expit(random.normal(4 * table.label - 2, 1) + 2.5 * women).round(3))


def advised(table, **options):
    table.to_csv("log.csv", index=False)
    return hatedebias.audit("log.csv", slices="women", lexicon="none", quiet=True, **options).next_step


@pytest.mark.parametrize(
    ("added", "options", "words"),
    [
        ({}, {}, "--score score"),
        ({"p": "score * 100"}, {"score": "p", "threshold": 60}, "--score p --threshold 60"),
        ({"prediction": "score >= 0.6"}, {}, "--score score --threshold 0.6"),
        ({"prediction": "score >= 0.6"}, {"prediction": "prediction"}, "--score SCORES --threshold T"),
        ({"prediction": "(score >= 0.6) | (index < 9)"}, {}, "--score score --threshold T"),
        ({"score": "1 * (score >= 0.6)"}, {}, "--score SCORES --threshold T"),
        (
            {"n": "1 + label", "by": "index"},
            {"weight": "n", "author": "by"},
            "--score score --weight n --author by",
        ),
    ],
)
def test_the_command_names_the_scores_and_their_threshold(posts, added, options, words):
    table = posts.assign(**{name: posts.eval(formula) for name, formula in added.items()})
    command = advised(table, **options).command.replace("60.0", "60")
    assert command == f"hatedebias debias log.csv {words} --slices women --out fixed"


@pytest.mark.parametrize("flagged", [True, False])
def test_labels_on_one_side_of_the_threshold_lead_to_a_sample(posts, flagged):
    table = posts.assign(label=posts.label.where((posts.score >= 0.5) == flagged))
    assert advised(table).command.startswith("hatedebias sample log.csv")


@pytest.mark.parametrize("model", [None, "vendor.py:score"])
def test_the_command_runs_and_so_does_the_one_for_its_patch(cli, posts, model):
    Path("vendor.py").write_text(
        "import pandas\nknown = pandas.read_csv('log.csv').groupby('text').score.first()\n"
        "def score(texts):\n    return known[texts]\n"
    )
    words = shlex.split(advised(posts, model=model, threshold=0.6).command)
    status, _, error = cli(*words[1:], encoder="none")
    assert status in (0, 1), error
    later = demo_posts(800, seed=5)[["text", "label"]]
    later["text"] += np.where(later.index % 3 == 0, " women", "")
    later["score"] = np.where(later.index % 3 == 0, 0.999999, 0.05 + 0.9 * later.label)
    command = advised(later, model="fixed/model").command
    assert command.startswith("hatedebias debias log.csv --model fixed/model --score score")
    status, _, error = cli(*shlex.split(command)[1:])
    assert status in (0, 1) and Path("fixed-2/model/patch.json").is_file(), error
