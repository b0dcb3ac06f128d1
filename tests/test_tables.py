"""The commands that fill papers/*/measured/."""

import json

import numpy as np
import pandas as pd
import pytest

from benchmarks import hatedebias_tables, idxcb_tables, mend, search
from benchmarks.hatedebias_tables import KEYS, Row, read, tables
from hatedebias.data.demo import demo_posts
from hatedebias.experiments.config import load_methods, parse_method
from hatedebias.experiments.options import PRESETS, SESSION_PRESETS, SMALL_SHIFTS


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_every_planned_row_names_a_method(preset):
    load_methods()
    plan = tables(preset)
    assert len(plan["5"]) == 26 and len(plan["a4"]) == {"quick": 7, "paper": 21}[preset]
    assert all(parse_method(row.method)[1] for rows in plan.values() for row in rows)


def test_the_published_runs_are_all_in_the_plan_once(root):
    have = read(root / "papers/hatedebias/measured/runs.csv")
    planned = {
        (row.preset, row.method, row.changed, str(row.seed))
        for preset in ("quick", "paper")
        for rows in tables(preset).values()
        for row in rows
    }
    assert set(have[KEYS[:-1]].itertuples(index=False, name=None)) <= planned
    assert not have.duplicated(KEYS).any()


@pytest.mark.parametrize("paper, presets", [("hatedebias", PRESETS), ("idxcb", SESSION_PRESETS)])
def test_the_winners_of_the_search_are_the_quick_defaults(paper, presets):
    winners = search.read(paper).query("chosen and changes != '{}'")
    winners = winners[~winners.method.isin(search.NOT_ADOPTED)]
    won = dict(zip(winners.method, map(json.loads, winners.changes)))
    own = {name: changes for name, changes in won.items() if changes != SMALL_SHIFTS.get(name.split("+")[-1])}
    assert presets["quick"].by_method == own | SMALL_SHIFTS
    assert not presets["paper"].by_method
    planned = next(methods for name, methods, _ in search.SEARCHES.values() if name == paper)
    assert sorted(search.read(paper).query("chosen").method) == sorted(parse_method(m)[0] for m in planned)


def test_the_published_runs_have_todays_defaults(root):
    runs = pd.read_csv(root / "papers/hatedebias/measured/runs.csv").query("changed == 'nothing'")
    tuned = PRESETS["quick"].by_method
    for method in set(runs.method):
        for name, value in tuned.get(method, tuned.get(method.split("+")[-1], {})).items():
            assert set(runs[runs.method == method][f"setting_{name}"]) <= {value}, (method, name)


def test_a_method_that_only_moves_the_threshold_equals_its_control():
    rows = demo_posts(400)
    plain = (0.3 * rows.label + 0.7 * np.random.default_rng(0).random(400)).to_numpy()[None, None]
    found = pd.DataFrame(mend.compare(rows, {"finetune": plain, "mend": plain - 0.1})).set_index(
        ["model", "figure"]
    )
    assert found.change["control"].abs().max() < 0.01 and found.high["finetune", "fpr"] < -0.05


def test_a_second_call_adds_only_what_is_missing(small, tmp_path, monkeypatch, capsys):
    own = {name: value for name, value in small.items() if name != "preset"}
    plan = {"5": [Row("finetune", ["agce"], own), Row("mtl", settings=own)]}
    monkeypatch.setattr(hatedebias_tables, "tables", lambda preset="quick": plan)
    flags, file = ["--out", str(tmp_path), "--workers", "0"], tmp_path / "runs.csv"
    hatedebias_tables.main([*flags, "--dry-run"])
    assert "5 stage(s) missing" in capsys.readouterr().out and not file.exists()
    hatedebias_tables.main([*flags, "--methods", "finetune"])
    first = file.read_text()
    assert list(read(file).order) == ["ag", "agc", "agce"]
    hatedebias_tables.main(flags)
    assert "1 stage(s) added" in capsys.readouterr().out and file.read_text().startswith(first)
    hatedebias_tables.main(flags)
    assert "0 stage(s) added" in capsys.readouterr().out


def test_a_study_is_written_with_its_settings(tmp_path, monkeypatch):
    toy = {"source": "demo", "model": "demo", "folds": 1, "epochs": 1, "method": "vanilla,idxcb"}
    monkeypatch.setattr(idxcb_tables, "STUDIES", {"swad": toy})
    idxcb_tables.main(["--out", str(tmp_path), "--workers", "0"])
    runs = pd.read_csv(tmp_path / "swad/runs.csv")
    assert list(runs.method) == ["vanilla", "idxcb"] and set(runs.setting_epochs) == {1}
    assert pd.read_csv(tmp_path / "swad/top_words.csv").word.str.contains("*", regex=False).all()

    runs.assign(f1_macro=-1).to_csv(tmp_path / "swad/runs.csv", index=False)
    idxcb_tables.main(["swad", "--methods", "idxcb", "--out", str(tmp_path), "--workers", "0"])
    again = pd.read_csv(tmp_path / "swad/runs.csv")
    assert list(again.f1_macro) == [-1, runs.f1_macro[1]] and again.form[1] == "gentle"
    assert list(again.fped_matched) == pytest.approx(list(runs.fped_matched), abs=1e-3)
