"""What this machine's CPU can run."""

import ctypes
import platform
from typing import NamedTuple

from llvmlite import binding as llvm


class _ArmFeature(NamedTuple):
    auxiliary_entry: int  # Linux's
    bit: int
    apple_name: str


_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_FEATURES = {
    "dotprod": _ArmFeature(_AT_HWCAP, 20, "DotProd"),
    "i8mm": _ArmFeature(_AT_HWCAP2, 13, "I8MM"),
    "bf16": _ArmFeature(_AT_HWCAP2, 14, "BF16"),
    "sme": _ArmFeature(_AT_HWCAP2, 23, "SME"),
    "sme2": _ArmFeature(_AT_HWCAP2, 37, "SME2"),
}


def host_features() -> str:
    """As LLVM spells them. Its own list for Arm lacks some, and is empty on macOS."""
    features = llvm.get_host_cpu_features()
    for name in filter(has_arm_feature, ("dotprod", "i8mm", "bf16")):
        features[name] = True
    return str(features.flatten())


def has_arm_feature(name: str) -> bool:
    """By the word of the operating system, which for SME must also save ZA."""
    feature = _ARM_FEATURES[name]
    match platform.system(), platform.machine():
        case "Linux", "aarch64":
            getauxval = ctypes.CDLL(None).getauxval
            getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
            return bool(getauxval(feature.auxiliary_entry) >> feature.bit & 1)
        case "Darwin", "arm64":
            return bool(apple_setting(f"hw.optional.arm.FEAT_{feature.apple_name}"))
    return False


def apple_setting(key: str) -> int:
    """0 where the system is too old to know the key."""
    value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
    ctypes.CDLL(None).sysctlbyname(
        key.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return value.value
