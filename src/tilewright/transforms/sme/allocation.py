"""Giving each tile value a place in the ZA array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import IntegerAttr, i32
from xdsl.ir import Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.dialects import arm_sme
from tilewright.dialects.arm_sme.tile_types import overlapped, tile_count
from tilewright.dialects.func import FuncOp
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.rewrite import Pass, Remark
from tilewright.transforms.sme import ties
from tilewright.transforms.sme.liveness import live_at_definitions, tiles_among
from tilewright.transforms.sme.rows import remake_at_each_use
from tilewright.transforms.uses import replace_uses

_MAX_RETRIES = 10_000  # of the search for tile numbers
_MAX_LIVE = 256  # far more than fit: it only keeps a hopeless function from taking long


def allocate_arm_sme_tiles() -> Pass:
    """Give each op on an SME tile a tile_id, sharing tiles between values by live range."""

    def run(root: Operation, remark: Remark) -> None:
        for op in [root, *nested_ops(root)]:
            if isinstance(op, FuncOp) and not op.is_declaration:
                _allocate(op.body)

    return Pass("allocate-arm-sme-tiles", run)


@dataclass(eq=False)
class _Web:
    """Values that share a tile."""

    values: list[SSAValue]  # the first stands for them all
    conflicts: set["_Web"] = field(default_factory=set)
    tile: int | None = None

    @property
    def bits(self) -> int:
        return types.bits_of(self.values[0].type)


def _allocate(body: Region) -> None:
    ops = list(ties.ops_of(body))
    if not any(tiles_among([*op.operands, *op.results]) for op in ops):
        return
    for op in ops:
        op.attributes.pop("source_tile_id", None)
        if isinstance(op, arm_sme.ZeroOp | arm_sme.GetTileOp):
            remake_at_each_use(op)
        elif isinstance(op, arm_sme.CopyTileOp):  # those that are needed come back
            _remove(op)
    in_memory = ties.pass_through_memory(body)
    tied = [tie for op in ties.ops_of(body) for tie in ties.ties_of(op)]
    ties.isolate(tied)

    ops = list(ties.ops_of(body))
    copies = [op for op in ops if isinstance(op, arm_sme.CopyTileOp)]
    web_of = _conflicts(body, in_memory)
    for tie in tied:
        first, *others = *tie.values, *(op.operands[index] for op, index in tie.operands)
        if not all(_merge(web_of, first, other) for other in others):
            message = "cannot pass different SME tiles to one block from one branch"
            raise IRError(tie.operands[0][0], message)
    for copy in sorted(copies, key=_depth, reverse=True):  # inner loops first
        if copy.tile in web_of and copy.result in web_of:
            _merge(web_of, copy.tile, copy.result)
    in_order = [web_of[v] for op in ops for v in (*op.operands, *op.results) if v in web_of]
    _number(list(dict.fromkeys([*in_order, *web_of.values()])))

    for op in ops:
        if isinstance(op, arm_sme.TileOp):
            _record(op, "tile_id", web_of.get(getattr(op, op.TILE)))
    for copy in copies:
        _record(copy, "source_tile_id", web_of.get(copy.tile))
        if copy.attributes.get("source_tile_id") == copy.attributes.get("tile_id"):
            _remove(copy)


def _record(op: Operation, name: str, web: _Web | None) -> None:
    if web is not None and web.tile is not None:
        op.attributes[name] = IntegerAttr(web.tile, i32)


def _remove(copy: arm_sme.CopyTileOp) -> None:
    replace_uses(copy.result, copy.tile)
    Rewriter.erase_op(copy)


def _depth(op: Operation) -> int:
    depth, parent = 0, op.parent_op()
    while parent is not None:
        depth, parent = depth + 1, parent.parent_op()
    return depth


def _conflicts(body: Region, in_memory: set[SSAValue]) -> dict[SSAValue, _Web]:
    """A web for each value. Two that are alive together conflict, unless one copies the other."""
    web_of: dict[SSAValue, _Web] = {}

    def web(value: SSAValue) -> _Web:
        return web_of.get(value) or web_of.setdefault(value, _Web([value]))

    def original(value: SSAValue) -> SSAValue:
        while isinstance(copy := value.owner, arm_sme.CopyTileOp):
            value = copy.tile
        return value

    for value, live in live_at_definitions(body):
        if value in in_memory:
            continue
        others = [other for other in live if other not in in_memory]
        if len(others) > _MAX_LIVE:
            raise _out_of_tiles(web(value))
        own, content = web(value), original(value)
        for other in map(web, (other for other in others if original(other) is not content)):
            own.conflicts.add(other)
            other.conflicts.add(own)
    return web_of


def _merge(web_of: dict[SSAValue, _Web], first: SSAValue, second: SSAValue) -> bool:
    """Put two values in one web, if nothing in theirs conflicts."""
    small, large = sorted((web_of[first], web_of[second]), key=lambda web: len(web.values))
    if small is large or small in large.conflicts:
        return small is large
    web_of.update(dict.fromkeys(small.values, large))
    large.values += small.values
    for other in small.conflicts:
        other.conflicts.remove(small)
        other.conflicts.add(large)
    large.conflicts |= small.conflicts
    return True


def _free_tiles(web: _Web) -> Iterator[int]:
    taken = 0
    for other in web.conflicts:
        if other.tile is not None:
            taken |= overlapped(other.bits, other.tile)
    return (t for t in range(tile_count(web.bits)) if not taken & overlapped(web.bits, t))


def _number(webs: Sequence[_Web]) -> None:
    """The first free tile for each, largest tiles first. At a dead end, undo the latest choices."""
    order = sorted(webs, key=lambda web: web.bits)
    choices: list[Iterator[int]] = []
    stuck, retries = None, 0
    while len(choices) < len(order):
        choices.append(_free_tiles(order[len(choices)]))
        while choices:
            web = order[len(choices) - 1]
            web.tile = next(choices[-1], None)
            if web.tile is not None:
                break
            choices.pop()
            stuck, retries = stuck or web, retries + 1
        if stuck and (not choices or retries > _MAX_RETRIES):
            raise _out_of_tiles(stuck)


def _out_of_tiles(web: _Web) -> IRError:
    count = tile_count(web.bits)
    return IRError(
        ties.defining_op(web.values[0]),
        f"ran out of SME tiles: ZA holds {count} of {web.bits}-bit elements, and "
        f"{'it' if count == 1 else 'each'} overlaps a tile that is in use here",
    )
