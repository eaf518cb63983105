"""MLIR's own tests, which are not part of this project. `make conformance` runs this folder."""

from pathlib import Path

import pytest

from support.mlir_tests import LIT_FILES, PROGRAMS
from support.oracles import ROOT


def pytest_addoption(parser):
    parser.addoption("--llvm", type=Path, help="a checkout of llvm-project 22.1")


def pytest_configure(config):
    llvm = config.getoption("--llvm")
    root = llvm.expanduser().resolve() / "mlir/test" if llvm else ROOT.parent / "shared/upstream"
    for path in *(file.path for file in LIT_FILES), *PROGRAMS:
        if not (root / path).is_file():
            raise pytest.UsageError(
                f"{root / path} is missing. Name a checkout of llvm-project 22.1:"
                " make conformance LLVM=path/to/llvm-project"
            )
    config.mlir_tests = root


@pytest.fixture
def mlir_tests(pytestconfig):
    return pytestconfig.mlir_tests
