"""One report from several stores."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from invented_runs import invent, invented_rows

from hatedebias import InputError, report
from hatedebias.reports import plots

ROWS = invented_rows(200, ("age", "gender"))


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    for name in ("tradeoff", "forgetting", "order_effect"):
        monkeypatch.setattr(plots, name, lambda measured: None)


def contents(*stores):
    return {file: file.stat().st_mtime_ns for store in stores for file in Path(store).rglob("*")}


def test_two_stores_report_as_one_and_a_shared_run_counts_once():
    invent("cluster", "er", rows=ROWS)
    shutil.copytree("cluster", "laptop")
    invent("laptop", "er", rows=ROWS, seeds=[1])
    invent("cluster", "clf", rows=ROWS, seeds=[0, 1])
    for store in ("cluster", "laptop"):
        shutil.copytree(store, "merged", dirs_exist_ok=True)
    merged = report("merged")
    assert merged.tables["5"].runs.tolist() == [4, 4]
    for stores in ("cluster,laptop", "laptop, cluster,./cluster,", [Path("cluster"), "laptop"]):
        both = report(stores)
        assert both.notes == merged.notes == []
        for name, table in merged.tables.items():
            pd.testing.assert_frame_equal(both.tables[name], table)


def test_other_code_and_other_data_stay_apart():
    invent("old", "er", rows=ROWS, shift=3)
    invent("new", "er", rows=ROWS, seeds=[1], config={"code": "2"})
    invent("elsewhere", "er", rows=ROWS[:150])
    for stores in ("old,new,elsewhere", "elsewhere,new,old"):
        result = report(stores)
        assert result.runs.groupby("setup").code.agg(list).tolist() == [["2", "2"], ["1", "1"]]
        assert result.notes[0].endswith("replaced them: 2.")


def test_a_stores_name_may_hold_a_comma(cli):
    for store, method in (("seeds 0,1", "er"), ("seeds 0", "mtl"), ("laptop", "clf")):
        invent(store, method, rows=ROWS)
    for stores in ("seeds 0,1,laptop", "laptop,seeds 0,1", ["seeds 0,1", "laptop"]):
        assert set(report(stores).runs.method) == {"er", "clf"}
    assert cli("report", store="seeds 0,1")[0] == 0 and Path("seeds 0,1/report/report.md").exists()


def test_a_missing_or_empty_store_is_named(cli):
    invent("cluster", "er", rows=ROWS)
    for stores in ("cluster,laptop", "laptop"):
        status, out, err = cli("report", store=stores)
        assert (status, out) == (2, "") and "The store laptop does not exist" in err
    assert [path.name for path in Path().iterdir()] == ["cluster"]
    Path("laptop").mkdir()
    with pytest.raises(InputError, match="The store laptop holds no runs"):
        report("cluster,laptop")
    with pytest.raises(InputError, match="store is empty"):
        report([])


def test_several_stores_and_read_only_ones_are_only_read(cli, monkeypatch):
    invent("cluster", "er", rows=ROWS)
    invent("laptop", "clf", rows=ROWS)
    before = contents("cluster", "laptop")
    assert cli("report", store="cluster,laptop")[0] == 0
    assert set(pd.read_csv("report/table_5.csv").method) == {"er", "clf"}
    with monkeypatch.context() as inside:
        inside.chdir("laptop")
        status, out, err = cli("report", store=".,../cluster")
        assert status == 0 and "clf" in out and "--out" in err
    access = os.access  # permissions do not bind root, who may be running the tests
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != "cluster" and access(path, mode))
    assert cli("report", store="cluster")[0] == 0
    assert set(pd.read_csv("report/table_5.csv").method) == {"er"}
    assert contents("cluster", "laptop") == before
