"""Random weights in any format of the catalog, also those that `quantize` does not make."""

import numpy as np

import tilewright as tw
from tilewright.formats.catalog import FLOAT_FORMATS, FORMATS
from tilewright.formats.dtypes import E8M0

WITH_PLANES = [name for name, format in FLOAT_FORMATS.items() if not format.is_plain]


def fitting_k(format, k):
    return k + -k % FORMATS[format].k_multiple


def random_planes(format, n, k, seed=0):
    random, planes = np.random.default_rng([seed, n, k]), {}
    for name, plane in FORMATS[format].planes.items():
        shape = plane.shape(n, k)
        if plane.type.kind in "iu":
            numbers = random.integers(0, 1 << plane.bits, shape, np.uint8).view(plane.type)
        elif name == "elements":
            numbers = random.standard_normal(shape)
        else:
            signs = 1 if plane.type == E8M0 else random.choice([-1, 1], shape)
            numbers = signs * np.exp2(random.uniform(-5, 2, shape))
        planes[name] = np.asarray(numbers).astype(plane.type)
    return planes


def random_weights(format, n, k, seed=0, **changes):
    return tw.Weights.from_parts(format, **random_planes(format, n, k, seed) | changes)


def shuffled_groups(k, group, seed=0):
    """A `g_idx`, as GPTQ's activation order gives it."""
    return np.random.default_rng(seed).permutation(np.arange(k) // group).astype(np.int32)


def contents(w):
    """Equal only for weights that are the same bit for bit."""
    arrays = w.planes | ({} if w.g_idx is None else {"g_idx": w.g_idx})
    return w.format, {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}


def words(codes, axis):
    """Eight 4-bit codes in each, lowest first, as GPTQ packs them."""
    eights = np.moveaxis(codes, axis, -1).astype(np.uint32)
    eights = eights.reshape(*eights.shape[:-1], -1, 8) << np.arange(0, 32, 4, dtype=np.uint32)
    return np.moveaxis(eights.sum(-1, np.uint32).view(np.int32), -1, axis)
