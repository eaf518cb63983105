"""Attention for one new token, which reads each head of the cache once for all of its queries.

The softmax is the online one: each block of keys rescales the sums to the largest score so far.
"""

from functools import partial
from math import gcd, inf
from operator import add

import numpy as np
from xdsl.dialects.builtin import ModuleOp, f32, i32
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.formats.arrays import CACHE_LINE
from tilewright.formats.panels import PANEL
from tilewright.ir import types
from tilewright.kernels.arguments import argument_types
from tilewright.kernels.cpu.reductions import reduced, sum_of_each
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.runtime.token_kernels import Attention

_BLOCK = 32  # keys. With their values and the next block, they stay in the L1 cache
_LOWEST = float(np.finfo(np.float32).min)


def build_attention(spec: Attention, schedule: Schedule) -> ModuleOp:
    module = ModuleOp([])
    b = Builder(InsertPoint.at_end(module.body.block))
    with b.function(spec.name, argument_types(spec.arguments())) as given:
        heads = given["batch"] * given["heads"]
        with b.loop("head", given["thread"], heads, given["threads"]) as head:
            _Head(b, spec, schedule, given, head).write()
    return module


class _Head:
    def __init__(
        self, b: Builder, spec: Attention, schedule: Schedule, given: dict[str, Value], head: Value
    ) -> None:
        self.b, self.spec, self.given, self.head = b, spec, given, head
        self.has_fma, self.length = schedule.has_fma, given["length"]
        self.lanes = gcd(spec.key_size, schedule.lanes, PANEL)
        heads = given["batch"] * given["heads"]
        self.keys = b.view(given["keys"], [heads, given["capacity"], spec.key_size])
        self.values = b.view(given["values"], [heads, given["capacity"], spec.value_size])
        self.q = b.view(given["q"], [heads, spec.group, spec.key_size])
        self.y = b.view(given["y"], [heads, spec.group, spec.value_size])
        self.largest = b.stack_buffer(f32, spec.group, self.lanes)  # the same in each lane
        self.total = b.stack_buffer(f32, spec.group, self.lanes)  # yet to be added across lanes
        self.weights = b.stack_buffer(f32, _BLOCK)

    def write(self) -> None:
        b, head, size = self.b, self.head, self.spec.value_size
        for name, cache in ("key", self.keys), ("value", self.values):
            new = b.load(self.given[name], [head * cache.shape[2]], cache.shape[2])
            b.store(new, cache, [head, self.length - 1, 0])
        with b.loop("query", 0, self.spec.group) as query:
            self._start(query)
        with (
            b.loop("first", 0, self.length, _BLOCK) as first,
            b.loop("query", 0, self.spec.group) as query,
        ):
            self._score(query, first)
            self._add_values(query, first, self._weigh(query))
        with b.loop("query", 0, self.spec.group) as query:
            total = reduced(b, add, b.load(self.total, [query, 0], self.lanes))
            divisor = b.select(b.compare("oeq", total, 0.0), b.constant(1.0, f32), total)
            sums = b.load(self.y, [head, query, 0], size)
            y = b.binary("arith.divf", sums, b.broadcast(divisor, size))
            b.store(y, self.y, [head, query, 0])

    def _start(self, query: Value) -> None:
        """The sink is a first score, which has no value."""
        b, lanes = self.b, self.lanes
        place = self.head % self.given["heads"] * self.spec.group + query
        sink = b.broadcast(b.load(self.given["sinks"], [place]), lanes)
        largest = b.binary("arith.maxnumf", sink, _LOWEST)
        b.store(largest, self.largest, [query, 0])
        b.store(self._exp(sink - largest) * (1 / lanes), self.total, [query, 0])
        b.store(b.zeros(f32, self.spec.value_size), self.y, [self.head, query, 0])

    def _score(self, query: Value, first: Value) -> None:
        """Into `weights`, with -inf past the last key."""
        b, lanes = self.b, self.lanes
        products = b.stack_buffer(f32, lanes, lanes)
        starts = range(0, self.spec.key_size, lanes)
        q = [b.load(self.q, [self.head, query, start], lanes) for start in starts]

        def multiply(row: Value, index: Value) -> list[Value]:
            sums, row = b.zeros(f32, lanes), b.min(row + index, self.length - 1)
            for start, part in zip(starts, q, strict=True):
                key = b.load(self.keys, [self.head, row, start], lanes).to_float(f32)
                sums = b.multiply_add(part, key, sums, self.has_fma)
            b.store(sums, products, [index, 0])
            return []

        with b.loop("offset", 0, _BLOCK, lanes) as offset:
            row = first + offset
            b.fold("key", (0, lanes, 1), [], lambda index: multiply(row, index), unroll=True)
            scores = sum_of_each(b, [b.load(products, [index, 0], lanes) for index in range(lanes)])
            if self.spec.has_mask:
                mask = b.view(self.given["mask"], [self.given["batch"], self.length])
                at = self.head // self.given["heads"], row
                scores += b.extract(b.read(mask, at, 1, lanes), 0)
            left = b.broadcast(b.min(self.length - row, lanes).cast("index_cast", i32), lanes)
            is_key = b.constant(range(lanes), types.vector(i32, lanes)) < left
            b.store(b.select(is_key, scores, -inf), self.weights, [offset])

    def _weigh(self, query: Value) -> Value:
        """Turns scores into weights, and gives the factor by which all earlier ones shrink."""
        b, lanes = self.b, self.lanes
        largest = earlier = b.load(self.largest, [query, 0], lanes)
        for offset in range(0, _BLOCK, lanes):
            largest = b.combine("maxnumf", largest, b.load(self.weights, [offset], lanes))
        largest = b.broadcast(reduced(b, partial(b.combine, "maxnumf"), largest), lanes)
        factor = self._exp(earlier - largest)

        def weigh(offset: Value, total: Value) -> list[Value]:
            weights = self._exp(b.load(self.weights, [offset], lanes) - largest)
            b.store(weights, self.weights, [offset])
            return [total + weights]

        shrunk = b.load(self.total, [query, 0], lanes) * factor
        (total,) = b.fold("offset", (0, _BLOCK, lanes), [shrunk], weigh)
        b.store(total, self.total, [query, 0])
        b.store(largest, self.largest, [query, 0])
        return b.extract(factor, 0)

    def _add_values(self, query: Value, first: Value, factor: Value) -> None:
        b, size, at = self.b, self.spec.value_size, (self.head, query, 0)

        def add_value(index: Value, sums: Value) -> list[Value]:
            self._prefetch(first + _BLOCK, query * _BLOCK + index)
            value = b.load(self.values, [self.head, first + index, 0], size).to_float(f32)
            weight = b.broadcast(b.load(self.weights, [index]), size)
            return [b.multiply_add(weight, value, sums, self.has_fma)]

        shrunk = b.load(self.y, at, size) * b.broadcast(factor, size)
        (sums,) = b.fold("value", (0, b.min(self.length - first, _BLOCK), 1), [shrunk], add_value)
        b.store(sums, self.y, at)

    def _prefetch(self, first: Value, turn: Value) -> None:
        """A share of the next block, so that memory is busy during all the turns on this one."""
        line = CACHE_LINE // self.spec.cache.itemsize
        for cache in self.keys, self.values:
            share = -(-cache.shape[2] // self.spec.group)
            for offset in range(0, share, line):
                self.b.prefetch(cache, [self.head, first, turn * share + offset])

    def _exp(self, x: Value) -> Value:
        return self.b.value("math.exp", [x], x.type)
