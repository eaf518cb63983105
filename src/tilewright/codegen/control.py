"""Structured loops and branches as basic blocks."""

from collections.abc import Sequence

from tilewright.codegen.writer import Handler, Part, Parts, Writer
from tilewright.dialects.scf import ForOp, IfOp


def _phi(incoming: Sequence[Part], labels: Sequence[str]) -> str:
    pairs = (f"[{part.text}, %{label}]" for part, label in zip(incoming, labels, strict=True))
    return f"phi {incoming[0].type} {', '.join(pairs)}"


def _for(w: Writer, op: ForOp) -> Sequence[Parts]:
    head, body, end = map(w.fresh, ("for", "body", "endfor"))
    before, initial = w.label, w.flattened([op.lb, *op.iter_args])
    index, *carried = current = [Part(part.type, w.fresh("%v")) for part in initial]
    w.do(f"br label %{head}")
    w.start(head)
    # The phis come first, but name values of the body. Keep their place.
    first_phi = len(w.lines)
    w.lines += [""] * len(current)
    more = w.compute("i1", f"icmp slt {index}, {w.one(op.ub).text}")
    w.do(f"br {more}, label %{body}, label %{end}")

    w.start(body)
    arguments = op.body.block.args
    w.parts.update(zip(arguments, w.grouped(arguments, current), strict=True))
    yielded = w.write_block(op.body.block)
    following = [w.compute(index.type, f"add nsw {index}, {w.one(op.step).text}"), *yielded]
    w.do(f"br label %{head}")
    for line, (part, *incoming) in enumerate(zip(current, initial, following, strict=True)):
        w.lines[first_phi + line] = f"  {part.text} = {_phi(incoming, (before, w.label))}"

    w.start(end)
    return w.grouped(op.results, carried)


def _if(w: Writer, op: IfOp) -> Sequence[Parts]:
    *sides, end = map(w.fresh, ("then", "else", "endif"))
    w.do(f"br {w.one(op.cond)}, label %{sides[0]}, label %{sides[1]}")
    yielded, last_labels = [], []
    for label, region in zip(sides, op.regions, strict=True):
        w.start(label)
        yielded.append(w.write_block(region.block) if region.blocks else [])
        last_labels.append(w.label)
        w.do(f"br label %{end}")
    w.start(end)
    merged = (
        w.compute(pair[0].type, _phi(pair, last_labels)) for pair in zip(*yielded, strict=True)
    )
    return w.grouped(op.results, merged)


HANDLERS: dict[str, Handler] = {"scf.for": _for, "scf.if": _if}
