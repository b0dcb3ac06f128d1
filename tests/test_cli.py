"""What every command shares: its flags, its streams and its start-up."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import hatedebias
from hatedebias.cli import main

TABLE = "text label positive attributes unknown author split-column encoding"
TRAINING = """preset device plugins model seed epochs batch-size lr weight-decay clip dropout max-length
    train-layers layer precision fast split"""
FLAGS_OF_0_1 = {
    "audit": """hatecheck show-words json quiet text label positive attributes unknown author encoding model
        prediction score threshold model-positive max-length device lexicon max-gap resamples out""",
    "check-data": f"data lexicon json {TABLE}",
    "debias": """model out attribute lexicon model-positive max-gap tolerance forget overwrite json quiet text label
        positive unknown encoding author method train-layers epochs lr batch-size seed max-length device plugins""",
    "export": "plugins data device",
    "idxcb": f"""source target method lexicon folds beta min-support hatecheck workers scheduler out show-words json
        quiet text label positive session time conversation encoding {TRAINING}""",
    "predict": "model out text encoding model-positive prefix max-length device verbatim quiet",
    "report": "store out reference fpr methods data preset model",
    "run": f"order method data out json quiet {TABLE} {TRAINING}",
    "sweep": f"""methods orders lengths seeds data workers scheduler notebooks dry-run keep-weights quiet
        {TABLE} {TRAINING}""",
}
SWITCHES = {"json", "quiet", "show-words", "forget", "overwrite", "verbatim", "dry-run", "keep-weights"}


def command(*words, program="", **options):
    program += "\nfrom hatedebias.cli import main; raise SystemExit(main())"
    return subprocess.run([sys.executable, "-c", program, *words], **{"capture_output": True} | options)


@pytest.mark.parametrize("name", FLAGS_OF_0_1)
def test_released_flags_stay_in_the_help_and_keep_their_form(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert main([name, "--help"]) == 0
    takes_value = dict(re.findall(r"^│[ *]+--([a-z0-9-]+)( [A-Z{])?", capsys.readouterr().out, re.M))
    switches = SWITCHES | ({"hatecheck"} if name == "audit" else set())
    assert set(FLAGS_OF_0_1[name].split()) - set(takes_value) == set()
    for flag in FLAGS_OF_0_1[name].split():
        assert bool(takes_value[flag]) == (flag not in switches), flag


def test_help_loads_no_heavy_library():
    blocked = (
        "import sys; sys.modules.update(dict.fromkeys(['numpy', 'pandas', 'torch', 'filelock', 'tqdm']))"
    )
    done = command("--help", program=blocked)
    assert done.returncode == 0 and all(name.encode() in done.stdout for name in FLAGS_OF_0_1)


@pytest.mark.parametrize(
    ("words", "given"),
    [
        ("audit --model m", {"model": "m"}),
        ("audit --model m --quiet a.csv", {"model": "m", "quiet": True, "data": "a.csv"}),
        ("audit a.csv --max_gap=0.1 --threshold -2", {"data": "a.csv", "max_gap": "0.1", "threshold": "-2"}),
        ("sweep --fast false --stop_loss=-1", {"fast": "false", "stop_loss": "-1"}),
        ("sweep --train_layers 007 --stop-loss -1", {"train_layers": "007", "stop_loss": "-1"}),
        ("sweep --clip none --radius None --text=a=b", {"clip": "none", "radius": "None", "text": "a=b"}),
        ("audit --positive 0,1 --unknown -1", {"positive": "0,1", "unknown": "-1"}),
        ("audit --unknown=-1,x --threshold -0.5", {"unknown": "-1,x", "threshold": "-0.5"}),
        ("audit --text [a] --label {} --author @me", {"text": "[a]", "label": "{}", "author": "@me"}),
        ("audit --quiet -- -x.csv", {"quiet": True, "data": "-x.csv"}),
        ("audit -- --a_b.csv", {"data": "--a_b.csv"}),
        ("audit ./-x.csv --label a --label b", {"data": "./-x.csv", "label": "b"}),
    ],
)
def test_only_what_was_typed_reaches_the_function(monkeypatch, cli, words, given):
    calls = []
    monkeypatch.setitem(vars(hatedebias), words.split()[0], lambda **options: calls.append(options))
    assert cli(*words.split())[0] == 0 and calls == [given]


@pytest.mark.parametrize(
    "words",
    [
        "",
        "audti",
        "audit a.csv --sead 7",
        "audit --mod m",
        "predict a.csv",
        "audit a b",
        "run x",
        "run --alpha",
    ]
    + ["run --alpha --quiet", "audit a.csv --model", "--quiet"],
)
def test_a_misuse_is_one_line_and_exits_with_2(cli, words):
    status, out, err = cli(*words.split())
    assert (status, out) == (2, "") and re.fullmatch(r"hatedebias: error: .+\n", err)


def test_with_json_nothing_else_reaches_standard_output(monkeypatch, capfd):
    def noisy(**options):
        print("from a plug-in")
        os.write(1, b"from a library\n")
        return SimpleNamespace(metrics={"rows": 3}, passed=False)

    monkeypatch.setitem(vars(hatedebias), "run", noisy)
    assert main(["run", "--json"]) == 1
    out, err = capfd.readouterr()
    assert json.loads(out) == {"rows": 3} and "from a plug-in" in err and "from a library" in err


@pytest.fixture
def audit_words(tmp_path):
    rows = [
        f"{city},{i % 2},{int(i % 2 or i < flagged)}"
        for city, flagged in (("Łódź", 40), ("Oslo", 2))
        for i in range(60)
    ]
    (tmp_path / "posts.csv").write_text("\n".join(["city,label,prediction", *rows]), encoding="utf-8")
    return ["audit", "posts.csv", "--attributes", "city", "--resamples", "99"]


def test_a_name_outside_the_outputs_encoding_is_printed(audit_words):
    done = command(*audit_words, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and r"\u0141ód\u017a" in done.stdout.decode("cp1252")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_standard_output_is_one_line(audit_words):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = command(*audit_words, "--quiet", capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 3
    assert done.stderr.decode().endswith("error: Could not write standard output: No space left on device.\n")


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (hatedebias.InputError("Wrong."), 2, "Wrong."),
        (hatedebias.RunError("Broke."), 3, "Broke."),
        (MemoryError(), 3, "Out of memory"),
        (ImportError("no torch"), 3, "Traceback"),
        (BaseException("a panic in Rust"), 3, "Traceback"),
        (SystemExit(0), 3, "sys.exit(0)"),
        (SystemExit(1), 3, "sys.exit(1)"),
        (BrokenPipeError(), 141, ""),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_no_crash_exits_as_a_verdict(monkeypatch, cli, error, status, said):
    def crash(**options):
        print("progress")
        raise error

    monkeypatch.setitem(vars(hatedebias), "audit", crash)
    got, out, err = cli("audit", "a.csv")
    assert (got, out) == (status, "") and said in err


def test_sigterm_is_an_interruption(monkeypatch, cli):
    monkeypatch.setitem(vars(hatedebias), "audit", lambda **options: signal.raise_signal(signal.SIGTERM))
    assert cli("audit", "a.csv")[0] == 143 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_standard_error_does_not_change_the_status():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert command("run", "stray", capture_output=False, stderr=full).returncode == 2


@pytest.mark.parametrize(
    "name", ["9.41\u202fAM", "-x", "--a_b", 'it\'s "$x"  `y`!', "a\nb\t%s\\'", "\x1b[1m\u200c\u2028"]
)
def test_the_suggested_command_runs_as_printed(cli, audit_words, name):
    Path("posts.csv").rename(file := f"{name}.csv")
    Path("repaired").mkdir()
    status, out, _ = cli("audit", *audit_words[2:], "--", file)
    (line,) = (line for line in out.splitlines() if line.startswith("    hatedebias "))
    shell = subprocess.run(
        ["sh", "-c", f"hatedebias() {{ printf '%s\\0' \"$@\"; }}\n{line}"], capture_output=True
    )
    _, typed, *flags = os.fsdecode(shell.stdout).split("\0")
    assert status == 0 and Path(typed).samefile(file) and not typed.startswith("-")
    assert not Path(flags[flags.index("--out") + 1]).exists()


def test_a_released_repair_is_no_output_folder(cli, root, audit_words):
    out = shutil.copytree(root / "tests/stored/release_0_1/debiased", Path("fixed"))
    model = root / "tests/stored/release_0_1/stock"
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    for words in (audit_words, ["debias", "posts.csv", "--model", model, "--overwrite"]):
        status, _, err = cli(*words, out=out)
        assert status == 2 and "no record" in err and "move or delete" in err
    assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize("program", ["import no_such_library", "raise SystemExit(1)"])
def test_a_users_file_that_fails_as_it_loads_is_a_crash(cli, program):
    Path("posts.csv").write_text("text,label\nhello,0\nyou turnip,1\n")
    Path("guard.py").write_text(program)
    status, _, err = cli("audit", "posts.csv", model="guard.py:score", slices="none")
    assert status == 3 and "guard.py, line 1" in err
