"""The corpus, its download, the partition, and evaluation against the authors' evaluator."""

import hashlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, roc_auc_score

from hatedebias import InputError, evaluate, load_benchmark, partition
from hatedebias.data import sources
from hatedebias.data.catalog import open_data
from hatedebias.reports.printing import published


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A corpus of one file on a loopback server."""
    file = tmp_path / "www/maker/corpus/abc123/folder/my file.tsv"
    file.parent.mkdir(parents=True)
    file.write_text("rows")
    pins = {"folder/my file.tsv": hashlib.sha256(b"rows").hexdigest()}
    monkeypatch.setitem(sources.SOURCES, "example", sources.Source("maker/corpus", "abc123", pins))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "www")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HATEDEBIAS_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield file
        server.shutdown()


def test_a_corpus_is_downloaded_once(served, tmp_path, monkeypatch):
    monkeypatch.setenv("HATEDEBIAS_DATA", str(tmp_path / "data"))
    assert sources.fetch("example") == {"my file.tsv": tmp_path / "data/example/my file.tsv"}
    served.unlink()
    assert sources.fetch("example")["my file.tsv"].read_text() == "rows"


def test_a_read_only_data_folder_sends_downloads_to_the_cache(served, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.setenv("HATEDEBIAS_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(sources.os, "access", lambda path, mode: path != tmp_path / "data")
    assert sources.fetch("example")["my file.tsv"].is_relative_to(tmp_path / "cache")


def test_a_wrong_download_is_not_kept(served, tmp_path):
    served.write_text("changed")
    with pytest.raises(InputError, match="wrong checksum"):
        sources.fetch("example")
    assert not [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]


def test_offline_names_the_ways_out(cli, tmp_path):
    status, out, err = cli("run", model="demo")
    assert (status, out) == (2, "") and not (tmp_path / "runs").exists()
    assert all(way in err.splitlines()[-1] for way in ("HATEDEBIAS_DATA", "hatedebias/age.tsv", "demo"))


def test_counts_are_the_papers(corpora):
    splits = load_benchmark()
    assert (len(splits["validation"]), len(splits["test"])) == (12681, 12682)
    names = {"elder": "older", "median": "younger", "hate": 1, "non-hate": 0}
    names |= {"white": "non-white", "non-white": "white"}  # Table 2 swaps these two
    for subset in ("age", "gender", "country", "ethnicity"):
        rows = splits[subset].to_pandas()
        for _, line in published("2").iterrows():
            assert (rows[line["attribute"]] == names.get(line["group"], line["group"])).sum() == line[subset]


def test_training_rows_reveal_one_attribute():
    data = open_data("demo")
    assert set(data.train) == {"text", "label", "author", "attribute", "group"}
    assert {name: set(rows) for name, rows in data.train.groupby("attribute")["group"]} == {
        name: set(groups) for name, groups in data.groups.items()
    }


def test_evaluation_matches_the_authors_evaluator(corpora):
    checks = corpora.parent / "checks"
    if not checks.is_dir():
        pytest.skip("needs the authors' evaluator's output, in checks/ beside the corpora")
    rows, stored = (
        open_data("hatedebias").held_out["test"],
        pd.read_csv(checks / "tfidf_test_predictions.csv"),
    )
    expected = json.loads((checks / "tfidf_test_metrics.json").read_text())
    ours = evaluate(
        rows["label"], stored["prediction"], {a: rows[a] for a in expected["fped"]}, stored["score"]
    )
    for name, value in expected.items():
        assert ours[name] == pytest.approx(value, abs=1e-9), name


ROW = st.tuples(st.integers(0, 1), st.sampled_from(["a", "b", "c", None]), st.integers(0, 4), st.booleans())


@given(st.lists(ROW, min_size=3, max_size=80), st.integers(1, 3), st.integers(0, 9))
def test_a_partition_is_even_in_every_stratum(rows, count, seed):
    table = pd.DataFrame(rows, columns=["label", "x", "y", "z"])
    names = ["x", "y", "z"][:count]
    subsets = partition(table, names, seed=seed)
    assert sorted(pd.concat(subsets.values()).index) == list(table.index)
    strata = table[["label", *names]].map(str).agg(" ".join, axis=1)
    counts = pd.DataFrame({name: strata[part.index].value_counts() for name, part in subsets.items()}).fillna(
        0
    )
    assert (counts.max(axis=1) - counts.min(axis=1)).max() <= 1


@given(st.lists(ROW, max_size=60))
def test_evaluation_agrees_with_scikit_learn(rows):
    table = pd.DataFrame(
        [(0, "a", 0, False), (1, "b", 1, True), *rows], columns=["label", "x", "score", "flag"]
    )
    ours = evaluate(table.label, table.flag, {"x": table.x}, table.score)
    assert ours["f1_macro"] == pytest.approx(f1_score(table.label, table.flag, average="macro"))
    assert ours["auc"] == pytest.approx(roc_auc_score(table.label, table.score))
    json.dumps(ours, allow_nan=False)
