"""Bank conflicts in NVIDIA's shared memory, which has 32 banks of 4 bytes.

A warp's access is served in phases of 128 bytes: all 32 lanes at once if each moves up to 4 bytes,
16 at a time for 8 bytes, and 8 at a time for 16, which is also a tile of `ldmatrix`. A phase takes
one turn for each different word that it needs from one bank.
"""

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.machine import Machine
from tilewright.ir.diagnostics import Diagnostic, position_of
from tilewright.isa.nvidia.mma_sync import LANES

_BANK_BYTES, _PHASE_BYTES = 4, 128
_WIDTHS = 16, 8, 4, 2, 1


def observe(m: Machine, cells: Array, wanted: Array | None, cell_bytes: int) -> None:
    """One op's cells [threads, ...]. Where all lanes of a wave agree, nothing can conflict."""
    if len(cells) != m.threads or m.threads == 1 or not cells.size:
        return
    addresses = np.where(True if wanted is None else wanted, cells * cell_bytes, -1)
    width, starts = _instructions(addresses.reshape(m.threads, -1), cell_bytes)
    if (turns := _turns(starts, max(width, _BANK_BYTES))) > m.bank_conflicts.get(m.op, 1):
        m.bank_conflicts[m.op] = turns


def reports(m: Machine) -> list[Diagnostic]:
    """One for each op that met a conflict in a run with `Options.check_accesses`."""
    return [
        Diagnostic("remark", f"{op.name} has a {turns}-way bank conflict", position_of(op))
        for op, turns in m.bank_conflicts.items()
    ]


def _instructions(addresses: Array, cell_bytes: int) -> tuple[int, Array]:
    """The widest aligned accesses that cover each thread's cells, and where those start."""
    for width in _WIDTHS[: _WIDTHS.index(cell_bytes)]:
        count = width // cell_bytes
        if addresses.shape[1] % count == 0:
            runs = addresses.reshape(len(addresses), -1, count)
            first = runs[..., :1]
            aligned = first - first % width + np.arange(0, width, cell_bytes)
            if (runs == np.where(first < 0, -1, aligned)).all():
                return width, runs[..., 0]
    return cell_bytes, addresses


def _turns(starts: Array, unit: int) -> int:
    """The most that any phase takes. Addresses are [threads, instructions], or -1 if idle."""
    lanes = _PHASE_BYTES // unit
    padded = np.full((starts.shape[1], len(starts) + -len(starts) % LANES), -1)
    padded[:, : len(starts)] = starts.T // unit
    units = np.sort(padded.reshape(-1, lanes))
    is_new = np.diff(units, prepend=-1) > 0
    banks = units % lanes + lanes * np.arange(len(units))[:, None]
    return int(np.bincount(banks[is_new]).max(initial=1))
