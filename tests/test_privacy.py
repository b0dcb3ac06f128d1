"""What users wrote stays private, and English lists stay out of links and other languages."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tiny_models import make

from hatedebias import audit, debias, export
from hatedebias.auditing.found import private_phrases
from hatedebias.auditing.log import read_log
from hatedebias.auditing.options import AuditOptions
from hatedebias.auditing.text_slices import choose_slices, rebuild
from hatedebias.data.identity import swap_identities
from hatedebias.evaluation.slices import Slice
from hatedebias.repair.state import KEPT, Memory, lots, read_memory
from hatedebias.shipping.export import compare_scores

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
    "film",
]
GERMAN = "Das Zimmer ist hell und die Decke dick, Nummer {}"


def log(phrase, count=40):
    """Made-up posts. The last `count` hold `phrase`, and are harmless and flagged."""
    rng = random.Random(0)
    kinds = [(380, 0, 0.1, ""), (20, 0, 0.9, ""), (100, 1, 0.9, ""), (count, 0, 0.9, phrase)]
    rows = [
        (" ".join([*rng.sample(WORDS, 7), end]).strip(), y, s) for n, y, s, end in kinds for _ in range(n)
    ]
    return pd.DataFrame(rows, columns=["text", "label", "score"])


def harmed(posts, **options):
    return [one["name"] for one in audit(posts, **options).metrics["slices"] if one["harmed"]]


def everything_in(folder):
    files = [file for file in Path(folder).rglob("*") if file.suffix in (".md", ".json", ".html", ".csv")]
    return " ".join(file.read_text() for file in files if "token" not in file.name).lower()


@pytest.mark.parametrize(
    ("phrase", "secret"),
    [
        ("ask zorvath quillfeather on 07700900123", "zorvath"),
        ("john smith", "smith"),
        ("rose hill", "rose h"),
        ("Sunny Lantern", "lantern"),
        ("priya", "priya"),
        ("mister pickle", "pickle"),
        ("12 lantern lane", "lantern"),
        ("lantern street", "lantern"),
        ("seven seven nine", "nine"),
        ("077 009 001", "077 009"),
        ("@lantern", "lantern"),
        ("u/lantern", "lantern"),
        ("иван петров", "петров"),
        ("王伟", "王"),
        ("محمد", "محمد"),
    ],
)
def test_a_private_phrase_is_reported_without_its_words(phrase, secret):
    result = audit(
        log(phrase).assign(old=lambda t: t.score.where(t.index < 500, 0.1)), against="old", out="out"
    )
    (one,) = [one for one in result.metrics["slices"] if one["harmed"]]
    assert (one["name"], one["terms"], one["harmless"]) == ("withheld phrase 1", [], 40)
    assert secret not in str(result).lower() + everything_in("out") + json.dumps(
        result.metrics, ensure_ascii=False
    )


def test_ordinary_language_is_shown_only_if_unrelated_posts_use_it():
    posts = log("sock puppet")
    assert harmed(posts) == harmed(posts.assign(author="[deleted]")) == ["sock puppet"]
    two_authors, phrase = pd.Series(posts.index // 20), Slice("sock puppet", "found", ("sock puppet",))
    assert harmed(posts.assign(author=two_authors)) == []  # two pieces of evidence
    assert private_phrases([phrase], list(posts.text), two_authors) == [phrase]
    assert harmed(log("bring a spare sock puppet along tonight")) == ["withheld phrase 1"]
    assert harmed(log("john smith"), examples=1) == ["john smith"]


def test_a_placeholder_is_no_author():
    for author, one_cluster in [("ann", True), ("[deleted]", False), ("Anonymous", False)]:
        evidence = read_log(AuditOptions(log("").assign(author=author))).evidence
        assert (len(set(evidence.cluster)) == 1) == one_cluster


@pytest.mark.parametrize(
    "link",
    [
        "https://example.org/women/damn",
        "example.org/women",
        "women@example.org",
        "(www.women.example)",
        "[](/women)",
    ],
)
def test_a_word_inside_a_link_is_no_mention(link):
    figures = audit(log(link), lexicon="common").metrics
    assert not any(one["rows"] for one in figures["slices"]) and not figures["words"]["harmless_with"]
    assert swap_identities([link]).empty


def test_english_lists_skip_other_languages_and_own_lists_do_not():
    german = pd.DataFrame({"text": [GERMAN.format(i) for i in range(230)], "label": 0, "score": 0.9})
    posts = pd.concat([log("oh hell"), german], ignore_index=True)
    Path("own.txt").write_text("hell")
    for lexicon, rows, sets in [("common", 40, 40), ("own.txt", 270, 41)]:  # the German posts are near copies
        result = audit(posts, slices="swearing", lexicon=lexicon)
        swearing = result.metrics["slices"][0]
        assert swearing["rows"] == rows
        assert swearing["harmless"] == result.metrics["words"]["harmless_with"] == sets
        assert ("About 30% of the posts are not English" in str(result)) == (lexicon == "common")
        about = choose_slices("swearing", lexicon).listed
        assert rebuild(about, list(posts.text)).mask().sum() == rows
    figures = audit(german).metrics
    assert figures["not_english"].startswith("The posts are not English") and not figures["slices"]


@pytest.mark.parametrize(("phrase", "named"), [("sock puppet", True), ("zorvath quillfeather", False)])
def test_no_found_phrase_ships(phrase, named):
    result = debias(log(phrase, 80), score="score", out="out", encoder="none", quiet=True)
    word = phrase.split()[1]
    assert result.metrics["shipped"] == "repair"
    assert (word in str(result) + Path("out/metrics.json").read_text()) == named
    assert (word in Path("out/repair.html").read_text()) == named
    assert "not named here: 1" in everything_in("out/model")
    assert not any(word.encode() in file.read_bytes() for file in result.model.iterdir())
    assert word in Path("out/state.json").read_text()


def test_an_export_drops_the_phrases_of_an_older_card_and_of_its_own_check():
    card = "prod after hatedebias debias\n\n## Measured figures\n\n| 'john smith' | repaired |\n\n- Rough: 'john sm\n"
    (Path(make(Path("old"))) / "README.md").write_text(card)
    export("old", "served", quiet=True)
    assert "john" not in everything_in("served") and "| repaired |" in everything_in("served")
    posts = log("sock puppet")
    scores = posts.score.where(posts.index < 500, 0.1).to_numpy(), posts.score.to_numpy()
    check = compare_scores(read_log(AuditOptions(posts)), *scores, 0.05, choose_slices())
    assert "of a withheld phrase: " in str(check) and "puppet" not in str(check)


def test_the_memory_stays_bounded_over_many_months():
    memory = Memory()
    for month in range(4):
        texts = [f"post {i} of month {month}" for i in range(4204)]
        new = pd.DataFrame({"text": texts, "label": 0, "author": -1, "weight": 1.0, "lot": lots(texts)})
        rows = pd.concat([memory.rows, new.assign(month=month + 1)], ignore_index=True)
        memory = read_memory("model", Memory(rows, (*memory.months, f"month {month}")).save(Path()))
        assert len(memory.rows) == KEPT == 3000
    assert memory.rows.month.value_counts().min() > 700
    np.testing.assert_allclose(memory.rows.groupby("month").weight.sum(), 4204)


def test_slices_stored_in_format_2_are_todays(root):
    stored = root / "tests/stored/debias_format_2"
    memory = read_memory(stored / "model", {"attributes": ["age", "slices of text"]})
    assert set(memory.rows.text) == set(pd.read_parquet(stored / "replay.parquet").text)
    assert [one.english for one in memory.slices if one.kind == "swearing"] == [True]
