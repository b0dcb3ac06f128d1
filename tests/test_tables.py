"""The commands that fill papers/*/measured/."""

import pandas as pd
import pytest

from benchmarks import hatedebias_tables, idxcb_tables
from benchmarks.hatedebias_tables import KEYS, Row, read, tables
from hatedebias.experiments.registry import load_methods, parse_method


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
