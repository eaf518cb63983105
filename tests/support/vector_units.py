"""The machine for each kind of CPU whose code can run here, natively or under QEMU."""

from dataclasses import replace

import pytest

from tilewright.codegen.machine import Machine
from tilewright.targets.cpu.host import host
from tilewright.targets.cpu.vector_units import PORTABLE, VECTOR_UNITS, best_unit

UNITS = {unit.name: unit for unit in VECTOR_UNITS}


def machine_and_unit(where):
    """`where` is the name of a unit, or "native"."""
    if where.startswith("NEON"):
        return Machine("aarch64-unknown-linux-gnu", "generic", "+neon,+dotprod"), UNITS[where]
    machine = host().machine
    unit = best_unit(machine) if where == "native" else UNITS[where]
    if unit is PORTABLE or unit.features:  # with no more of this CPU than the unit needs
        features = [f"+{feature}" for feature in unit.features]
        if not set(features) <= set(machine.features.split(",")):
            pytest.skip(f"this CPU lacks {where}")
        if where != "native":
            machine = replace(machine, cpu="generic", features=",".join(features))
    return machine, unit
