"""TMA and `wgmma`: what they compute, and the mistakes in a pipeline that they report."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.formats.dtypes import BF16, E4M3, E5M2, F16, F32, I8, I32, U8
from tilewright.ir import types
from tilewright.isa.nvidia import hopper
from tilewright.isa.nvidia.descriptors import Descriptor

from support.running import expect_fault, main, printed

SPACE = "#gpu.address_space<workgroup>"
BYTES = f"memref<?xi8, {SPACE}>"
GROUP = f"!nvgpu.mbarrier.group<memorySpace = {SPACE}, num_barriers = 2>"
FENCE = "nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}"
COMMIT, DRAIN = "nvvm.cp.async.bulk.commit.group", "nvvm.cp.async.bulk.wait_group 0 {read}"
SWIZZLES = {16: "none", 32: "swizzle_32b", 64: "swizzle_64b", 128: "swizzle_128b"}


def numbers(shape, dtype, seed=0):
    low = 120 if dtype == U8 else 1 if dtype == ml_dtypes.float8_e8m0fnu else -8
    return np.random.default_rng(seed).integers(low, low + 16, shape).astype(dtype)


def spelt(shape, dtype):
    return "x".join(map(str, [*shape, types.from_dtype(np.dtype(dtype))]))


def constants(**values):
    return "\n".join(f"%{name} = arith.constant {n} : index" for name, n in values.items())


@dataclass
class Tensor:
    """An argument %NAME, with a tensor map %NAME_map."""

    name: str
    array: np.ndarray
    box: tuple[int, ...]
    swizzle: int = 16
    oob: str = "zero"

    @property
    def type(self):
        return f"memref<{spelt(self.array.shape, self.array.dtype)}>"

    @property
    def tile(self):
        return f"memref<{spelt(self.box, self.array.dtype)}, {SPACE}>"

    @property
    def bytes(self):
        return int(np.prod(self.box)) * self.array.itemsize

    @property
    def map(self):
        options = f"swizzle = {SWIZZLES[self.swizzle]}, l2promo = none, oob = {self.oob}"
        return f"!nvgpu.tensormap.descriptor<tensor = {self.tile}, {options}, interleave = none>"

    def create(self):
        name, unranked = self.name, f"memref<{spelt('*', self.array.dtype)}>"
        sides = {f"{name}_side{axis}": side for axis, side in enumerate(self.box)}
        return f"""{constants(**sides)}
          %{name}_any = memref.cast %{name} : {self.type} to {unranked}
          %{name}_map = nvgpu.tma.create.descriptor %{name}_any box[%{", %".join(sides)}]
            : {unranked} -> {self.map}"""

    def view(self, offset):
        return f"%{self.name}_tile = memref.view %shared[{offset}][] : {BYTES} to {self.tile}"

    def load(self, at, barrier="%full[%c0]"):
        operands = f"%{self.name}_map[{at}], {barrier} to %{self.name}_tile"
        return f"nvgpu.tma.async.load {operands} : {self.map}, {GROUP} -> {self.tile}"

    def store(self, at):
        operands = f"%{self.name}_tile to %{self.name}_map[{at}]"
        return f"nvgpu.tma.async.store {operands} : {self.tile} -> {self.map}"


@dataclass
class Program:
    tensors: list[Tensor]
    body: str
    threads: int = 1
    declarations: str = ""

    @property
    def text(self):
        arguments = ", ".join(f"%{each.name}: {each.type}" for each in self.tensors)
        maps = "\n".join(each.create() for each in self.tensors)
        return f"""{self.declarations}
        func.func @main({arguments}) {{
          {constants(c0=0, c1=1, c2=2, c32=32, c128=128, threads=self.threads)}
          %even = arith.constant false
          %odd = arith.constant true
          %size = arith.constant 65536 : i32
          {maps}
          gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
              threads(%t, %ty, %tz) in (%sx = %threads, %sy = %c1, %sz = %c1)
              dynamic_shared_memory_size %size {{
            %shared = gpu.dynamic_shared_memory : {BYTES}
            %full = nvgpu.mbarrier.create -> {GROUP}
            %is_first = arith.cmpi eq, %t, %c0 : index
            nvgpu.mbarrier.init %full[%c0], %c1, predicate = %is_first : {GROUP}
            nvgpu.mbarrier.init %full[%c1], %c1, predicate = %is_first : {GROUP}
            nvvm.fence.mbarrier.init
            gpu.barrier
            {self.body}
            gpu.terminator
          }}
          return
        }}"""

    def run(self, *changes, **options):
        """The last tensor, afterwards."""
        tw.run(self.changed(changes), *(each.array for each in self.tensors), **options)
        return self.tensors[-1].array

    def fails(self, message, *changes):
        return expect_fault(self.changed(changes), message, *(each.array for each in self.tensors))

    def changed(self, changes):
        text = self.text
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        return text


EXPECT = f"nvgpu.mbarrier.arrive.expect_tx %full[%c0], %bytes : {GROUP}"
WAIT = f"nvgpu.mbarrier.try_wait.parity %full[%c0], %even, %c1 : {GROUP}"


def copy(x, y, source=(0, 0), target=(0, 0), offset=1024):
    """One thread loads a box of x, and stores the same bytes as a box of y."""
    corners = {
        f"{side}{axis}": at[axis]
        for side, at in [("x", source), ("y", target)]
        for axis in range(len(at))
    }
    x_at, y_at = (", ".join(f"%{n}" for n in reversed(corners) if n[0] == side) for side in "xy")
    start = constants(offset=offset, bytes=x.bytes, **corners), x.view("%offset"), y.view("%offset")
    return Program(
        [x, y], "\n".join([*start, EXPECT, x.load(x_at), WAIT, y.store(y_at), COMMIT, DRAIN])
    )


def plain_copy(shape=(8, 16), box=(8, 16), swizzle=16, **options):
    x, y = (Tensor(name, numbers(shape, F16), box, swizzle) for name in "xy")
    return copy(x, y, **options)


@pytest.mark.parametrize("swizzle", SWIZZLES)
@pytest.mark.parametrize("dtype", [F16, BF16, E4M3, I8, I32, F32, ml_dtypes.float8_e8m0fnu])
def test_a_load_swizzles_and_a_store_undoes_it(dtype, swizzle):
    shape = 16, swizzle // np.dtype(dtype).itemsize
    x = Tensor("x", numbers(shape, dtype), shape, swizzle)
    same, raw = (
        copy(x, Tensor("y", np.zeros_like(x.array), shape, s)).run() for s in (swizzle, 16)
    )
    assert same.tobytes() == x.array.tobytes()
    chunks = x.array.view(U8).reshape(-1, 8, 16)  # in lines of 128 bytes
    expected = [line[np.arange(8) ^ i % (swizzle // 16)] for i, line in enumerate(chunks)]
    assert raw.tobytes() == np.array(expected).tobytes()


@pytest.mark.parametrize(("oob", "fill"), [("zero", 0), ("nan", np.nan)])
@pytest.mark.parametrize("corner", [(0, 0), (3, 4), (-2, -4), (40, 0)])
def test_a_load_past_an_edge_is_padded(corner, oob, fill):
    x = Tensor("x", numbers((5, 12), F32), (8, 16), oob=oob)
    padded, (row, column) = np.pad(x.array, 48, constant_values=fill), np.add(corner, 48)
    found = copy(x, Tensor("y", np.ones((8, 16), F32), (8, 16)), source=corner).run()
    assert_array_equal(found, padded[row : row + 8, column : column + 16])


def test_a_store_past_an_edge_is_dropped():
    x = Tensor("x", numbers((2, 4, 16), I8), (2, 4, 16))
    y, expected = Tensor("y", np.zeros((3, 5, 32), I8), x.box), np.zeros((3, 5, 32))
    expected[2:, 3:, 16:] = x.array[:1, :2]
    assert_array_equal(copy(x, y, (0, 0, 0), (2, 3, 16)).run(), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (8, 12)}, "rows must be a multiple of 16 bytes, not 24"),
        ({"box": (8, 4)}, "a box's rows must be a multiple of 16 bytes, not 8"),
        ({"shape": (0, 16)}, "sizes must be from 1"),
        ({"shape": (128,)}, "of one rank"),
        ({"shape": (64,), "box": (64,), "swizzle": 32, "source": (0,), "target": (0,)}, "exceed"),
        ({"offset": 64}, "not aligned to 128 bytes"),
        ({"offset": 128, "swizzle": 32}, "not aligned to 256 bytes"),
        ({"source": (0, 4)}, "start at a multiple of 16 bytes"),
        ({"source": (2**31, 0)}, "fit in 32 bits"),
        ({"target": (-1, 0)}, "negative coordinate"),
    ],
)
def test_what_tma_refuses(options, message):
    plain_copy(**options).fails(message)


TILE = plain_copy().tensors[0].tile
READ = f"%h = memref.load %x_tile[%c1, %c1] : {TILE}\n"
WRITE = f"%z = arith.constant 1.0 : f16\nmemref.store %z, %x_tile[%c1, %c1] : {TILE}\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (WAIT, READ + WAIT, "which nvgpu.tma.async.load at line"),
        (WAIT, "", "nothing orders it after a wait for that phase of mbarrier 0"),
        ("%even, %c1", "%odd, %c1", "may never end"),
        (WAIT, WAIT + "\n" + WRITE, "with no nvvm.fence.proxy"),
        (EXPECT, WRITE + EXPECT, "with no nvvm.fence.proxy"),
        (DRAIN, WRITE + DRAIN, "which nvgpu.tma.async.store at line"),
        (DRAIN, "", "the workgroup ends with this in flight"),
        (COMMIT, "", "the workgroup ends with this in flight"),
        ("wait_group 0", "wait_group 1", "its group of stores by thread 0"),
        ("%bytes = arith.constant 256", "%bytes = arith.constant 0", "does not expect these 256"),
        ("%bytes = arith.constant 256", "%bytes = arith.constant 240", "gets 16 more"),
        ("%bytes = arith.constant 256", "%bytes = arith.constant 272", "and 16 bytes"),
        ("%x_side0 = arith.constant 8", "%x_side0 = arith.constant 4", "a box [4, 16] of f16"),
        ("to %x_tile :", "to %x_tile multicast_mask = %all :", "needs a cluster"),
    ],
    ids=lambda text: text[-24:],
)
def test_mistakes_around_a_copy(old, new, message):
    plain_copy().fails(message, old, new, "%even =", "%all = arith.constant 3 : i16\n%even =")


def test_what_is_allowed_around_a_copy():
    assert plain_copy().run(WAIT, f"{WAIT}\n{WRITE}{FENCE}", DRAIN, READ + DRAIN)[1, 1] == 1
    plain_copy().run(EXPECT, "", WAIT, f"{EXPECT}\n{WAIT}")  # the bytes come before they are due


def test_a_load_is_waited_for_before_the_end():
    program = plain_copy()
    program.body = program.body.partition(WAIT)[0]
    assert "tma.async.load" in str(program.fails("ends with this in flight"))


def test_a_declared_global_holds_zeros_or_else_is_the_dynamic_memory():
    def show(name, size):
        return f"""%{name} = memref.get_global @{name} : memref<{size}xi32, 3>
          %{name}s = memref.reinterpret_cast %{name} to offset: [0], sizes: [2], strides: [1]
            : memref<{size}xi32, 3> to memref<2xi32, 3>
          %{name}1 = memref.load %{name}s[%c1] : memref<2xi32, 3>
          gpu.printf "%d ", %{name}1 : i32
        """

    declarations = """memref.global "private" @own : memref<2xi32, 3>
      memref.global "private" @alias : memref<0xi32, 3>"""
    store = f"""%words = memref.view %shared[%c0][] : {BYTES} to memref<2xi32, {SPACE}>
      memref.store %size, %words[%c1] : memref<2xi32, {SPACE}>
    """
    text = Program([], store + show("own", 2) + show("alias", 0), 1, declarations).text
    assert printed(text) == "0 65536 "
    expect_fault(text.replace(store, ""), "uninitialized memory")
    expect_fault(
        text.replace(
            "@own : memref<2xi32, 3>\n      mem", "@own : memref<2xi32, 3> = uninitialized\nmem"
        ),
        "uninitialized memory",
    )


def batch_text(batch, name, operands):
    """The results are %NAME0, %NAME1 and so on."""
    total = str(types.from_dtype(batch.instruction.c.element))
    struct = f"!llvm.struct<({', '.join([total] * batch.sums)})>"
    a = ["i64"] if batch.instruction.a.is_in_shared_memory else ["i32"] * 4
    signature = ", ".join([total] * batch.sums * (not batch.from_zero) + [*a, "i64"] * batch.steps)
    ptx = batch.ptx.replace("\n", r"\0A")
    call = f"""%{name} = llvm.inline_asm has_side_effects "{ptx}", "{batch.constraints}"
      {", ".join(operands)} : ({signature}) -> {struct}"""
    fields = (f"%{name}{i} = llvm.extractvalue %{name}[{i}] : {struct}" for i in range(batch.sums))
    return "\n".join([call, *fields])


ROW = "t floordiv 32 * 16 + t mod 32 floordiv 4"
RELEASE = f"""scf.if %is_elected {{
  %token = nvgpu.mbarrier.arrive %empty[%slot] : {GROUP} -> !nvgpu.mbarrier.token
}}"""
ACQUIRE = f"nvgpu.mbarrier.try_wait.parity %full[%slot], %this, %c1 : {GROUP}"
RECLAIM = f"nvgpu.mbarrier.try_wait.parity %empty[%slot], %last, %c1 : {GROUP}"
MEET = "nvvm.barrier id = %id number_of_threads = %count"
PRODUCT = "// the product"


def gemm(x, w, swizzle=128, a_in_registers=False):
    """y = x @ w.T for 128 rows: two consumer warpgroups, a producer warp, and two stages."""
    (n, k), size = w.shape, x.itemsize
    depth, steps = swizzle // size, swizzle // 32
    record = hopper.wgmma(n, x.dtype, w.dtype, a_in_registers=a_in_registers)
    batch = hopper.Batch(record, steps, from_zero=False)
    total, sums = types.from_dtype(record.c.element), range(batch.sums)
    x = Tensor("x", x, (128, depth), 16 if a_in_registers else swizzle)
    w = Tensor("w", w, (n, depth), swizzle)
    y = Tensor("y", np.zeros((len(x.array), n), record.c.element), (64, n))

    def descriptor(name, offset):
        return f"""%{name}_at = affine.apply
            affine_map<(at, group) -> ((at + {offset}) floordiv 16)>(%address, %group)
          %{name}_low = arith.index_cast %{name}_at : index to i64
          %{name} = arith.ori %{name}_low, %mode : i64"""

    def register(name, step, i):
        byte = f"({ROW} + {i % 2 * 8}) * {swizzle} + t mod 4 * 4 + {step * 32 + i // 2 * 16}"
        return f"""%{name}_at = affine.apply affine_map<(t, at) -> (at + {byte})>(%t, %x_at)
          %{name}_bytes = vector.load %shared[%{name}_at] : {BYTES}, vector<4xi8>
          %{name} = llvm.bitcast %{name}_bytes : vector<4xi8> to i32"""

    factors, operands = [], [f"%sum{i}" for i in sums]
    for step in range(steps):
        names = [f"a{step}_{i}" for i in range(4 if a_in_registers else 1)]
        if a_in_registers:
            factors += [register(name, step, i) for i, name in enumerate(names)]
        else:
            factors.append(descriptor(names[0], f"group * {64 * swizzle} + {step * 32}"))
        factors.append(descriptor(f"b{step}", x.bytes + step * 32))
        operands += [f"%{name}" for name in (*names, f"b{step}")]
    stores = [
        f"""%row{i} = affine.apply affine_map<(t) -> (({ROW}) mod 64 + {i // 2 % 2 * 8})>(%t)
        %column{i} = affine.apply affine_map<(t) -> (t mod 4 * 2 + {i % 2 + i // 4 * 8})>(%t)
        memref.store %sums#{i}, %y_tile[%row{i}, %column{i}] : {y.tile}"""
        for i in sums
    ]
    stage = """%slot = arith.remui %stage, %c2 : index
      %lap = arith.divui %stage, %c2 : index
      %this = arith.index_cast %lap : index to i1
      %last = arith.xori %this, %odd : i1
      %x_at = arith.muli %slot, %slot_bytes : index"""
    mode = np.uint64(Descriptor(0, 16, 8 * swizzle, swizzle).bits).astype(np.int64)
    totals, newline = ", ".join([str(total)] * batch.sums), "\n"
    body = f"""
      {constants(stages=-(-k // depth), depth=depth, warps=8, producer=256, slot_bytes=20480)}
      {constants(bytes=x.bytes + w.bytes, x_bytes=x.bytes)}
      %mode = arith.constant {mode} : i64
      %empty = nvgpu.mbarrier.create -> {GROUP}
      nvgpu.mbarrier.init %empty[%c0], %warps, predicate = %is_first : {GROUP}
      nvgpu.mbarrier.init %empty[%c1], %warps, predicate = %is_first : {GROUP}
      gpu.barrier
      %is_consumer = arith.cmpi ult, %t, %producer : index
      %lane = gpu.lane_id
      %is_elected = arith.cmpi eq, %lane, %c0 : index
      scf.if %is_consumer {{
        nvvm.setmaxregister increase 232
        %group = arith.divui %t, %c128 : index
        %zero = arith.constant {"0.0" if record.c.element == F32 else "0"} : {total}
        %sums:{batch.sums} = scf.for %stage = %c0 to %stages step %c1
            iter_args({", ".join(f"%sum{i} = %zero" for i in sums)}) -> ({totals}) {{
          {stage}
          %base = memref.extract_aligned_pointer_as_index %shared : {BYTES} -> index
          %address = arith.addi %base, %x_at : index
          {ACQUIRE}
          {newline.join(factors)}
          {PRODUCT}
          {batch_text(batch, "d", operands)}
          {RELEASE}
          scf.yield {", ".join(f"%d{i}" for i in sums)} : {totals}
        }}
        %y_at = affine.apply affine_map<(group) -> (40960 + group * {y.bytes})>(%group)
        {y.view("%y_at")}
        {newline.join(stores)}
        {FENCE}
        %number = arith.addi %group, %c1 : index
        %id = arith.index_cast %number : index to i32
        %count = arith.constant 128 : i32
        {MEET}
        %member = arith.remui %t, %c128 : index
        %is_leader = arith.cmpi eq, %member, %c0 : index
        scf.if %is_leader {{
          %top = affine.apply affine_map<(group) -> (group * 64)>(%group)
          {y.store("%c0, %top")}
          {COMMIT}
          {DRAIN}
        }}
      }} else {{
        scf.if %is_elected {{
          scf.for %stage = %c0 to %stages step %c1 {{
            {stage}
            %w_at = arith.addi %x_at, %x_bytes : index
            %k = arith.muli %stage, %depth : index
            {x.view("%x_at")}
            {w.view("%w_at")}
            {RECLAIM}
            nvgpu.mbarrier.arrive.expect_tx %full[%slot], %bytes : {GROUP}
            {x.load("%k, %c0", "%full[%slot]")}
            {w.load("%k, %c0", "%full[%slot]")}
          }}
        }}
      }}"""
    return Program([x, w, y], body, threads=288)


@pytest.mark.parametrize("a_in_registers", [False, True])
@pytest.mark.parametrize(
    ("a", "b", "swizzle"),
    [
        (BF16, BF16, 128),
        (F16, F16, 32),
        (E4M3, E5M2, 64),
        (I8, I8, 128),
        (U8, I8, 32),
        (I8, U8, 64),
    ],
)
def test_a_pipelined_gemm(a, b, swizzle, a_in_registers):
    k = 5 * swizzle // a.itemsize - 16 // a.itemsize
    x, w = numbers((101, k), a), numbers((16, k), b, seed=1)
    found = gemm(x, w, swizzle, a_in_registers).run()
    assert_array_equal(found, x.astype(np.float64) @ w.astype(np.float64).T)


@pytest.mark.parametrize(("format", "dtype"), [("bf16", BF16), ("e4m3", E4M3), ("e5m2", E5M2)])
def test_sums_are_those_of_the_chip(format, dtype):
    random = np.random.default_rng(0)
    x, w = (random.normal(size=(rows, 256)).astype(dtype) for rows in (128, 8))
    expected = tw.dot(*np.broadcast_arrays(x[:, None], w), 0, format=format, numerics="h100")
    assert_array_equal(gemm(x, w).run(numerics="h100"), expected)
    assert (gemm(x, w).run() != expected).any()


def small_gemm(a_in_registers=False):
    return gemm(numbers((128, 80), F16), numbers((8, 80), F16), 32, a_in_registers)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ((ACQUIRE, "", RELEASE, f"{ACQUIRE}\n{RELEASE}"), "race on workgroup memory"),
        ((RECLAIM, ""), "too many arrivals"),
        ((RELEASE, "", PRODUCT, RELEASE), "which llvm.inline_asm at line"),
        ((RELEASE, ""), "wave 8: waiting in nvgpu.mbarrier.try_wait.parity"),
        (("%last, %c1", "%this, %c1"), "deadlock"),
        (("%warps = arith.constant 8", "%warps = arith.constant 4"), "too many arrivals"),
        ((FENCE, ""), "with no nvvm.fence.proxy"),
        ((MEET, ""), "this asynchronous read by wave"),
        (("%group, %c1 : index", "%c0, %c1 : index"), "more than the 128 threads"),
        (("(%address, %group)", "(%address, %t)"), "different descriptors"),
        (("ult, %t, %producer", "ule, %t, %producer"), "only 1 of the 128 threads"),
        (("%base, %x_at", "%x_at, %c0"), "do not lie in one buffer"),
        (("wait_group.sync.aligned 0", "wait_group.sync.aligned 1"), "unsupported"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_mistakes_in_a_pipeline(changes, message):
    small_gemm().fails(message, *changes)


def test_one_warp_can_release_a_stage_only_for_wgmma():
    """A warpgroup's `wgmma` ends for all its warps at once, but their own loads do not."""
    once = "%warps = arith.constant 8", "%warps = arith.constant 2"
    by_leader = "%lane = gpu.lane_id", "%lane = arith.remui %t, %c128 : index"
    assert_array_equal(small_gemm().run(*once, *by_leader), small_gemm().run())
    small_gemm(a_in_registers=True).fails(
        "and the read by wave 1, in vector.load", *once, *by_leader
    )


def test_a_fence_may_follow_the_barrier():
    assert_array_equal(small_gemm().run(FENCE, "", MEET, f"{MEET}\n{FENCE}"), small_gemm().run())


def test_warpgroups_in_lockstep_start_from_zero_and_wrap():
    record = hopper.wgmma(8, I8, I8, a_in_registers=True)
    first, second = (hopper.Batch(record, 1, from_zero) for from_zero in (True, False))
    a, fields = ["%ones"] * 4, Descriptor(0, 128, 0, 16).bits
    text = Program(
        [],
        f"""%one = arith.constant dense<1> : vector<256xi8>
        vector.store %one, %shared[%c0] : {BYTES}, vector<256xi8>
        {FENCE}
        gpu.barrier
        %group = arith.divui %t, %c128 : index
        %factor = affine.apply affine_map<(group) -> ((group + 1) * 0x01010101)>(%group)
        %ones = arith.index_cast %factor : index to i32
        %top = arith.constant 0x7FFFFFFF : i32
        %base = memref.extract_aligned_pointer_as_index %shared : {BYTES} -> index
        %bits = affine.apply affine_map<(at) -> (at floordiv 16 + {fields})>(%base)
        %b = arith.index_cast %bits : index to i64
        {batch_text(first, "d", [*a, "%b"])}
        {batch_text(second, "e", [*["%top"] * 4, *a, "%b"])}
        gpu.printf "%d %d ", %d3, %e0 : i32, i32""",
        threads=256,
    ).text
    found = np.array(printed(text).split(), int).reshape(2, 128, 2)
    assert_array_equal(found, [[[sum, sum - 2**31 - 1]] * 128 for sum in (32, 64)])
    expect_fault(text.replace("i64", "i32"), "these are not the registers")


WGMMA_WAIT = "nvvm.wgmma.wait.group.sync.aligned 0"


def warpgroup_product(a, b):
    x, w = Tensor("x", a, a.shape, 128), Tensor("w", b, (64, 64), 128)
    rows = len(a)
    y = Tensor("y", np.zeros((rows, 128), F32), (8, 8))
    left, right = (f"<tensor = memref<{shape}xf16, 3>>" for shape in (f"{rows}x64", "64x128"))
    sums, describe = f"<fragmented = vector<{rows}x128xf32>>", "nvgpu.warpgroup.generate.descriptor"
    body = f"""{constants(bytes=x.bytes + 2 * w.bytes, c64=64, first=16384, second=24576)}
      {x.view("%c0")}
      scf.if %is_first {{
        {EXPECT}
        {x.load("%c0, %c0")}
        {w.view("%second")}
        {w.load("%c64, %c0")}
      }}
      {w.view("%first")}
      scf.if %is_first {{ {w.load("%c0, %c0")} }}
      {WAIT}
      %a = {describe} %x_tile, %x_map : {x.tile}, {x.map} -> {left}
      %b = {describe} %w_tile, %w_map : {w.tile}, {w.map} -> {right}
      %0 = nvgpu.warpgroup.mma.init.accumulator -> {sums}
      %1 = nvgpu.warpgroup.mma %a, %b, %0 {{transposeB}} : {left}, {right}, {sums} -> {sums}
      %2 = nvgpu.warpgroup.mma %a, %b, %1 {{transposeB}} : {left}, {right}, {sums} -> {sums}
      {WGMMA_WAIT}
      nvgpu.warpgroup.mma.store %2, %y : {sums} to {y.type}"""
    return Program([x, w, y], body, threads=128)


def test_the_warpgroup_ops():
    a, b = numbers((128, 64), F16), numbers((64, 128), F16, seed=1)
    program, expected = warpgroup_product(a, b), 2 * a.astype(F32) @ b.astype(F32)
    assert_array_equal(program.run(), expected)
    program.fails("these sums are still in flight", WGMMA_WAIT, "")
    program.fails("ends with this in flight", WGMMA_WAIT, "", "store %2", "store %1")
    program.run(WGMMA_WAIT, "", "{transposeB}", "{transposeB, waitGroup = 0}")
    program.fails("which nvgpu.tma.async.load", WAIT, "")


def test_other_assembly_is_unsupported():
    expect_fault(main('llvm.inline_asm has_side_effects "exit;", "" : () -> ()'), "unsupported")
