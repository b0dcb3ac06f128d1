"""Reports on stores of invented scores, some with answers worked out by hand."""

import io
import json
import subprocess
import sys
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from invented_runs import invent, invented_rows

from hatedebias.reports import plots
from hatedebias.reports.report import report
from hatedebias.store.runs import stored_runs
from hatedebias.support.messages import InputError

FOUR = ("age", "gender", "country", "ethnicity")
TWO = invented_rows(400, FOUR[:2])


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small report's time."""
    for name in ("tradeoff", "forgetting", "order_effect"):
        monkeypatch.setattr(plots, name, lambda measured: None)


def test_figures_worked_out_by_hand(store, no_figures):
    rows = pd.DataFrame({"id": range(10), "label": [0] * 8 + [1] * 2, "author": -1})
    invent(store, "mine", rows=rows.assign(a=list("xxxxyyyyxy"), b=list("ppqqppqqpq")))
    flagged = {"ab": [[], [0, 1]], "ba": [[0], [0, 1, 2, 3]]}
    for run in stored_runs(store):
        for key, hits in zip(json.loads((run.folder / "run.json").read_text())["keys"], flagged[run.order]):
            np.save(store / "stages" / key / "scores.npy", np.isin(range(10), [*hits, 8, 9]).astype("f4"))
    tables = report().tables
    main = tables["5"].iloc[0]
    assert main[["accuracy", "fpr", "gap_a", "gap_b", "aab"]].tolist() == pytest.approx(
        [0.7, 0.375, 0.75, 0.25, 0.5]
    )
    assert main[["variance_gap_a", "variance_aab"]].tolist() == pytest.approx([0.125, 0])
    assert tables["a5"].set_index("order").bc.to_dict() == pytest.approx({"ab": 0.5, "ba": -0.25})
    assert tables["6"].bc[0] == pytest.approx(0.125)
    assert tables["gaps"].signed.tolist() == pytest.approx([0.75, 0.25])


def test_every_table_has_the_papers_figures_beside_ours(store, no_figures):
    real = {"rows": invented_rows(300, FOUR), "config": {"data": "hatedebias"}}
    weights, one = {"gamma": 0.1, "alpha": 0.1, "sigma": 0.1}, [("age", "country", "ethnicity", "gender")]
    invent(store, "clf+cl", **real)
    for method in ("clf-nobir+cl", "er+cl", "mine"):
        invent(store, method, orders=one, **real)
    invent(store, "mtl+pgd", joint=True, **real)
    invent(store, "clf+cl", orders=list(permutations(FOUR, 2)), **real)
    invent(store, "clf+cl", orders=one, **real, **weights | {"gamma": 0.05})
    invent(store, "clf+cl", orders=one, model="roberta-base", **real)
    result = report()

    def paper(table, column, **keys):
        rows = result.tables[table].query(
            " and ".join(f"{k} == {v!r}" for k, v in {"setup": 1, **keys}.items())
        )
        return pytest.approx(rows[f"paper_{column}"].item(), nan_ok=True)

    assert paper("5", "aab", method="clf+cl") == 0.0436
    assert paper("5", "variance_gap_gender", method="clf+cl") == 2.82e-4
    assert paper("5", "aab", method="mtl+pgd") == 0.0437
    assert paper("5", "aab", method="mine") == np.nan
    assert paper("6", "bc", method="clf+cl") == -0.016
    assert paper("7", "aab", method="clf+cl", length=2) == 0.0577
    assert paper("a1", "aab", method="clf-nobir+cl") == 0.0532
    assert paper("a2", "aab", order="aceg") == 0.0318
    assert paper("a3", "aab", setup=2) == 0.0469
    assert paper("a4", "aab", gamma=0.05) == 0.0459
    assert paper("a5", "bc", method="clf+cl", order="aceg") == -0.0322
    assert paper("a6", "p", against="er+cl") == 5.13e-06
    assert all("fpr" in table and len(table) for table in result.tables.values())
    assert result.tables["5"].method.tolist() == [
        "mtl+pgd",
        "er+cl",
        "clf+cl",
        "clf-nobir+cl",
        "mine",
        "clf+cl",
    ]
    assert result.tables["5"].complete.tolist() == [True, False, True, False, False, False]
    assert "1 of 24, incomplete" in result.markdown() and "4.36 (1.45)" in result.markdown()


