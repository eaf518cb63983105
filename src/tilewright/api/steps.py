"""Kernels on arrays that stay in place, as steps of a sequence. The caller keeps the arrays."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

import numpy as np

from tilewright.api.gemvs import Product, kernel_for
from tilewright.api.host import compiling
from tilewright.formats.arrays import address
from tilewright.formats.dtypes import Array
from tilewright.formats.weights import Weights, panels_of
from tilewright.runtime.cache import cached_object
from tilewright.runtime.host_kernel import task_count, work_of
from tilewright.runtime.loader import LoadedObject
from tilewright.runtime.sequence import Step
from tilewright.runtime.threads import setting_up
from tilewright.runtime.token_kernels import Attention, Elementwise, Rows

# Far less than a lone call needs, since the threads are still spinning from the step before.
_WORK_PER_THREAD = 250_000
COPY = ""  # the body that gives %x itself
_RANK = 3  # of an elementwise kernel's loop nest


def gemv_step(x: Array, product: Product, y: Array, threads: int) -> Step:
    """x, y and any bias are dense float32, and `kernel_for` has a kernel for them."""
    (m, k), n = x.shape, y.shape[1]
    kernel = kernel_for(product, x.dtype, m, k)
    assert kernel is not None
    arrays = {**panels_of(product.w).buffers, "x": x, "y": y, "bias": product.bias}
    words = {name: address(array) for name, array in arrays.items() if array is not None}
    words |= {"m": m, "n": n, "k": k}
    threads = min(threads, work_of(m, n, k) // _WORK_PER_THREAD or 1)
    arguments = {name: words.get(name, 0) for name in kernel.parameters}
    return Step(kernel.address, arguments, threads, task_count(m, n, threads))


def weight_words(w: Weights) -> list[int]:
    """What a GEMV's step takes after x. Other weights of that shape and format may be put there."""
    panels = panels_of(w)
    names = "w", *(plane.buffer for plane in panels.format.side_planes)
    return [address(panels.buffers[name]) for name in names]


def elementwise_step(body: str, inputs: Sequence[Array], y: Array) -> Step | None:
    """`body` computes %y from %x, %a and %b. None if the arrays' strides are too irregular."""
    order = sorted(range(y.ndim), key=lambda axis: -y.strides[axis])  # as y lies in memory
    arrays = [each.transpose(order) for each in (*(np.broadcast_to(x, y.shape) for x in inputs), y)]
    axes = _merged_axes(arrays, y.ndim)
    if not axes or axes[-1][-1] != 1:
        axes.append((1, *[1] * len(arrays)))
    return _loop_nest(body, arrays, axes, sums_rows=False)


def sum_step(x: Array, y: Array) -> Step | None:
    """Along the last axis, which y has with a size of 1."""
    if x.strides[-1] != x.itemsize:
        return None
    axes = [*_merged_axes([x, y], x.ndim - 1), (x.shape[-1], 1, 1)]
    return _loop_nest(COPY, [x, y], axes, sums_rows=True)


def _merged_axes(arrays: Sequence[Array], rank: int) -> list[tuple[int, ...]]:
    """The leading axes, as few as can be: each a size, and then a stride for each array."""
    axes: list[tuple[int, ...]] = []
    for axis, size in enumerate(arrays[0].shape[:rank]):
        strides = tuple(array.strides[axis] // array.itemsize for array in arrays)
        if size == 1:
            continue
        if axes and axes[-1][1:] == tuple(size * stride for stride in strides):
            size *= axes.pop()[0]
        axes.append((size, *strides))
    return axes


def _loop_nest(
    body: str, arrays: Sequence[Array], axes: list[tuple[int, ...]], *, sums_rows: bool
) -> Step | None:
    if len(axes) > _RANK:
        return None
    padding = [(1, *[0] * len(arrays))] * (_RANK - len(axes))
    sizes, *strides = zip(*padding, *axes, strict=True)
    inputs = tuple(Rows(x.dtype, each[-1]) for x, each in zip(arrays[:-1], strides, strict=False))
    parameters = ", ".join(f"%{name}: f32" for name in "xab"[: len(inputs)])
    result = "%y" if body else "%x"
    function = f"func.func @each({parameters}) -> f32 {{\n{body}\nreturn {result} : f32\n}}"
    spec = Elementwise(function, inputs, arrays[-1].dtype, sums_rows)
    words = *map(address, arrays), *(stride for each in strides for stride in each[:-1]), *sizes
    names = (argument.name for argument in spec.arguments())
    return Step(_loaded(spec).entry_address, dict(zip(names, words, strict=True)))


def attention_step(spec: Attention, arrays: Mapping[str, Array], threads: int) -> Step:
    """`arrays` are those that are the same for each token. The first arguments are left to fill."""
    batch, heads = arrays["key"].shape[:2]
    words = {name: address(array) for name, array in arrays.items()}
    words |= {"batch": batch, "heads": heads}
    arguments = {argument.name: words.get(argument.name, 0) for argument in spec.arguments()}
    return Step(_loaded(spec).entry_address, arguments, min(threads, batch * heads), batch * heads)


@cache
def _loaded(spec: Attention | Elementwise) -> LoadedObject:
    with setting_up:
        return LoadedObject(cached_object(repr(spec), partial(_compile, spec)), spec.name, None)


def _compile(spec: Attention | Elementwise) -> bytes:
    with compiling():
        from tilewright.targets.cpu.host import host_cpu
        from tilewright.targets.cpu.token_kernels import token_object

        return token_object(spec, *host_cpu())
