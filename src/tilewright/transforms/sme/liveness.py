"""Which tile values are alive at the same time, through regions and branches."""

from collections.abc import Iterable, Iterator
from functools import cache

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.traits import IsolatedFromAbove

from tilewright.ir.traversal import successors
from tilewright.transforms.sme.tiles import is_tile

# These run one region once. Another op may run its regions again, so what they use stays alive.
CHOICES = {"scf.if", "scf.index_switch", "scf.execute_region", "affine.if", "memref.alloca_scope"}

Values = dict[SSAValue, None]  # a set that keeps its order


def tiles_among(values: Iterable[SSAValue]) -> list[SSAValue]:
    return [value for value in values if is_tile(value.type)]


def own_regions(op: Operation) -> Iterable[Region]:
    """Those that share the op's values, and so its tiles."""
    isolated = op.regions and op.has_trait(IsolatedFromAbove, value_if_unregistered=False)
    return () if isolated else op.regions


def live_at_definitions(body: Region) -> Iterator[tuple[SSAValue, Values]]:
    """Each tile value, with those that are alive once it has been defined."""

    @cache
    def needed_by(block: Block) -> Values:
        """What it uses, at any depth, and does not define."""
        live: Values = {}
        for op in reversed(block.ops):
            _step_back(live, op, captured_by(op))
        return _without(live, block.args)

    def captured_by(op: Operation) -> Values:
        regions = (region for region in own_regions(op) if region.blocks)
        return {v: None for region in regions for v in live_into(region)[region.blocks[0]]}

    @cache
    def live_into(region: Region) -> dict[Block, Values]:
        live = {block: dict(needed_by(block)) for block in region.blocks}
        pending = [(block, value) for block in region.blocks for value in live[block]]
        while pending:
            block, value = pending.pop()
            for before in block.predecessors():
                if value not in live[before] and _block_of(value) is not before:
                    live[before][value] = None
                    pending.append((before, value))
        return live

    regions: list[tuple[Region, Values]] = [(body, {})]
    while regions:
        region, throughout = regions.pop()
        for block in region.blocks:
            live = dict(throughout)
            for successor in successors(block):
                live |= live_into(region)[successor]
            for op in reversed(block.ops):
                defined = dict.fromkeys(tiles_among(op.results))
                yield from ((value, live | defined) for value in defined)
                captured = captured_by(op)
                if op.regions:
                    inside = _without(live, defined) | ({} if op.name in CHOICES else captured)
                    regions += ((each, inside) for each in own_regions(op))
                _step_back(live, op, captured)
            defined = dict.fromkeys(tiles_among(block.args))
            yield from ((value, live | defined) for value in defined)


def _step_back(live: Values, op: Operation, captured: Values) -> None:
    for result in op.results:
        live.pop(result, None)
    live |= captured | dict.fromkeys(tiles_among(op.operands))


def _without(values: Values, removed: Iterable[SSAValue]) -> Values:
    gone = set(removed)
    return {value: None for value in values if value not in gone}


def _block_of(value: SSAValue) -> Block | None:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent
