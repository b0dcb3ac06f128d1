"""`papermill run.ipynb -p order ...` as typed, with no output path."""

import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from hatedebias import stored_runs

BIN = Path(sys.executable).parent


@pytest.fixture
def papermill(root, tmp_path, small):
    """The command's words. The notebook is a copy that has been through nbdev-clean, and must not change."""
    for name in ("run.ipynb", "pyproject.toml"):
        shutil.copy(root / name, tmp_path)
    subprocess.run([BIN / "nbdev-clean", "--fname", "run.ipynb"], check=True)
    before = (tmp_path / "run.ipynb").read_bytes()
    yield lambda **more: [
        BIN / "papermill",
        "run.ipynb",
        *(x for k, v in (small | more).items() for x in ("-p", k, str(v))),
    ]
    assert (tmp_path / "run.ipynb").read_bytes() == before


def test_on_a_terminal(papermill, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # or the kernel leaves its descriptors alone, unlike a user's
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(
        papermill(order="ag", seed=7, task_weight=2), stdin=theirs, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    text = shown.decode()
    assert process.returncode == 0, text
    marks = [
        text.index(mark)
        for mark in ("Data     demo", "Device", "Macro-F1", "Saved in runs/results", "Report")
    ]
    assert marks == sorted(marks)
    settings = stored_runs()[0].config["settings"]
    assert (settings["seed"], settings["task_weight"]) == (7, 2)
    baseline = stored_runs()[1]
    assert (baseline.config["method"], baseline.order, baseline.config["settings"]["seed"]) == (
        "finetune",
        "ag",
        7,
    )
    (report,) = (tmp_path / "runs/notebooks").iterdir()
    outputs = [
        out.get("data", {})
        for cell in json.loads(report.read_text())["cells"]
        for out in cell.get("outputs", [])
    ]
    assert sum("image/png" in data for data in outputs) == 2
    assert all(
        words in str(outputs)
        for words in ("Harmless rows", "Paper, Table 5", "80.31", "not comparable", "AAB at FPR")
    )


def test_piped_and_misspelt(papermill, tmp_path):
    done = subprocess.run(papermill(sead=7), input="", capture_output=True, text=True)
    assert done.returncode == 1 and "Did you mean 'seed'?" in done.stderr.splitlines()[-1]
    (saved,) = (tmp_path / "runs/notebooks").iterdir()
    assert '"nbformat"' in done.stdout and saved.read_text() == done.stdout and not stored_runs()
