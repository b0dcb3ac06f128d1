"""The one writer, under links, rivals, kills and full disks."""

import itertools
import os
import signal
from pathlib import Path

import pytest

from hatedebias import InputError, RunError
from hatedebias.support.writer import publish, publish_file

OWNS = ["a.json", "model", "extra.csv"]


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def write(out, text, inputs=(), **options):
    with publish(out, OWNS, inputs, **options) as draft:
        for name in ("a.json", f"model/{text}.bin", "figures/gap.svg", *["extra.csv"] * (text == "old")):
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)


def test_owned_names_are_replaced_whole_and_a_users_files_stay(tmp_path):
    write(tmp_path, "old")
    (tmp_path / "figures/mine.png").write_text("mine")
    write(tmp_path, "new")
    new = dict.fromkeys(["a.json", "model/new.bin", "figures/gap.svg"], "new")
    assert contents(tmp_path) == new | {"figures/mine.png": "mine"}
    assert sorted(p.name for p in tmp_path.iterdir()) == ["a.json", "figures", "model"]


@pytest.mark.parametrize("name", ["a.json", "model/old.bin", "model", "figures/gap.svg", "."])
@pytest.mark.parametrize("way", ["itself", "symlink", "dots", "linked out"])
def test_an_input_is_refused_by_any_path(tmp_path, name, way):
    write(out := tmp_path / "out", "old")
    before, source = contents(out), out / name
    if way == "symlink":
        (source := tmp_path / "link").symlink_to(out / name)
    elif way == "dots":
        source = out / "figures" / ".." / name
    elif way == "linked out":
        (out := tmp_path / "link").symlink_to(tmp_path / "out")
    with pytest.raises(InputError, match="replace the input"):
        write(out, "new", [None, "a/hub-name", "x" * 5000, [str(source)]])
    assert contents(out) == before


def test_a_hard_link_is_the_input_and_a_neighbour_is_not(tmp_path):
    (source := tmp_path / "posts.csv").write_text("posts")
    os.link(source, tmp_path / "same.csv")
    with pytest.raises(InputError, match="replace the input"), publish_file(tmp_path / "same.csv", [source]):
        pass
    write(tmp_path, "new", [source])
    assert source.read_text() == "posts"


def test_a_second_call_is_refused_and_disturbs_nothing(tmp_path):
    with publish(tmp_path / "out") as draft, publish_file(tmp_path / "one.csv") as file:
        (draft / "a.json").write_text("first")
        file.write_text("first")
        with pytest.raises(InputError, match="Another call"):
            write(tmp_path / "out", "second")
        with pytest.raises(InputError, match="Another call"), publish_file(tmp_path / "one.csv"):
            pass
    assert contents(tmp_path) == {"out/a.json": "first", "one.csv": "first"}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("killed", [False, True])
def test_a_failure_at_any_rename_leaves_the_old_result(tmp_path, killed):
    write(tmp_path, "old")
    old, replace = contents(tmp_path), Path.replace
    for step in itertools.count():
        if not (child := os.fork()):
            calls = itertools.count()

            def failing(source, target, calls=calls, step=step):
                if next(calls) == step:
                    if killed:
                        os.kill(os.getpid(), signal.SIGKILL)
                    raise OSError(28, "No space left on device")
                return replace(source, target)

            Path.replace, status = failing, 1
            try:
                write(tmp_path, "new")
                status = 0
            finally:
                os._exit(status)
        if os.waitpid(child, 0)[1] == 0:
            break
        if killed:
            assert len({text for name, text in contents(tmp_path).items() if name[0] != "."}) <= 1
            with pytest.raises(InputError, match="already holds a.json, model, extra.csv"):
                write(tmp_path, "other", overwrite=False)
        assert contents(tmp_path) == old
    assert step > 5 and set(contents(tmp_path).values()) == {"new"}


def test_what_a_killed_call_left_does_not_count_as_contents(tmp_path):
    for name in (".hatedebias.partial/new/posts", ".0123abcd.partial/new/posts", ".0123abcd.partial.a.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("private")
    (tmp_path / ".hatedebias.lock").touch()
    write(tmp_path, "new", empty=True)
    assert set(contents(tmp_path).values()) == {"new"}
    with pytest.raises(InputError, match="not empty"):
        write(tmp_path, "new", empty=True)


def test_a_full_disk_is_one_line_however_it_is_wrapped(tmp_path):
    with pytest.raises(RunError) as caught, publish(out := tmp_path / "a" / "b"):
        try:
            raise Exception("Error while serializing: I/O error: No space left on device (os error 28)")
        except Exception as error:
            raise InputError("Could not load the model.") from error
    assert str(caught.value) == f"Could not write {out}: No space left on device."
    assert not list(tmp_path.iterdir())


def test_a_file_never_replaces_a_folder_nor_a_folder_a_file(tmp_path):
    (tmp_path / "a.json").mkdir()
    (tmp_path / "a.json" / "mine").write_text("mine")
    with pytest.raises(InputError, match="is a folder"):
        write(tmp_path, "new")
    with pytest.raises(InputError, match="must be a folder"):
        write(tmp_path / "a.json" / "mine", "new")
    assert contents(tmp_path) == {"a.json/mine": "mine"}


def test_a_leftover_journal_cannot_reach_outside_its_folder(tmp_path):
    (mine := tmp_path / "mine.txt").write_text("mine")
    (work := tmp_path / "out" / ".hatedebias.partial").mkdir(parents=True)
    (work / "journal.json").write_text('{"names": [], "drafted": ["../mine.txt"]}')
    with pytest.raises(InputError, match="outside its folder"):
        write(tmp_path / "out", "new")
    assert mine.read_text() == "mine"
