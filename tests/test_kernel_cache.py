"""The cache never runs stale code, and nothing that happens to its files stops a run."""

import errno
import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from numba import typeof

from srlang import disk_cache
from srlang.compiled import Float, Int, Struct, kernel
from srlang.compiled.fingerprint import compute_fingerprint
from srlang.language import syntax
from srlang.search import precompilation

SOURCE = """
import enum, types
import numpy as np
from numba.extending import intrinsic
from srlang.compiled import inline, inner, kernel

class Kind(enum.IntEnum):
    FIRST = 1

TABLE = np.zeros(2000)
TABLE[1000] = 2.0
PAIR, UNUSED = (3.0, 4.0), 5.0
far = types.ModuleType("far")
far.NEAR, far.OTHER = 6.0, 7.0

@intrinsic
def combine(typing, a, b):
    return a(a, b), lambda _, builder, __, args: builder.fadd(*args)

def scaler(factor):
    return inner(lambda x: x * factor)

scale = scaler(8.0)

@inner
def helper(x):  # a remark
    return combine(scale(x), TABLE[1000]) + PAIR[1] + far.NEAR + Kind.FIRST.value + 9.0

def plain():
    return 10.0

@kernel
def run(x):
    return helper(x)
"""


def load_kernel(source=SOURCE):
    exec(source, namespace := {"__name__": __name__})
    return namespace["run"]


def hash_source(source):
    return compute_fingerprint(load_kernel(source).py_func, ())


@pytest.mark.parametrize(
    "old, new",
    [
        *((f"{n}.0", "0.5") for n in (2, 4, 6, 8, 9)),
        ("FIRST = 1", "FIRST = 2"),
        ("fadd", "fsub"),
        ("x * factor", "x / factor"),
        ("@inner", "@inline"),
    ],
)
def test_an_edit_to_what_a_kernel_uses_changes_its_fingerprint(old, new):
    assert hash_source(SOURCE.replace(old, new)) != hash_source(SOURCE)


@pytest.mark.parametrize("old", ["5.0", "7.0", "10.0", "a remark"])
def test_other_edits_do_not(old):
    assert old in SOURCE and hash_source(SOURCE.replace(old, "0.5\n")) == hash_source(SOURCE)


def test_the_layout_of_an_argument_counts():
    def stamp_for(**fields):
        gc.collect()  # numba keeps one type of each name alive
        return compute_fingerprint(halve, (type("Box", (Struct,), fields)._numba_type_, typeof(1)))

    assert stamp_for(a=Int(), b=Float()) != stamp_for(b=Float(), a=Int())


def halve(x):
    return x / 2


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "srlang"


def is_recompiled():
    fresh = kernel(halve)
    assert fresh(3.0) == 1.5
    return bool(fresh.stats.cache_misses)


def patch_write_failure(monkeypatch, code):
    def fail(path, *_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", fail)
    monkeypatch.setattr(Path, "touch", fail)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-99] + bytes(99)])
def test_a_damaged_file_is_replaced(cache_directory, damage):
    assert is_recompiled() and not is_recompiled()
    (file,) = cache_directory.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert is_recompiled() and not is_recompiled()


def test_a_full_disk_costs_only_compiles(cache_directory, monkeypatch, capsys):
    patch_write_failure(monkeypatch, errno.ENOSPC)
    assert is_recompiled() and is_recompiled()
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err and not list(cache_directory.iterdir())


def test_a_read_only_cache_is_used(cache_directory, monkeypatch):
    assert is_recompiled()
    patch_write_failure(monkeypatch, errno.EROFS)
    assert not is_recompiled()


def test_the_files_unused_for_longest_go(cache_directory, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_CACHE_FILES", 2)
    cache_directory.mkdir()
    for age in range(3):
        (cache_directory / f"{age}.nbc").touch()
        os.utime(cache_directory / f"{age}.nbc", (100 - age, 100 - age))
    assert is_recompiled() and not is_recompiled()
    assert sorted(file.name[:5] for file in cache_directory.iterdir()) == ["0.nbc", "halve"]


def test_the_cached_parser_gives_the_same_trees(cache_directory):
    built, loaded = syntax._load_grammar.__wrapped__(), syntax._load_grammar.__wrapped__()
    assert len(list(cache_directory.iterdir())) == 1 and loaded.source_path == "<deserialized>"
    text = "monotone_dec(flow) on [0, 10]\nform a*g(x)\n"
    assert loaded.parse(text, start="constraints") == built.parse(text, start="constraints")


def test_copies_at_two_paths_share_their_code(tmp_path):
    results = []
    for copy in tmp_path / "one", tmp_path / "two":
        copy.mkdir()
        (copy / "lib.py").write_text(SOURCE)
        program = f"import sys; sys.path.append({str(copy)!r}); import lib; print(lib.run(1.0))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
        results.append((float(done.stdout), b"compiling" in done.stderr))
    assert results == [(30, True), (30, False)]


def test_the_first_run_takes_a_path_in_sys_path_and_outlasts_a_slow_child(monkeypatch, tmp_path):
    children, start = [], subprocess.Popen

    def start_sleeper(command, **options):
        assert str(tmp_path) in options["env"]["PYTHONPATH"].split(os.pathsep)
        children.append(start([sys.executable, "-c", "import time; time.sleep(600)"]))
        return children[-1]

    monkeypatch.setattr("srlang.search.precompilation.cpu_count", lambda: 2)
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    monkeypatch.setattr(subprocess, "Popen", start_sleeper)
    monkeypatch.setattr(precompilation, "_TIMEOUT", 0.01)
    with precompilation.compile_in_background():
        pass
    assert children[0].returncode is not None