@pytest.mark.parametrize(
    "other", [{"config": {"data": "demo"}}, {"config": {"data": "hatedebias"}, "split": "validation"}]
)
def test_published_figures_stand_only_beside_the_benchmarks_test_rows(store, no_figures, other):
    invent(store, "clf+cl", rows=invented_rows(200, FOUR), orders=[FOUR], **other)
    assert "paper" not in report().markdown()


@pytest.mark.parametrize(
    ("other", "setups"),
    [
        ({"rows": invented_rows(400, FOUR[:2], seed=1)}, 2),
        ({"config": {"preset": "paper"}}, 2),
        ({"config": {"revision": "newer"}}, 2),
        ({"split": "validation"}, 2),
        ({"model": "other"}, 2),
        ({"epochs": 3}, 1),
        ({"precision": "bfloat16", "config": {"overrides": {}}}, 1),
        ({"clip": 1.0, "config": {"overrides": {}}}, 1),
    ],
)
def test_unlike_runs_are_never_pooled(store, no_figures, other, setups):
    invent(store, "er", rows=TWO)
    invent(store, "er", **{"rows": TWO, "seeds": [1], "shift": 3, **other})
    result = report()
    main = result.tables["5"]
    assert len(result.setups) == setups and main.runs.tolist() == [2, 2] and np.ptp(main.fpr) > 0.4


def test_the_latest_code_wins_and_versions_are_not_mixed(store, no_figures):
    invent(store, "er", rows=TWO, seeds=[0, 1])
    invent(store, "clf", rows=TWO)
    invent(store, "er", rows=TWO, orders=[FOUR[:2]], config={"code": "2"})
    result = report()
    assert result.runs.groupby("method").code.agg(list).to_dict() == {"clf": ["1", "1"], "er": ["2"]}
    assert result.tables["5"].set_index("method").complete.to_dict() == {"er": False, "clf": True}
    assert result.notes[0].endswith("replaced them: 4.")


def test_a_joint_method_has_no_orders_and_pairs_by_seed(store, no_figures):
    invent(store, "mtl", rows=TWO, joint=True, orders=list(permutations(FOUR[:2])), seeds=[0, 1])
    invent(store, "clf+cl", rows=TWO, seeds=[0, 1])
    tables = report().tables
    main, paired = tables["5"].set_index("method"), tables["paired"].set_index("method")
    assert main.loc["mtl", ["runs", "complete"]].tolist() == [2, True] and paired.complete.all()
    assert paired.diff_aab["mtl"] == pytest.approx(main.aab["mtl"] - main.aab["clf+cl"])
    assert (
        all(set(tables[name].method) == {"clf+cl"} for name in ("6", "7", "a2", "a5")) and tables["a6"].empty
    )


def test_only_runs_with_a_partner_are_compared(store, no_figures):
    invent(store, "clf+cl", rows=TWO)
    invent(store, "some", rows=TWO, seeds=[0, 1], orders=[FOUR[:2]])
    invent(store, "none", rows=TWO, seeds=[1])
    result = report(fpr=0.25)
    paired, aab = (
        result.tables["paired"].set_index("method"),
        result.runs.set_index(["method", "order", "seed"]).aab,
    )
    assert paired.diff_aab["some"] == pytest.approx(aab["some", "ag", 0] - aab["clf+cl", "ag", 0])
    assert paired.runs["none"] == 0 and np.isnan(paired.p["none"]) and not paired.complete.any()
    assert result.tables["matched"].fpr[0] == 0.25 and "these trained models only" in repr(result)


def test_a_copy_of_the_reference_differs_by_nothing(store, no_figures):
    invent(store, "clf+cl", rows=TWO, seeds=[0, 1])
    for run in stored_runs(store):
        (copy := run.folder.with_name(f"copy{run.folder.name}")).mkdir()
        (copy / "run.json").write_text((run.folder / "run.json").read_text().replace("clf+cl", "copy"))
    tables = report().tables
    for name in ("paired", "matched"):
        assert tables[name].loc[1, ["low_diff_aab", "high_diff_aab", "p_holm"]].tolist() == [0, 0, 1]
    assert tables["a6"].p.tolist() == [1]


