"""The one writer, under links, rivals, kills and full disks."""

import itertools
import json
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest

from hatedebias import InputError, RunError
from hatedebias.support.files import atomic
from hatedebias.support.writer import RECORD, publish, publish_file, publish_new

OWNS = ["a.json", "model", "extra.csv"]


def contents(folder):
    files = [p for p in folder.rglob("*") if p.is_file() and p.name != RECORD]
    return {str(p.relative_to(folder)): p.read_text() for p in files}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write(out, text, inputs=(), command="one", **options):
    with publish(out, command, OWNS, inputs, **options) as draft:
        for name in (
            "a.json",
            f"model/{text}.bin",
            "figures/gap.svg",
            *["extra.csv", "x/y"] * (text == "old"),
        ):
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)
            (draft / name).chmod(0o600)  # as safetensors does


def refused_at_once(out, reason, command="one"):
    before = contents(out)
    with pytest.raises(InputError, match=reason), publish(out, command, OWNS):
        pytest.fail("The work started.")
    assert contents(out) == before


@pytest.fixture
def umask():
    usual = os.umask(0o027)
    yield
    os.umask(usual)


def test_stale_files_go_and_a_users_files_stay(tmp_path):
    write(tmp_path, "old")
    mine = {"figures/mine.png": "mine", "model/.DS_Store": "mine"}
    for name in mine:
        (tmp_path / name).write_text("mine")
    write(tmp_path, "new")
    assert contents(tmp_path) == dict.fromkeys(["a.json", "model/new.bin", "figures/gap.svg"], "new") | mine
    assert sorted(p.name for p in tmp_path.iterdir()) == [RECORD, "a.json", "figures", "model"]


@pytest.mark.parametrize("name", ["a.json", "model/old.bin", "x/y", "model/train.py", "model/src/train.py"])
def test_a_file_that_was_edited_or_added_is_the_users(tmp_path, name):
    write(tmp_path, "old")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    refused_at_once(tmp_path, f"holds {name}, (which has changed|and there is no record)")


@pytest.mark.parametrize("record", [None, "", "[]", '{"commands": {"one": 1}}'])
def test_without_a_record_nothing_is_replaced(tmp_path, record):
    write(tmp_path, "old")
    (tmp_path / RECORD).unlink() if record is None else (tmp_path / RECORD).write_text(record)
    refused_at_once(tmp_path, "no record that one wrote it")


def test_commands_share_a_folder_but_no_file(tmp_path):
    write(out := tmp_path / "out", "old")
    refused_at_once(out, "a.json, which one wrote", "two")
    with publish(out, "two") as draft:
        (draft / "b.json").write_text("two")
    write(copy := shutil.copytree(out, tmp_path / "copy"), "new")
    assert contents(copy)["b.json"] == "two" and contents(copy)["a.json"] == "new"


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(InputError, match="no record"), publish(tmp_path, "one", OWNS) as draft:
        (draft / "a.json").write_text("new")
        (tmp_path / "a.json").write_text("mine")
    assert contents(tmp_path) == {"a.json": "mine"}


def test_modes_are_the_old_files_or_the_umasks_and_drafts_are_private(tmp_path, umask):
    write(tmp_path, "old", private=["extra.csv"])
    assert [mode(tmp_path / name) for name in ("model", "model/old.bin", "extra.csv")] == [
        0o750,
        0o640,
        0o600,
    ]
    (tmp_path / "a.json").chmod(0o604)
    (tmp_path / "model").chmod(0o700)
    write(tmp_path, "new")
    assert [mode(tmp_path / name) for name in ("a.json", "model")] == [0o604, 0o700]
    with publish_new(tmp_path / "export") as draft:
        (draft / "weights").touch(0o600)
        assert mode(draft.parent) == 0o700
    assert [(p.name, mode(p)) for p in (tmp_path / "export").iterdir()] == [("weights", 0o640)]


@pytest.mark.parametrize("writer", [atomic, publish_file])
def test_one_file_is_written_through_its_link_and_keeps_its_mode(tmp_path, umask, writer):
    (link := tmp_path / "link.csv").symlink_to(target := tmp_path / "far" / "target")
    for text, expected in (("first", 0o640), ("second", 0o400)):
        with writer(link) as draft:
            draft.write_text(text)
            assert draft.suffix == ".csv" and 0 in {mode(p) & 0o077 for p in (draft, draft.parents[1])}
        assert link.is_symlink() and contents(target.parent) == {"target": text} and mode(target) == expected
        target.chmod(0o400)


def test_links_in_a_folder_are_followed(tmp_path):
    (out := tmp_path / "link").symlink_to(tmp_path / "real")
    write(out, "old")
    (far := tmp_path / "far").mkdir()
    for name in ("a.json", "model"):
        (out / name).symlink_to((out / name).rename(far / name))
    write(out, "new")
    assert all(path.is_symlink() for path in (out, out / "a.json", out / "model"))
    assert contents(far) == {"a.json": "new", "model/new.bin": "new"} and not list(far.rglob(".*"))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("writer", [publish_file, publish_new, lambda out: publish(out, "one")])
def test_a_signal_ends_a_program_and_leaves_nothing(tmp_path, writer, number):
    if not (child := os.fork()):
        try:
            signal.signal(number, signal.SIG_DFL)
            with writer(tmp_path / "new" / "out") as draft:
                (draft / "posts" if draft.is_dir() else draft).write_text("private")
                signal.raise_signal(number)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -number and not list(tmp_path.iterdir())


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
    with publish(tmp_path / "out", "one") as draft, publish_file(tmp_path / "one.csv") as file:
        (draft / "a.json").write_text("first")
        file.write_text("first")
        with pytest.raises(InputError, match="Another call"):
            write(tmp_path / "out", "second")
        with pytest.raises(InputError, match="Another call"), publish_file(tmp_path / "one.csv"):
            pass
    assert contents(tmp_path) == {"out/a.json": "first", "one.csv": "first"}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("killed", [False, True])
def test_at_any_rename_an_error_leaves_the_old_result_and_a_kill_no_mixture(tmp_path, killed):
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
            write(tmp_path, "old")
        assert contents(tmp_path) == old
    assert step > 5 and set(contents(tmp_path).values()) == {"new"}


def test_what_a_killed_call_left_does_not_count_as_contents(tmp_path):
    (tmp_path / ".hatedebias.partial/new").mkdir(parents=True)
    (tmp_path / ".hatedebias.partial/new/posts").write_text("private")
    (tmp_path / ".hatedebias.lock").touch()
    with publish_new(tmp_path) as draft:
        (draft / "a").write_text("new")
    assert contents(tmp_path) == {"a": "new"}
    with pytest.raises(InputError, match="not empty"), publish_new(tmp_path):
        pass


def test_a_full_disk_is_one_line_however_it_is_wrapped(tmp_path):
    with pytest.raises(RunError) as caught, publish(out := tmp_path / "a" / "b", "one"):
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


def test_a_record_cannot_reach_outside_its_folder(tmp_path):
    write(out := tmp_path / "out", "old")
    (mine := tmp_path / "mine.txt").write_text("old")
    record = json.loads((out / RECORD).read_text())
    record["commands"]["one"] |= dict.fromkeys(
        ["../mine.txt", str(mine)], record["commands"]["one"]["a.json"]
    )
    (out / RECORD).write_text(json.dumps(record))
    write(out, "new")
    assert mine.read_text() == "old"
