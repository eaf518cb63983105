"""The targets, by name."""

from collections.abc import Callable

from tilewright.errors import choose
from tilewright.runtime.cuda.driver import Device
from tilewright.targets.cpu.host import host
from tilewright.targets.target import Target, lazy

NVIDIA_TARGETS = "sm_80", "sm_90", "sm_90a", "sm_120a"  # from the oldest on

TARGETS: dict[str, Callable[[], Target]] = {
    "host": host,
    **{chip: lazy("nvidia.target:nvidia", chip=chip) for chip in NVIDIA_TARGETS},
    **{chip: lazy("amd.target:amd", chip=chip) for chip in ("gfx942", "gfx950", "gfx1250")},
    "sme": lazy("sme.target:sme_target", sme2=False),
    "sme2": lazy("sme.target:sme_target", sme2=True),
}


def find_target(name: object) -> Target:
    return choose("target", name, TARGETS)()


def targets_for(device: Device) -> list[Target]:
    """Those that an NVIDIA GPU runs, the newest first. It is an error if there is none."""
    device.require(NVIDIA_TARGETS[0], advice="")
    return [find_target(chip) for chip in reversed(NVIDIA_TARGETS) if device.runs(chip)]
