"""The wheel, built from the source distribution, works outside the checkout."""

import json
import shutil
import subprocess
import sys
import zipfile


def test_the_wheel_runs_without_the_notebook_tools(root, tmp_path):
    unwanted = shutil.ignore_patterns(
        ".*", "_*docs", "_proc", "nbs", "runs", "build", "*.egg-info", "__pycache__"
    )
    shutil.copytree(root, tmp_path / "source", ignore=unwanted)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "source"], check=True, capture_output=True
    )
    (wheel,) = (tmp_path / "source/dist").glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    assert list((tmp_path / "installed").glob("*.data/data/share/hatedebias/run.ipynb"))
    program = """
import sys
sys.path.insert(0, "installed")
sys.modules.update(dict.fromkeys(["nbdev", "fastcore", "jupyterlab", "IPython", "papermill"]))
import hatedebias.cli, hatedebias.reports.published as papers
assert "installed" in hatedebias.__file__ and len(papers.published("5")) == 26
sys.exit(hatedebias.cli.main("run --data demo --model demo --preset quick --order a --json".split()))
"""
    done = subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.PIPE)
    assert json.loads(done.stdout)["rows"] == 3000
