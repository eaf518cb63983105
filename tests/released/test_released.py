"""The files in this folder were stored by an earlier release. They must open for good.

Never rewrite them. `values.npz` holds what that release computed from them.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright.torch import quantize_

HERE = Path(__file__).parent
VALUES = dict(np.load(HERE / "values.npz"))
WEIGHTS = sorted(VALUES.keys() - {"x", "y"})


@pytest.fixture(scope="module")
def unpickled():
    return pickle.loads((HERE / "objects.pickle").read_bytes())


def assert_computes_as_before(model):
    assert_allclose(model(torch.from_numpy(VALUES["x"])).detach(), VALUES["y"], atol=1e-5)


@pytest.mark.parametrize("name", WEIGHTS)
def test_saved_weights(name):
    assert_array_equal(tw.load(HERE / "weights.safetensors", name).dequantize(), VALUES[name])


@pytest.mark.parametrize("name", WEIGHTS)
def test_pickled_weights(unpickled, name):
    assert_array_equal(unpickled["weights"][name].dequantize(), VALUES[name])


def test_a_pickled_kernel(unpickled):
    assert ".entry up" in unpickled["kernel"].emit("asm")


def test_a_state_dict():
    model = torch.nn.Sequential(torch.nn.Linear(40, 8))
    quantize_(model, "mxfp4", "mxint8")
    model.load_state_dict(torch.load(HERE / "state.pt"))
    assert_computes_as_before(model)


def test_a_pickled_model():
    assert_computes_as_before(torch.load(HERE / "model.pt", weights_only=False))


def test_a_saved_difference(command):
    status, output, _ = command("check", "--replay", HERE / "difference.json")
    assert status == 1 and "differs" in output
