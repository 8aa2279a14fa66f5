"""A file is replaced whole or not at all, and only if it is a saved search."""

import os
import signal

import pytest
from saved_files import SETTINGS, run_python
from searches import (
    make_search,
)

import srlang
from srlang import SrlangError


@pytest.fixture(scope="module")
def saved():
    return make_search(**SETTINGS["constrained views"]).run(300).to_bytes()


def test_unwritable_paths_are_refused_by_save_and_before_a_search(tmp_path):
    search = make_search()
    os.mkfifo(tmp_path / "pipe")
    for path, cause in [
        (tmp_path / "absent" / "s.srlang", "there is no directory"),
        (tmp_path, "it is a directory"),
        (tmp_path / "pipe", "no ordinary file"),
        (tmp_path / ("x" * 300), "too long"),
        (tmp_path / "a\0b", "null"),
    ]:
        with pytest.raises(SrlangError, match=cause):
            search.save(path)
        with pytest.raises(SrlangError, match=cause):
            make_search(checkpoint=path)
    assert os.listdir(tmp_path) == ["pipe"]


def test_saving_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    make_search().run(10).save(link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert srlang.load(target).evaluations == 10


def test_a_kill_during_save_leaves_the_earlier_file_whole(saved, tmp_path):
    (path := tmp_path / "s.srlang").write_bytes(saved)
    code = """if True:
        import os, signal, sys, srlang.storage
        search = srlang.load(sys.argv[1])
        srlang.storage.write_cache = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        search.save(sys.argv[1])"""
    assert run_python(code, path).returncode == -signal.SIGKILL
    assert path.read_bytes() == saved


def test_a_full_disk_leaves_the_earlier_file_whole(saved, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "s.srlang").write_bytes(saved)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SrlangError, match="No space left"):
        make_search().save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["s.srlang"], saved)


def test_only_a_saved_search_is_overwritten(tmp_path):
    search, data = make_search().run(50), tmp_path / "data.csv"
    data.write_text("x,y\n1,2\n")
    with pytest.raises(SrlangError, match=r"no saved search.*'data.srlang'"):
        search.save(data)
    with pytest.raises(SrlangError, match="no saved search"):
        make_search(checkpoint=data)
    assert data.read_text() == "x,y\n1,2\n"
    search.save(tmp_path / "run.bin")
    search.run(50).save(tmp_path / "run.bin")
    assert srlang.load(tmp_path / "run.bin").evaluations == 100
