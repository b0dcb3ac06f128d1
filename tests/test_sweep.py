"""Sweeps, with real worker processes."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import dask
import numpy as np
import psutil
import pytest
import torch
from distributed import LocalCluster, get_worker

from hatedebias import InputError, Method, RunError, run, run_idxcb, stored_runs, sweep
from hatedebias.data.catalog import open_data
from hatedebias.data.sessions import demo_sessions
from hatedebias.experiments import scheduler
from hatedebias.experiments.scheduler import cores
from hatedebias.experiments.stages import trial


@pytest.fixture
def tiny(small):
    demo = open_data("demo")
    train = demo.train.groupby("attribute").head(48).reset_index(drop=True)
    return small | {"data": replace(demo, train=train, held_out={"test": demo.held_out["test"][:200]})}


@pytest.fixture
def as_a_worker():
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, cores() // 2))
    yield
    torch.set_num_threads(threads)


def weights(folder):
    return list(folder.glob("runs/stages/*/weights.*"))


def test_workers_survive_a_kill_and_a_failure_and_match_straight_runs(
    tiny, tmp_path, as_a_worker, monkeypatch
):
    # A class defined in a function has a new version at every call, and the second sweep must carry the first on.
    monkeypatch.setattr("hatedebias.experiments.config.code_version", lambda parts: ("fixed", "fixed"))
    log, killed, mended = (str(tmp_path / name) for name in ("log", "killed", "mended"))

    class Eventful(Method, name="test-eventful"):  # defined here, so the workers cannot import it
        def begin(self, model, stage, rows):
            self.where = "".join(step[0][0] for step in stage.path)
            with open(log, "a") as file:  # noqa: PTH123
                file.write(f"{self.where}\n")
            if self.where == "ca" and not os.access(mended, os.F_OK):
                raise KeyError("planted")

        def after_step(self, model, batch):
            if self.where == "ag" and not os.access(killed, os.F_OK):
                # Dask repeats the stages whose results die with a worker, so the sweep must let go of them.
                held, deadline = get_worker().data, time.monotonic() + 60
                while held and time.monotonic() < deadline:
                    time.sleep(0.05)
                Path(killed).write_text(" ".join(held))
                os.kill(os.getpid(), signal.SIGKILL)

    method, orders = "clf+cl+test-eventful", "agc,age,ace,cag"
    with pytest.raises(
        RunError, match=r"(?s)1 stage\(s\) failed; 3 of 4 runs.*country > age: KeyError: 'planted'"
    ):
        sweep(method, orders, workers=2, **tiny)
    assert (tmp_path / "killed").read_text() == ""
    assert sorted((tmp_path / "log").read_text().split()) == [
        "a",
        "ac",
        "ace",
        "ag",
        "ag",
        "agc",
        "age",
        "c",
        "ca",
    ]
    assert len(weights(tmp_path)) == 1  # the failed stage's parent
    (tmp_path / "mended").touch()
    result = sweep(method, orders, workers=0, **tiny)
    assert (tmp_path / "log").read_text().split()[9:] == ["ca", "cag"] and not weights(tmp_path)
    for shared in result.runs:
        np.testing.assert_array_equal(shared.scores, trial("clf+cl", shared.order, **tiny).scores)


def test_an_existing_scheduler(tiny, tmp_path):
    private = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "protocol": "tcp://",
        "processes": False,
    }
    with LocalCluster(n_workers=1, threads_per_worker=2, **private) as cluster:
        result = sweep("finetune", "ag,ga", scheduler=cluster.scheduler_address, **tiny | {"preset": "auto"})
        theirs = {"preset": "paper", "precision": "bfloat16"}
        with patch(
            "hatedebias.experiments.scheduler.automatic_choices", lambda device: scheduler.Automatic(**theirs)
        ):
            toy = {"model": "demo", "folds": 1, "workers": 2, "scheduler": cluster.scheduler_address}
            config = run_idxcb(demo_sessions(60), method="idxcb-eb", lexicon="demo", epochs=1, **toy).config
        assert {
            "preset": config["preset"],
            "precision": config["settings"]["idxcb-eb"]["precision"],
        } == theirs
        assert config["form"] == {"idxcb-eb": "gentle"}  # as on a CPU
        assert cluster.scheduler.n_tasks >= 4 and len(cluster.workers) == 1
    assert [(r.order, r.config["preset"]) for r in result.runs] == [("ag", "quick"), ("ga", "quick")]


def test_a_sweep_says_what_it_waits_for_and_that_its_scheduler_is_lost(tiny, monkeypatch):
    """The only worker leaves while a stage waits; the scheduler then goes too."""
    private = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "protocol": "tcp://",
        "processes": False,
    }
    said, record = [], scheduler.record_run
    impatient = dask.config.set(
        {"distributed.comm.timeouts.connect": "2s"}
    )  # closing asks the lost scheduler
    with impatient, LocalCluster(n_workers=1, threads_per_worker=1, **private) as cluster:

        def after_the_first_run(*job):
            cluster.sync(cluster.workers[0].close)
            return record(*job)

        def on_hearing(message):
            said.append(message)
            cluster.sync(cluster.scheduler.close)

        with (
            monkeypatch.context() as patched,
            pytest.raises(RunError, match="Lost the Dask.*repeat") as caught,
        ):
            patched.setattr(scheduler, "record_run", after_the_first_run)
            patched.setattr("hatedebias.experiments.scheduler.say", on_hearing)
            sweep("finetune", "a,g", scheduler=cluster.scheduler_address, **tiny)
    assert len(said) == 1 and "Waiting for a worker" in said[0] and "\n" not in str(caught.value)
    (first,) = stored_runs()
    records = first.records()
    assert sweep("finetune", "a,g", workers=0, **tiny).runs[0].records() == records


def test_ctrl_c_leaves_no_worker_even_from_an_unguarded_script(small, tmp_path):
    (tmp_path / "script.py").write_text(
        "import pathlib, signal, time, hatedebias\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job inherits "ignore"
        "class Slow(hatedebias.Method, name='slow'):\n"
        "    def begin(self, model, stage, rows): pathlib.Path('begun').touch(); time.sleep(300)\n"
        f"hatedebias.sweep('slow', 'ag,ga', workers=1, **{small})\n"
    )
    with subprocess.Popen([sys.executable, "script.py"], start_new_session=True) as process:
        while not (tmp_path / "begun").exists():
            assert process.poll() is None
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
        listening = [
            c
            for p in (psutil.Process(process.pid), *family)
            for c in p.net_connections()
            if c.status == "LISTEN"
        ]
        os.killpg(process.pid, signal.SIGINT)
        try:
            process.wait(timeout=120)
        finally:
            process.kill()
    assert family and {c.laddr.ip for c in listening} == {"127.0.0.1"}
    assert all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs(family, timeout=10)[1])


def test_all_orders_and_lengths_take_64_stages(tiny, tmp_path):
    result = sweep("finetune", "all", lengths="2,3,4", workers=0, **tiny)
    assert (len(result.runs), len(list(tmp_path.glob("runs/stages/*"))), weights(tmp_path)) == (60, 64, [])
    assert result.table["runs"].tolist() == [12, 24, 24]


def test_a_sweep_keeps_a_runs_weights_and_remakes_dropped_ones(tiny, tmp_path):
    run("ag", **tiny)
    sweep(orders="agc,ca", workers=0, **tiny)
    assert len(weights(tmp_path)) == 2
    np.testing.assert_array_equal(
        sweep(orders="cag", **tiny).runs[0].scores, trial("clf+cl", "cag", **tiny).scores
    )
    assert len(weights(tmp_path)) == 2


def test_keep_weights_overrules_an_interrupted_sweeps_marks(tiny, tmp_path):
    with (
        patch("hatedebias.experiments.scheduler.drop_unneeded", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        sweep("finetune", "agc", workers=0, **tiny)
    sweep("finetune", "agc", workers=0, keep_weights=True, **tiny)
    assert len(weights(tmp_path)) == 3


def test_precisions_are_not_averaged(tiny):
    table = sweep("finetune", "a", workers=0, precision="float32,bfloat16", **tiny).table
    assert [text.rpartition("=")[2] for text in table["settings"]] == ["float32", "bfloat16"]


def test_a_dry_run_trains_nothing(cli, small, tmp_path):
    status, out, _ = cli(
        "sweep", "--dry-run", methods="clf+cl,finetune", seeds="0,1", sigma="0.05,0.1", **small
    )
    assert status == 0 and "To train: 384 stages" in out and "minutes" in out and "MB" in out
    assert not (tmp_path / "runs").exists()


def test_notebooks_are_written_without_training(tiny, tmp_path):
    sweep(orders="ag", notebooks="pages", **tiny)
    (page,) = (tmp_path / "pages").glob("*.ipynb")
    assert f"{100 * stored_runs()[0].metrics['f1_macro']:.2f}" in str(json.loads(page.read_text())["cells"])
    assert len(stored_runs()) == 1 and not weights(tmp_path)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"gamma": "0.1,7"}, "gamma must"),
        ({"orders": "ag,aa"}, "repeats"),
        ({"workers": -1}, "workers must"),
        ({"method": "er"}, "Did you mean 'methods'"),
        ({"order": "ag"}, "Did you mean 'orders'"),
        ({"methods": ""}, "methods is empty"),
        ({"workers": 2, "scheduler": "x"}, "not both"),
    ],
)
def test_every_point_is_checked_first(tiny, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        sweep(**tiny | arguments)
    assert not (tmp_path / "runs").exists()
