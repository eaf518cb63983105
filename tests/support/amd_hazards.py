"""A hazard in gfx1250 assembly, which LLVM 22.1 overlooks for `v_dual_*` instructions.

Four VALU instructions must pass after a WMMA before one writes its operands or reads its result.
The rule is that of LLVM's GCNHazardRecognizer.
"""

import re

WAIT = 4


def wmma_hazards(assembly):
    """Each WMMA with an instruction that follows it too soon."""
    lines = [code for line in assembly.splitlines() if (code := line.split(";")[0].strip())]
    for at, wmma in enumerate(lines):
        if wmma.startswith("v_wmma"):
            result, a, b = map(_registers, _operands(wmma)[:3])
            for line in _soon_after(lines, at):
                for half in line.split("::"):
                    written, *read = map(_registers, _operands(half))
                    if written & (result | a | b) or any(each & result for each in read):
                        yield wmma, line


def _soon_after(lines, start):
    """The VALU instructions within the wait, on any path."""
    paths, seen = [(start + 1, 0)], set()
    while paths:
        at, waited = step = paths.pop()
        if step in seen or waited >= WAIT or lines[at].startswith("s_endpgm"):
            continue
        seen.add(step)
        line = lines[at]
        if line.startswith(("s_branch", "s_cbranch")):
            paths.append((lines.index(f"{line.split()[1]}:"), waited))
        if not line.startswith("s_branch"):
            paths.append((at + 1, waited + line.startswith("v_")))
        if line.startswith("v_") and not line.startswith(("v_wmma", "v_nop")):
            yield line


def _operands(instruction):
    return instruction.split(None, 1)[1].split(", ")


def _registers(operand):
    operand = re.sub(r"v\S+ /\*(v\S+?)\*/", r"\1", operand)  # above v255, a comment has the number
    spans = re.findall(r"\bv(?:\[(\d+):(\d+)\]|(\d+))", operand)
    return {n for low, high, one in spans for n in range(int(low or one), int(high or one) + 1)}
