"""Reading sessions, and splitting them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hatedebias import InputError
from hatedebias.data.benchmark import make_folds
from hatedebias.data.options import SessionOptions
from hatedebias.data.sessions import FILES, load_sessions


@pytest.mark.parametrize(
    ("name", "rows", "share"),
    [
        ("toxichat", 2000, 0.447),
        ("convabuse", 4185, 0.138),
        ("swad", 2578, 0.327),
        ("hatedebias", 48639, 0.379),
    ],
)
def test_the_public_corpora(corpora, name, rows, share):
    sessions = load_sessions(name)
    assert len(sessions.table) + sessions.empty == rows
    assert sessions.table.label.mean() == pytest.approx(share, abs=0.001)
    assert not sessions.table.text.str.contains("<b>").any()
    for _, test in make_folds(sessions.table):
        assert len(test) == pytest.approx(rows / 5, rel=0.02)
        assert test.label.mean() == pytest.approx(share, abs=0.01)


def test_invented_instagram_files(tmp_path, monkeypatch):
    def cell(user, text, stamp=""):
        return f'<font color="#0066CC">{user}</font>   {text} {stamp}'

    row = {
        "clmn1": cell("a", "third", "(created at:2013-01-31 12:00:00)"),
        "clmn10": cell("b", "empty", "(created at:2013-02-01 12:00:00)"),
        "clmn11": "empety",
        "clmn2": cell("c", "f\0irst caf\xe9", "(created_at:2013-01-30 12:00:00)"),
        "clmn3": cell("a", "second"),
        "owner_cmnt": "caption",
    }
    (folder := tmp_path / "instagram").mkdir()
    for file, label in zip(FILES["instagram"], ("bullying", "noneBll", "noneBll")):
        pd.DataFrame([{**row, "question2": label}]).to_csv(folder / file, index=False, encoding="latin-1")
    by_folder = load_sessions(folder)
    assert by_folder.table.text[0].split("\n") == ["caption", "first café", "second", "third", "empty"]
    assert (by_folder.name, by_folder.users, list(by_folder.table.label)) == ("instagram", 3, [1, 0, 0])
    monkeypatch.setenv("HATEDEBIAS_DATA", str(tmp_path))
    monkeypatch.chdir(folder)
    assert load_sessions("instagram").table.equals(by_folder.table)
    with pytest.raises(InputError, match="from their authors on request"):
        load_sessions("vine")
    pd.DataFrame([{**row, "question2": "maybe"}]).to_csv(folder / FILES["instagram"][0])
    with pytest.raises(InputError, match="bullying or noneBll"):
        load_sessions(folder)


def test_a_row_a_comment(corpora):
    layout = SessionOptions(text="comment_body", label="tbdf", positive="not:None", session="issue_id")
    table = load_sessions(corpora / "github_incivility" / "annotated_comment_level.csv", layout).table
    assert len(table) == table.id.nunique() > 400
    assert 0 < table.label.mean() < 1


@pytest.mark.parametrize(
    ("changes", "layout", "message"),
    [
        ({"text": [" ", ""]}, {}, "Every session of DataFrame is empty"),
        ({"thread": ["a", ""]}, {"session": "thread"}, "blank in data row 2"),
        ({"at": ["2024-01-31", "soon"]}, {"session": "thread", "time": "at"}, "data row 2 has no such date"),
        ({}, {"session": "thraed"}, "Did you mean 'thread'"),
    ],
)
def test_a_bad_table_is_named(changes, layout, message):
    table = pd.DataFrame({"text": ["a", "NA"], "label": [0, 1], "thread": ["a", "b"], **changes})
    with pytest.raises(InputError, match=message):
        load_sessions(table, SessionOptions(**layout))


@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(60, 300))
def test_folds_are_disjoint_and_keep_conversations_whole(seed, count, conversations):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"label": rng.integers(2, size=300), "conversation": rng.integers(conversations, size=300)}
    )
    folds = make_folds(table, count, seed)
    assert sorted(pd.concat(test for _, test in folds).index) == list(range(300))
    for train, test in folds:
        assert len(train) + len(test) == 300
        assert set(train.conversation).isdisjoint(test.conversation)
        assert test.label.sum() == pytest.approx(table.label.sum() / count, abs=5)