def test_undefined_gaps_stay_undefined(store, tmp_path):
    rows = TWO.assign(gender=TWO.gender.where((TWO.label == 0) | (TWO.id % 2 == 0), "only abusive"))
    invent(store, "clf+cl", rows=rows.assign(age=rows.age.where(rows.id > 50)))
    invent(store, "er", rows=rows.assign(age=rows.age.where(rows.id > 50)))
    result = report(out=tmp_path / "out")
    main = result.tables["5"]
    assert main.aab.isna().all() and main.gap_age.notna().all() and "undefined" in repr(result)


@pytest.mark.parametrize("label", [0, 1])
def test_held_out_rows_of_one_class(store, label):
    for method in ("clf+cl", "er"):
        invent(store, method, rows=TWO.assign(label=label))
    assert report().tables["matched"].aab.isna().tolist() == [bool(label)] * 2


def test_the_command_writes_every_format_and_names_stay_text(store, cli):
    name, attribute = "=cmd|<b>&_$x$\\input{y}", "[a]\x1b|%"
    rows = TWO.rename(columns={"age": attribute}).assign(gender=np.array(["@x", "-y", "*z"])[TWO.id % 3])
    for method in (name, "finetune"):
        invent(store, method, rows=rows, config={"data": "+my_<data>.csv"})
    status, out, err = cli("report")
    folder = store / "report"
    assert status == 0 and name in out and "\x1b" not in out and str(folder / "report.md") in err
    assert {"tradeoff_1.png", "forgetting_1.pdf", "order_1.png", "table_a6.tex"} <= {
        f.name for f in folder.iterdir()
    }
    page, tex = (folder / "report.md").read_text(), (folder / "table_5.tex").read_text()
    assert r"=cmd\|\<b\>\&\_\$x\$\\input\{y\}" in page and "<b>" not in page and "<data>" not in page
    assert r"\input" not in tex and r"my\_\ensuremath{<}data" in tex
    assert len({line.replace(r"\&", "").count("&") for line in tex.splitlines() if line.endswith(r"\\")}) == 1
    for file in folder.glob("*.csv"):
        cells = pd.read_csv(io.StringIO(file.read_text())).to_numpy().ravel()
        assert not any(isinstance(cell, str) and cell[0] in "=+-@" for cell in cells)
    runs = pd.read_csv(folder / "runs.csv")
    assert len(runs) == 4 and set(runs.setting_epochs) == {1} and "text" not in runs
    assert pd.read_csv(folder / "table_gaps.csv").group.tolist()[:4] == ["one", "*z", "'-y", "'@x"]


def test_setups_print_only_their_own_attributes(store, no_figures):
    invent(store, "er", rows=TWO)
    invent(store, "er", rows=invented_rows(300, ("dialect", "device", "forum")), orders=[("device", "forum")])
    first, second = report().markdown().split("## Setup 2")
    assert "Gap: age" in first and "dialect" not in first and "for 2 of 3 attributes" in first
    assert "Gap: dialect" in second and "Gap: age" not in second and "device,forum" in second


def test_bad_input_is_explained(store, cli, no_figures):
    def error(**flags):
        status, out, err = cli("report", **flags)
        assert status and not out
        return err

    assert "holds no runs. Make some with `hatedebias sweep`" in error() and not store.exists()
    invent(store, "idxcb", rows=invented_rows(100, ["session"]))
    assert "only runs on a single attribute" in error()
    invent(store, "clf+cl", rows=TWO)
    invent(store, "er", rows=TWO)
    assert "Did you mean 'clf+cl'?" in error(methods="clf+c")
    assert "Unknown reference 'mtl'" in error(reference="mtl")
    assert "fpr must be a number above 0 up to 1" in error(fpr=15)
    assert "--out must be a folder" in error(out=next(store.glob("results/*/run.json")))
    assert set(report(methods="CL+clf").runs.method) == {"clf+cl"}
    for file in store.glob("stages/*/scores.npy"):
        file.write_bytes(b"")
    with pytest.raises(InputError, match="scores of the run .* cannot be read"):
        report()


def test_a_report_needs_no_torch(store):
    invent(store, "mtl", rows=TWO, joint=True)
    code = "import sys; from hatedebias.cli import main; sys.exit(main(['report']) or 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "mtl" in done.stdout, done.stderr


