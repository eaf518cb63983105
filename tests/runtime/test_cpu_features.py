"""Asking the system what an Arm CPU has, with stand-ins for Linux's and macOS's answers."""

import ctypes
import platform
from types import SimpleNamespace

import pytest
from llvmlite import binding as llvm

from tilewright.runtime.cpu_caches import Caches, host_caches
from tilewright.runtime.cpu_features import has_arm_feature
from tilewright.targets.cpu.host import host

from support.oracles import run

TRIPLES = {"Linux": "aarch64-unknown-linux-gnu", "Darwin": "arm64-apple-darwin24.0.0"}


def linux(hwcap, hwcap2=0):
    return SimpleNamespace(getauxval=lambda key: {16: hwcap, 26: hwcap2}[key])


def macos(*keys):
    def sysctlbyname(key, value, *rest):
        if key.decode().removeprefix("hw.optional.arm.") in keys:
            value._obj.value = 1

    return SimpleNamespace(sysctlbyname=sysctlbyname)


def pretend(monkeypatch, system, machine, library):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)


@pytest.mark.parametrize(
    "system, machine, library, found",
    [
        ("Linux", "aarch64", linux(0x80_0000, 0x10_0002), []),
        ("Linux", "aarch64", linux(0, 0x80_0000), ["sme"]),
        ("Linux", "aarch64", linux(0x10_0000, 0x20_0080_0000), ["dotprod", "sme", "sme2"]),
        ("Linux", "x86_64", linux(-1, -1), []),
        ("Darwin", "arm64", macos(), []),
        ("Darwin", "arm64", macos("FEAT_SME", "FEAT_SME2"), ["sme", "sme2"]),
    ],
)
def test_the_system_says_what_there_is(monkeypatch, system, machine, library, found):
    pretend(monkeypatch, system, machine, library)
    assert list(filter(has_arm_feature, ["dotprod", "sme", "sme2"])) == found


@pytest.mark.parametrize(
    "system, machine, library, unit",
    [
        ("Linux", "aarch64", linux(0), "NEON,"),
        ("Linux", "aarch64", linux(0x10_0000), "NEON DotProd,"),
        ("Linux", "aarch64", linux(0x10_0000, 0x6000), "NEON DotProd I8MM BF16,"),
        ("Darwin", "arm64", macos("FEAT_DotProd"), "NEON DotProd,"),
    ],
)
def test_dot_products_are_chosen_though_llvm_omits_them(
    monkeypatch, system, machine, library, unit
):
    pretend(monkeypatch, system, machine, library)
    monkeypatch.setattr(llvm, "get_process_triple", lambda: TRIPLES[system])
    monkeypatch.setattr(llvm, "get_host_cpu_features", llvm.FeatureMap)
    assert unit in host.__wrapped__().description


def test_the_caches_are_those_that_getconf_reports():
    if platform.system() != "Linux":
        pytest.skip("getconf knows them only on Linux")
    sizes = [run("getconf", f"LEVEL{name}CACHE_SIZE").strip() for name in ("1_D", "2_")]
    if not all(size.isdigit() and int(size) for size in sizes):
        pytest.skip("the C library does not know this CPU's caches")
    assert host_caches() == tuple(map(max, map(int, sizes), Caches()))
    assert host().build.keywords["schedule"].caches == host_caches()
