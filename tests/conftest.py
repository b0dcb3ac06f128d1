"""Every test gets its own run store and cache, and none reaches GitHub."""

import gc
import os
import socket
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from hatedebias.cli import main
from hatedebias.data import lexicon
from hatedebias.data.sources import fetch

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]
CORPORA = Path(os.environ["HATEDEBIAS_DATA"]).resolve() if os.environ.get("HATEDEBIAS_DATA") else None


gc.set_threshold(50_000)  # as the command does


def pytest_collection_finish():
    """The libraries hold half a million objects, which every full garbage collection would visit again."""
    gc.freeze()


@pytest.fixture(scope="session")
def closed_port():
    """A loopback port that is held, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="session")
def word_list(tmp_path_factory):
    """A file in the form of Surge AI's list. Its one slur is made up."""
    path = tmp_path_factory.mktemp("surge") / "profanity_en.csv"
    path.write_text(
        "text,canonical_form_1,category_1\nbugger,bugger,other / general insult\n"
        "snarfle,snarfle,racial / ethnic slurs\nsnarfles,snarfle,other / general insult\n"
    )
    return {path.name: path}


@pytest.fixture
def no_word_list(monkeypatch):
    """Take the made-up list away, so that the real one must be fetched."""
    monkeypatch.setattr(lexicon, "fetch", fetch)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, closed_port, word_list):
    monkeypatch.setattr(lexicon, "fetch", lambda name: word_list)
    monkeypatch.setenv("HATEDEBIAS_RUNS", str(tmp_path / "runs"))
    monkeypatch.setenv("HATEDEBIAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HATEDEBIAS_MIRROR", f"http://127.0.0.1:{closed_port}")
    monkeypatch.delenv("HATEDEBIAS_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    imported = set(sys.modules)
    yield
    # A module that one test's user wrote would be part of the version of every later test's methods.
    for name in sys.modules.keys() - imported:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(str(tmp_path.parent)):
            del sys.modules[name]


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def corpora(monkeypatch, no_word_list):
    """The folder of real corpora. CI must have it; elsewhere the test is skipped without it."""
    if CORPORA is None or not CORPORA.is_dir():
        if os.environ.get("HATEDEBIAS_REQUIRE_DATA"):
            pytest.fail("HATEDEBIAS_DATA must name the folder of real corpora")
        pytest.skip("needs the real corpora: set HATEDEBIAS_DATA to their folder")
    monkeypatch.setenv("HATEDEBIAS_DATA", str(CORPORA))
    return CORPORA


@pytest.fixture
def small():
    """Settings for a run that takes a second or two, offline."""
    return {"data": "demo", "model": "demo", "preset": "quick", "device": "cpu", "lr": 3e-3}


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Returns its exit status, standard output and standard error."""

    def call(*words, **flags):
        capsys.readouterr()
        status = main(
            [*map(str, words), *(x for name, value in flags.items() for x in (f"--{name}", str(value)))]
        )
        return (status, *capsys.readouterr())

    return call
