"""The wheel, built from the source distribution, works outside the checkout."""

import ast
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from configparser import ConfigParser
from importlib.metadata import packages_distributions

USER = """
import hatedebias
from hatedebias import Rows

reveal_type(hatedebias.audit("posts.csv", model="m").passed)
hatedebias.audit("posts.csv", max_gap="wide")
hatedebias.audti
"""


def install(root, tmp_path):
    """An environment that holds the wheel and nothing else."""
    unwanted = shutil.ignore_patterns(
        ".*", "_*docs", "_proc", "nbs", "runs", "build", "*.egg-info", "__pycache__"
    )
    shutil.copytree(root, tmp_path / "source", ignore=unwanted)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "source"], check=True, capture_output=True
    )
    venv.create(home := tmp_path / "installed", symlinks=True)
    packages, scripts = (sysconfig.get_path(name, "venv", {"base": home}) for name in ("purelib", "scripts"))
    (wheel,) = (tmp_path / "source/dist").glob("*.whl")
    zipfile.ZipFile(wheel).extractall(packages)
    return packages, f"{scripts}/python"


def test_the_wheel_is_typed_and_runs_without_the_notebook_tools(root, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    packages, python = install(root, tmp_path)
    assert list(tmp_path.glob("installed/**/*.data/data/share/hatedebias/run.ipynb"))
    program = f"""
import sys
sys.path.insert(0, {packages!r})
sys.modules.update(dict.fromkeys(["nbdev", "fastcore", "jupyterlab", "IPython", "papermill", "onnx", "onnxruntime"]))
sys.modules["peft"] = sys.modules["tensorboard"] = None
import hatedebias.cli, hatedebias.reports.printing as papers
assert "installed" in hatedebias.__file__ and len(papers.published("5")) == 26
sys.exit(hatedebias.cli.main("run --data demo --model demo --preset quick --order a --json".split()))
"""
    done = subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.PIPE)
    assert json.loads(done.stdout)["rows"] == 3000

    (tmp_path / "user.py").write_text(USER)
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "user.py"]
    said = subprocess.run(mypy, capture_output=True, text=True).stdout
    assert re.search(r'user.py:5: note: Revealed type is "(builtins\.)?bool"', said), said
    assert re.findall(r"user.py:(\d): error: .*\[(.+)\]", said) == [("6", "arg-type"), ("7", "attr-defined")]


def test_every_import_is_a_requirement_with_a_tested_version(root):
    def canonical(names):
        return {re.match(r"[\w-]+", name)[0].lower().replace("_", "-") for name in names}

    (parser := ConfigParser()).read(root / "settings.ini")
    kinds = [
        kind for kind in parser["DEFAULT"] if kind.endswith("requirements") and kind != "dev_requirements"
    ]
    declared = canonical(line for kind in kinds for line in parser["DEFAULT"][kind].split())
    assert declared <= canonical((root / "constraints.txt").read_text().splitlines()[1:])
    imported = set()
    for file in (root / "hatedebias").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    brought = {
        "distributed",
        "cloudpickle",
        "pydantic_core",
        "click",
        "IPython",
    }  # by dask[distributed], pydantic, papermill and ipykernel
    outside, homes = imported - sys.stdlib_module_names - brought - {"hatedebias"}, packages_distributions()
    assert not [name for name in outside if not canonical(homes[name]) & declared]
