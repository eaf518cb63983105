"""The operands of a kernel, for any pair of formats."""

from dataclasses import dataclass

import numpy as np

import tilewright as tw
from tilewright.formats.slicing import as_variant
from tilewright.formats.weights import panels_of, plain_weights
from tilewright.runtime.signature import Linear

from support.float64 import assert_matches, normal, varied
from support.planes import fitting_k, random_weights


@dataclass
class Layer:
    spec: Linear
    x: np.ndarray
    w: tw.Weights
    bias: np.ndarray | None

    @classmethod
    def random(cls, spec, m, n, k):
        x_type, rng = spec.arguments()[0].dtype, np.random.default_rng([m, n, k])
        if spec.weights.is_integer:
            x, w = (rng.integers(0, 256, (rows, k), np.uint8) for rows in (m, n))
            x, w = x.view(x_type), plain_weights(w.view(spec.weights.element), "w")
            bias = rng.integers(-(2**31), 2**31, n, np.int32)
        else:
            name, k = spec.weights.name, fitting_k(spec.weights.name, k)
            is_made = spec.weights.is_made_by_quantize
            w = tw.quantize(varied(n, k), name) if is_made else random_weights(name, n, k)
            x, bias = normal(m, k).astype(x_type), normal(n)
        return cls(spec, x, w, bias if spec.bias else None)

    @property
    def shape(self):
        return len(self.x), *self.w.shape

    @property
    def inputs(self):
        bias = {} if self.bias is None else {"bias": self.bias}
        return {"x": self.x, **as_variant(panels_of(self.w), self.spec.weights).buffers, **bias}

    def assert_matches(self, y):
        x, bias = self.x, 0 if self.bias is None else self.bias
        if self.spec.weights.is_integer:
            expected = (x.astype(np.int64) @ self.w.elements.T + bias).astype(np.int32)
            return np.testing.assert_array_equal(y, expected, strict=True)
        if self.spec.quantizes_x:
            x = tw.quantize(x, self.spec.activations.name).dequantize()
        return assert_matches(y, x, self.w, bias)
