import os
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tilewright.formats.catalog import FORMATS
from tilewright.runtime import cache, host_kernel
from tilewright.runtime.cache import cached_object
from tilewright.runtime.signature import Linear
from tilewright.targets.convention import Call
from tilewright.targets.cpu.host import host
from tilewright.targets.target import Runner

from support.oracles import run


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "tilewright"


def get(name, compiled):
    return cached_object(name, lambda: compiled)


def test_an_entry_is_found_again_by_its_description(folder):
    assert [get("a", b"1"), get("b", b"2"), get("a", b"3")] == [b"1", b"2", b"1"]
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data + b"!", lambda data: data[::-1]],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    get("a", b"old")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [get("a", b"new"), get("a", b"newer")] == [b"new", b"new"]


def test_another_kernels_entry_is_not_taken(folder):
    get("a", b"1"), get("b", b"2")
    first, second = folder.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0]), first.write_bytes(contents[1])
    assert [get("a", b"3"), get("b", b"4")] == [b"3", b"4"]


def test_another_users_entry_is_not_taken(folder, monkeypatch):
    get("a", b"1")
    if os.geteuid() == 0:
        os.chown(next(folder.iterdir()), 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert get("a", b"2") == b"2"


def test_a_folder_that_cannot_be_written_costs_a_compilation(folder):
    folder.write_text("in the way")  # which stops root too, as permissions would not
    assert [get("a", b"1"), get("a", b"2")] == [b"1", b"2"]


def test_a_failed_write_leaves_nothing(folder):
    get("a", b"1")
    (entry,) = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    assert get("a", b"2") == b"2"
    assert list(folder.iterdir()) == [entry]


@pytest.mark.exhaustive
def test_concurrent_writers_never_show_a_part(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 3)
    names = [str(i % 5) for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda name: get(name, name.encode() * 50_000), names)
        assert list(found) == [name.encode() * 50_000 for name in names]


def test_the_entries_used_longest_ago_are_dropped(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 2)
    get("a", b"a"), get("b", b"b")
    (folder / "notes.txt").touch()
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    get("a", b""), get("c", b"c")
    assert len(list(folder.iterdir())) == 3
    assert [get("a", b""), get("c", b""), get("b", b"")] == [b"a", b"c", b""]
    assert (folder / "notes.txt").exists()


def test_the_key_holds_the_source_llvm_and_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_compiler", cache._compiler.__wrapped__)
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    monkeypatch.setattr(cache, "_source_has_changed", lambda: False)
    features = type(cache.llvm.get_host_cpu_features())
    (tmp_path / "passes").mkdir()
    changes = [
        lambda: (tmp_path / "passes/one.py").write_text("a"),
        lambda: (tmp_path / "passes/one.py").write_text("b"),
        lambda: monkeypatch.setattr(cache.llvm, "llvm_version_info", (99, 0, 0)),
        lambda: monkeypatch.setattr(cache.llvm, "get_host_cpu_name", lambda: "z80"),
        lambda: monkeypatch.setattr(cache.llvm, "get_host_cpu_features", features),
    ]
    for number, change in enumerate(changes):
        change()
        assert get("a", bytes([number])) == get("a", b"") == bytes([number])


def test_nothing_is_stored_once_the_source_has_changed_under_a_process(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    get("a", b"1")
    (tmp_path / "edited.py").touch()
    assert [get("a", b"2"), get("b", b"3"), get("b", b"4")] == [b"1", b"3", b"4"]


@pytest.mark.parametrize("cache_home", ["here", ".", ""])
def test_a_relative_cache_home_is_ignored(monkeypatch, tmp_path, cache_home):
    monkeypatch.setenv("XDG_CACHE_HOME", cache_home)
    monkeypatch.setenv("HOME", str(tmp_path))
    usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
    assert cache._folder() == tmp_path / usual / "tilewright"


@pytest.mark.parametrize("home", ["here", ""])
def test_a_user_without_a_home_folder_has_no_cache(monkeypatch, tmp_path, home):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", home)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert [get("a", b"1"), get("a", b"2"), *tmp_path.iterdir()] == [b"1", b"2"]


def test_a_warm_first_result_loads_no_compiler():
    program = (
        "import os, random, sys, threading, numpy;"
        "del os.fork, os.register_at_fork, os.geteuid;"  # which neither run may need
        "import tilewright as tw;"
        "print(tw.linear([1.0, 2.0], tw.quantize([[3.0, 4.0]], 'mxfp4'))[0], *sys.modules)"
    )
    cold, warm = (set(run(sys.executable, "-c", program).split()) for _ in range(2))
    layers = ("dialects", "builder", "transforms", "kernels", "codegen", "targets")
    compiler = {"xdsl", *(f"tilewright.{name}" for name in (*layers, "runtime.launcher.protocol"))}
    assert "11.0" in cold & warm
    assert compiler <= cold
    assert not {*compiler, "torch", "numpy.ma"} & warm


def test_other_cpu_targets_are_cached_under_their_own_names(monkeypatch):
    spec, compiled = Linear(FORMATS["i8"], FORMATS["i8"], bias=False), []
    code = host().object(spec)
    for name in "one", "other", "one":
        monkeypatch.setattr(host_kernel, "_loaded", {})  # as in a new process
        target = SimpleNamespace(name=name, convention=host().convention)
        target.object = lambda _, name=name: compiled.append(name) or code
        call = Call(spec, np.int8([[1, 2]]), np.int8([[3, 4]]), None, np.int32([[0]]))
        Runner().run(target, call)
        assert call.y == 11
    assert compiled == ["one", "other"]
