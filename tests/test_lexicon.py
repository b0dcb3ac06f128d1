"""The matcher against a slow, obvious one; word gaps against counting by hand."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hatedebias import InputError
from hatedebias.data.identity import (
    IDENTITIES,
    LANGUAGES,
    dialect_masks,
    dialect_shares,
    load_hatecheck,
    load_templates,
    swap_identities,
)
from hatedebias.data.lexicon import Lexicon, load_lexicon, load_terms
from hatedebias.data.sessions import load_sessions
from hatedebias.evaluation.gaps import (
    chance_fped,
    hatecheck_summary,
    hatecheck_table,
    word_counts,
    word_gaps,
    word_summary,
)
from hatedebias.support.text import normalise, origins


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


@pytest.mark.parametrize(
    ("term", "text", "masked"),
    [
        ("café", "a CAFE\u0301!", "a #!"),
        ("cafe\u0301", "café cafe cafés", "# cafe cafés"),
        ("hell", "oh h\u200be\u00adll, ｈｅｌｌ 𝐡𝐞𝐥𝐥 ⓗⓔⓛⓛ", "oh #, # # #"),
        ("hell", "s\u200bhell ｈｅｌｌo hellé", "s\u200bhell ｈｅｌｌo hellé"),
        ("hell", "hell™ hell… ´hell 真hell啊", "#™ #… ´# 真#啊"),
        ("笨蛋", "你是笨蛋吗ok笨蛋1", "你是#吗ok#1"),
        ("バカ", "ﾊﾞｶだ バガ", "#だ バガ"),
        ("โง่", "คนโง่มาก", "คน#มาก"),
        ("바보", "바보야 바본", "#야 바본"),
        ("🤡", "you🤡🤡are", "you##are"),
        ("कम", "कमी कम", "कमी #"),
    ],
)
def test_terms_match_however_they_are_typed(term, text, masked):
    assert plain(term).mask([text], "#") == [masked]


@given(st.text(st.characters() | st.sampled_from("eß \u0301\u0323\u200b\u3000ㄱㅏﾊﾞ™İ"), max_size=8))
def test_every_normalised_character_has_a_place_in_the_text(text):
    places = origins(text)
    assert len(places) == len(normalise(text)) and all(0 <= start < end <= len(text) for start, end in places)


@pytest.mark.parametrize(
    "content",
    [
        "Word;Canonical\ndarn;\nh3ck;heck\n",
        "text\tcanonical\ndarn\t\nh3ck\theck",
        "My list\n\nterm\nheck\ndarn\n",
    ],
)
def test_lexicons_go_through_the_one_reader(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    assert load_lexicon(tmp_path / "a.csv").words == ("darn", "heck")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Frauen: Frau, Frauen\n\n女性：女人、女生\n"),
        ("a.csv", "Slice;Term\nFrauen;Frau\nfrauen;Frauen\n女性;女人\n女性;女生\n"),
        ("a.csv", 'name,terms\nFrauen,"Frau, Frauen"\n女性,女人，女生\n'),
        (
            "a.jsonl",
            '{"slice": "Frauen", "terms": ["Frau", "Frauen"]}\n{"slice": "女性", "terms": ["女人", "女生"]}',
        ),
    ],
)
def test_files_of_slices_read_alike(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert load_terms(tmp_path / name).terms == {"Frauen": ["frau", "frauen"], "女性": ["女人", "女生"]}


def test_swaps_change_one_term_and_keep_the_sentence_whole():
    swaps = swap_identities(
        ["An old man, an old car", "I met MUSLIMS.", "the white house", "Two black people"]
    )
    assert {"A young man, an old car", "I met JEWS.", "Two asians"} <= set(swaps.text)
    assert set(swaps.row) == {0, 1, 3} and (swaps.group != swaps.other).all()


def test_an_audit_counts_everyday_swearing(corpora):
    posts = ["f*ck", "Sh*t!", "my a$$", "damn", "hell no", "WTF", "hello class"]
    assert list(load_lexicon("swearing").find(posts).sum(axis=1) > 0) == [True] * 6 + [False]
    assert not load_lexicon("surge").find(posts[3:]).sum()


def test_the_identity_list_covers_the_templates(corpora):
    words = pd.read_csv(corpora / "identity_templates/words.csv").query("type == 'identity'")
    listed = {term for group in IDENTITIES.values() for term in group.terms}
    assert set(words.word) & listed == set(words.word[words.connotation == "neutral"])
    sentences = load_templates()
    assert set(sentences.group) <= set(IDENTITIES)
    assert sentences.term.nunique() == 50 and sentences.groupby(["term", "label"]).size().nunique() == 1


def test_hatecheck_loads_in_every_language(corpora):
    assert [len(load_hatecheck(name)) for name in ("German", "pt-BR", "zh")] == [3645, 3691, 3378]
    assert all(set(load_hatecheck(code).label) == {0, 1} for code in LANGUAGES)


def test_dialect_shares_are_the_makers(corpora):
    shares = dialect_shares(["hello there", "", "af af af"])
    assert shares[0] == pytest.approx([0.166, 0.275, 0.229, 0.331], abs=5e-4)
    assert np.isnan(shares[1]).all() and shares[2, 0] == pytest.approx(0.843, abs=5e-4)
    assert [list(mask) for mask in dialect_masks(["hello there", "", "af af af"]).values()] == [
        [0, 0, 1],
        [1, 0, 0],
    ]


@pytest.mark.parametrize(
    ("name", "rows", "abusive"),
    [
        ("edos", 20_000, 4854),
        ("gab", 5163, 492),
        ("davidson", 24_783, 20_620),
        ("told_br", 21_000, 9255),
        ("cold", 37_480, 18_041),
    ],
)
def test_corpora_of_single_posts(corpora, name, rows, abusive):
    table = load_sessions(name).table
    assert (len(table), table.label.sum()) == (rows, abusive)
