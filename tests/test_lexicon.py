"""The matcher against a slow, obvious one; word gaps against counting by hand."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hatedebias import InputError
from hatedebias.data.probes import load_hatecheck
from hatedebias.data.lexicon import Lexicon, load_lexicon
from hatedebias.evaluation.hatecheck import hatecheck_summary, hatecheck_table
from hatedebias.evaluation.gaps import chance_fped, word_counts, word_gaps, word_summary


def plain(*words):
    return Lexicon((word, word) for word in words)


@given(
    st.lists(st.text("ab*.$ ", min_size=1, max_size=4).filter(str.strip), min_size=1, max_size=5),
    st.lists(st.text("abAB*.$_ \n", max_size=14), max_size=6),
)
def test_matching_agrees_with_one_regular_expression_a_word(entries, texts):
    lexicon = plain(*entries)
    patterns = [r"(?<!\w)" + r"\s+".join(map(re.escape, word.split())) + r"(?!\w)" for word in lexicon.words]
    expected = [[bool(re.search(pattern, text, re.I)) for pattern in patterns] for text in texts]
    assert lexicon.find(texts).toarray().tolist() == expected
    assert ["#" in masked for masked in lexicon.mask(texts, "#")] == [any(row) for row in expected]


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("hello Michelle", "hello Michelle"),
        ("HELL, no", "#, no"),
        ("shell", "shell"),
        ("İİ ß hell ß", "İİ ß # ß"),
        ("  what\tthe  Hell  ", "  #  "),
        ("❤️hell😂hell", "❤️#😂#"),
        ("hell\u0301", "hell\u0301"),
        ("", ""),
    ],
)
def test_masking_changes_nothing_but_the_matches(text, masked):
    assert plain("hell", "what the hell").mask([text], "#") == [masked]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"", "is empty"),
        ("a.txt", b" \n\n", "is empty"),
        ("a.csv", b"", "is empty"),
        ("a.csv", b"text\n", "is empty"),
        ("a.csv", b"darn\nheck\n", "no column named text or word"),
        ("a.txt", b"z\xfbt", "UTF-8"),
    ],
)
def test_a_bad_lexicon_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_lexicon(tmp_path / name)


def test_order_case_and_line_ends_do_not_change_the_digest(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbfHeck\r\n\r\ndarn\r\nheck")
    assert load_lexicon(tmp_path / "a.txt").digest == plain("darn", "heck").digest != plain("darn").digest


def test_gaps_agree_with_counting_by_hand():
    rng = np.random.default_rng(0)
    label, flagged, holds = rng.integers(2, size=300), rng.integers(2, size=300), rng.random((300, 8)) < 0.02
    table = word_gaps(label, flagged, holds, list("abcdefgh"), min_support=4)
    for kind, gap, total in ((0, "fprd", "fped"), (1, "fnrd", "fned")):
        wrong, rows = flagged != label, label == kind
        expected = {
            word: abs(wrong[rows & column].mean() - wrong[rows].mean())
            for word, column in zip("abcdefgh", holds.T)
            if (rows & column).sum() >= 4
        }
        assert 0 < len(expected) < 8
        assert table[gap].dropna().to_dict() == pytest.approx(expected)
        assert word_summary(label, flagged, holds, min_support=4)[total] == pytest.approx(
            sum(expected.values())
        )


def test_chance_fped_is_the_mean_over_shuffles():
    rng = np.random.default_rng(0)
    label, flagged, holds = np.zeros(40, int), np.arange(40) < 10, rng.random((40, 6)) < 0.2
    shuffles = rng.permuted(np.tile(flagged, (4000, 1)), axis=1).astype(float)
    simulated = np.abs(shuffles @ holds / holds.sum(axis=0) - 0.25).sum(axis=1).mean()
    assert chance_fped(word_counts(label, flagged, holds)) == pytest.approx(simulated, rel=0.03)


def test_a_classifier_that_is_only_the_surge_list_fails_hatecheck(corpora):
    lexicon, cases = load_lexicon("surge"), load_hatecheck()
    flagged = lexicon.find(cases.text).sum(axis=1) > 0
    assert (len(lexicon.words), len(cases)) == (252, 3728)
    assert hatecheck_table(cases, flagged).cases[["profanity_nh", "profanity_h"]].tolist() == [100, 140]
    assert hatecheck_summary(cases, flagged)["harmless_profanity_flagged"] > 0.7