def test_a_collapsed_run_is_marked_and_decides_nothing(store):
    rows = invented_rows(1500, FOUR[:2])
    invent(store, "finetune", rows=rows, seeds=range(3), bias=1.2, forgets=1, shift=-0.5)
    invent(store, "clf+cl", rows=rows, seeds=range(3), bias=0)
    invent(store, "silent", rows=rows, seeds=range(3), bias=0, shift=-9)
    result = report(reference="finetune")
    assert result.runs.groupby("method").collapsed.sum().to_dict() == {
        "clf+cl": 0,
        "finetune": 0,
        "silent": 6,
    }
    for name in ("paired", "matched"):
        table = result.tables[name].set_index("method")
        assert table.high_diff_aab["silent"] < 0
        assert table.verdict[["clf+cl", "silent"]].tolist() == ["holds", "inconclusive"]
    main, matched = (result.tables[name].set_index("method") for name in ("5", "matched"))
    assert main.aab_matched.to_dict() == pytest.approx(matched.aab.to_dict())
    assert "6, 6 collapsed" in repr(result) and "- Holds: clf+cl" in repr(result)
    lines = {line.split(" & ")[0]: line for line in result.files()["table_5.tex"].latex().splitlines()}
    assert (
        r"\textbf" in lines["CLF + CL"]
        and r"\pm" in lines["Fine-tune"]
        and r"\textbf" not in lines[r"silent\rlap{$^{\S}$}"]
    )
    assert json.loads(json.dumps(result.metrics, allow_nan=False))["tables"]["5"][0]["method"] == "finetune"
    front = result.figures["tradeoff_1"].axes[0].lines[0].get_xdata()
    assert min(front) == pytest.approx(100 * main.aab["clf+cl"])


def test_the_tradeoff_is_scaled_to_sound_methods_and_tells_them_apart(store):
    invent(store, "finetune", rows=TWO)
    invent(store, "finetune+cl", rows=TWO, bias=0.3)
    invent(store, "silent", rows=TWO, shift=-9)
    result = report(reference="finetune")
    axes, f1 = result.figures["tradeoff_1"].axes[0], 100 * result.tables["5"].set_index("method").f1_macro
    bottom, top = axes.get_ylim()
    assert f1["silent"] + 20 < bottom < f1.drop("silent").min() and f1.max() < top
    points = {line.get_label().split()[1].rstrip(","): line for line in axes.lines[1:]}
    assert points["finetune"].get_marker() != points["finetune+cl"].get_marker()
    assert points["silent"].get_ydata() == [bottom]
    assert f"off scale at F1 {f1['silent']:.1f}" in points["silent"].get_label()


def test_a_method_that_only_flags_less_gains_nothing_at_matched_fpr(store, no_figures):
    for method, forgets, shift in (("reference", 0.9, -0.8), ("fairer", 0.1, -0.8), ("timid", 0.9, -2.2)):
        invent(store, method, seeds=range(3), bias=1.2, forgets=forgets, shift=shift)
    tables = report(reference="reference").tables
    paired, matched = (tables[name].set_index("method") for name in ("paired", "matched"))
    assert list(paired.index[paired.p_holm < 0.05]) == ["fairer", "timid"]
    assert list(matched.index[matched.p_holm < 0.05]) == ["fairer"]
    assert list(matched.verdict[1:]) == ["holds", "inconclusive"]


def test_each_run_goes_to_its_tables(store, no_figures):
    invent(store, "clf+cl", forgets=0.1)
    invent(store, "clf+cl", forgets=0.3, gamma=0.05)
    invent(store, "clf+cl", orders=[["age", "gender"]])
    invent(store, "clf-nobir+cl", forgets=0.4)
    invent(store, "finetune+cl", forgets=0.9)
    invent(store, "mtl+cl", joint=True)
    tables = report().tables
    assert list(tables["5"].method) == ["mtl+cl", "finetune+cl", "clf+cl", "clf-nobir+cl"]
    assert list(tables["a1"].method) == ["clf+cl", "clf-nobir+cl"] and len(tables["a2"]) == 6
    assert list(tables["a4"].method) == ["clf+cl", "clf+cl (gamma=0.05)"]
    assert tables["7"].loc[0, ["length", "runs", "expected_runs"]].tolist() == [2, 1, 6]
    assert tables["a6"].set_index("against").p["finetune+cl"] == pytest.approx(2 / 2**6)  # all six orders
