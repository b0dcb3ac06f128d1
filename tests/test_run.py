"""One run, as a user meets it: results, bad input, and crashes."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import SafetensorError

import hatedebias
from hatedebias import InputError, Method, Run, RunError, run, stored_runs
from hatedebias.data.catalog import open_data
from hatedebias.data.demo import demo_posts
from hatedebias.experiments import stages
from hatedebias.experiments.check import cut_down
from hatedebias.experiments.stages import trial
from hatedebias.models.pretrained import load_network, load_tokenizer, revision_of


def command(*words, **flags):
    return [
        Path(sys.executable).with_name("hatedebias"),
        *words,
        *(x for k, v in flags.items() for x in (f"--{k}", str(v))),
    ]


@pytest.fixture(scope="module")
def straight():
    """The scores of an undisturbed run, which never touched a store."""
    return trial("clf+cl", "agc").scores


@pytest.fixture
def brief(small):
    """Settings for a run of a few steps, and its scores when undisturbed."""
    settings = small | {"data": cut_down(open_data("demo"), 64)}
    return settings, trial("clf+cl", "agc", **settings).scores


@pytest.fixture
def trained(monkeypatch):
    """The length of each path that gets trained."""
    lengths, advance = [], stages.advance
    monkeypatch.setattr(
        stages, "advance", lambda e, m, path, *rest: lengths.append(len(path)) or advance(e, m, path, *rest)
    )
    return lengths


def test_the_command_and_the_function_do_one_job(cli, small, tmp_path, straight, trained):
    status, out, err = cli("run", "--json", order="agc", out="out", **small)
    assert status == 0 and all(word in err for word in ("demo (synthetic)", "Encoder", "quick", "cpu"))
    metrics = json.loads(out)
    assert {"accuracy", "f1_macro", "fpr", "fnr", "fped", "fned", "aab", "bc"} <= metrics.keys()
    assert metrics.items() <= json.loads((tmp_path / "out/metrics.json").read_text()).items()
    assert metrics["f1_macro"] > 0.8
    predictions = pd.read_csv(tmp_path / "out/predictions.csv", dtype={"score": "f4"})
    assert list(predictions) == ["id", "label", "score", "prediction"] and list(predictions.id) == list(
        range(3000)
    )
    np.testing.assert_array_equal(predictions.score, straight[-1])
    assert run("age,gender,country", **small).metrics == metrics == stored_runs()[0].metrics
    assert trained == [1, 2, 3]


@pytest.mark.parametrize(
    "flags, words",
    [
        ({"sead": 7}, ["'sead'", "Did you mean 'seed'"]),
        ({"order": "agca"}, ["repeats 'a'", "e (ethnicity)"]),
        ({"order": "agx"}, ["unknown attribute 'x'", "c (country)"]),
        ({"order": ""}, ["empty"]),
        ({"method": "clf+lc"}, ["Unknown method 'lc'", "finetune"]),
        ({"gamma": 1.5}, ["gamma", "from 0 up to 1"]),
        ({"epochs": 0}, ["epochs", "at least 1"]),
        ({"lr": "fast"}, ["lr", "'fast'"]),
        ({"preset": "fast"}, ["preset", "quick, paper"]),
        ({"split": "dev"}, ["split", "validation, test"]),
        ({"model": "./no/such/folder"}, ["'./no/such/folder' is not a folder"]),
        ({"device": "cuda:77"}, ["cuda:77", "cpu"]),
        ({"out": os.devnull}, ["out must be a folder"]),
        ({"plugins": "absent.py"}, ["absent.py"]),
    ],
)
def test_bad_input_fails_before_training(cli, small, flags, words, trained):
    status, out, err = cli("run", **small | flags)
    assert (status, out, trained) == (2, "", [])
    assert all(word in err.splitlines()[-1] for word in words), err


def test_a_non_finite_loss_names_its_term(cli, small):
    status, _, err = cli("run", order="ag", sigma=1e38, generic_weight=1e38, **small)
    assert status == 3 and "'generic' became inf" in err and "stage 2 (gender)" in err


def test_running_out_of_memory_names_the_settings(small):
    class Greedy(Method, name="test-greedy"):
        def begin(self, model, stage, rows):
            torch.empty(2**60, dtype=torch.uint8)

    with pytest.raises(RunError, match="Out of memory. Lower batch_size"):
        run("a", "test-greedy", **small)


def test_a_full_disk_costs_the_stage_in_hand(brief, monkeypatch, trained, tmp_path):
    (small, straight), save = brief, stages.save_file

    def fills_up(state, path):
        if len(trained) == 2:
            path.write_bytes(b"half")
            raise SafetensorError("I/O error: No space left on device (os error 28)")
        save(state, path)

    monkeypatch.setattr(stages, "save_file", fills_up)
    with pytest.raises(RunError, match="No space left"):
        run("agc", **small)
    assert not list(tmp_path.rglob("*partial*")) and not stored_runs()
    np.testing.assert_array_equal(run("agc", **small).scores, straight)
    assert trained == [1, 2, 2, 3]


@pytest.mark.parametrize("file", ["weights.safetensors", "stage.json"])
def test_a_truncated_file_costs_its_own_stage(brief, file, trained):
    small, straight = brief
    os.truncate(run("ag", **small).stage_folders[1].path / file, 200)
    np.testing.assert_array_equal(run("agc", **small).scores, straight)
    assert trained == [1, 2, 2, 3]


def test_after_a_kill_two_runs_at_once_resume_to_the_same_bits(small, tmp_path, straight):
    (tmp_path / "hang.py").write_text(
        "import os, time, pathlib\n"
        "from hatedebias import Method\n"
        "class Hang(Method, name='hang'):\n"
        "    def begin(self, model, stage, rows):\n"
        "        self.second = len(stage.path) == 2\n"
        "        with open('begun', 'a') as log: log.write(str(len(stage.path)))\n"
        "    def after_step(self, model, batch):\n"
        "        if self.second and not os.path.exists('hanging'):\n"
        "            pathlib.Path('hanging').touch(); time.sleep(300)\n"
    )
    words = command("run", order="agc", method="clf+cl+hang", plugins="hang.py", **small)
    with subprocess.Popen(words) as victim:
        while not (tmp_path / "hanging").exists():
            assert victim.poll() is None
            time.sleep(0.05)
        victim.kill()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(subprocess.call, [words, words])) == [0, 0]
    assert (tmp_path / "begun").read_text() == "1223"
    np.testing.assert_array_equal(stored_runs()[0].scores, straight)


@pytest.mark.parametrize("words", ["run --data", "idxcb --lexicon demo --source"])
@pytest.mark.parametrize("out", ["own", "link", "own/../own"])
def test_an_output_never_replaces_the_data(cli, small, words, out, trained):
    Path("own").mkdir()
    Path("link").symlink_to("own")
    demo_posts(400).to_csv(data := Path("own/predictions.csv"), index=False)
    before, flags = data.read_bytes(), {"model": "demo", "attributes": "age", "out": out}
    status, _, err = cli(*words.split(), data, **flags)
    assert (status, trained, data.read_bytes()) == (2, [], before) and "would replace the input" in err


def test_a_tables_options_and_the_encoders_digest_reach_the_result(small):
    for part in (load_network("demo"), load_tokenizer("demo")):
        part.save_pretrained("encoder")
    posts = demo_posts(400)
    posts = posts.assign(label=0.2 + 0.5 * posts["label"], month=["2024-02", "2024-01"] * 200)
    posts.to_csv("predictions.csv", index=False)
    own = small | {"data": "predictions.csv", "attributes": "age", "label_cut": 0.5, "stage_column": "month"}
    own |= {"model": "encoder", "revision": revision_of("encoder"), "quiet": True}
    result = run(method="er", **own)
    assert result.stages == [["2024-01"], ["2024-02"]]
    assert result.metrics["revision"] == own["revision"] and own["revision"] in repr(result)
    swept = hatedebias.sweep("er", [result.order], workers=0, **own)
    assert swept.runs[0].folder == result.folder and swept.metrics["revisions"] == {
        "encoder": own["revision"]
    }
    with pytest.raises(InputError, match="would replace the input"):
        result.save(".")
    with pytest.raises(InputError, match="not main"):
        run(**own | {"revision": "main"})


def test_light_imports():
    program = "import sys, hatedebias.cli; hatedebias.cli.main(['run', '-h'])"
    program += "; assert not {'torch', 'pandas'} & set(sys.modules)"
    subprocess.run(
        [sys.executable, "-c", program + "; hatedebias.Run; assert 'torch' not in sys.modules"], check=True
    )
    assert all(getattr(hatedebias, name) for name in hatedebias.__all__)


def test_a_store_of_format_1_opens(root):
    """These files were written by release 0.1. They must open in every later one: never regenerate them."""
    (folder,) = (root / "tests/stored/format_1/results").iterdir()
    old, then = Run(folder), json.loads((folder / "metrics.json").read_text())
    assert {name: old.metrics[name] for name in ("fped", "groups", "bc")}.items() <= then.items()
    assert (old.order, len(old.records()), len(old.losses())) == (
        "ag",
        2,
        sum(r["steps"] for r in old.records()),
    )
