"""Our commands on MLIR's tests.

mlir-opt reprints our output before FileCheck reads it, so the names of values and aliases don't
matter. The order of ops does.
"""

import re

import pytest

from tilewright.cli.opt import main

from support.ir import file_check, upstream
from support.mlir_tests import LIT_FILES, PROGRAMS


def pytest_generate_tests(metafunc):
    if "chunk" in metafunc.fixturenames:
        cases = [
            pytest.param(file, chunk, id=f"{file.path}@{function}")
            for file in LIT_FILES
            for function, chunk in file.chunks(metafunc.config.mlir_tests)
            if function not in file.left_out
        ]
        metafunc.parametrize("file, chunk", cases)


def test_tilewright_opt(file, chunk, capsys, tmp_path):
    (path := tmp_path / "chunk.mlir").write_text(chunk)
    status = main(["-allow-unregistered-dialect", *file.flags.split(), str(path)])
    output, errors = capsys.readouterr()
    if expected := re.search(r"expected-error ?(?:@([+-]\d+))?", chunk):
        line = 1 + chunk.count("\n", 0, expected.start()) + int(expected[1] or 0)
        assert status == 1 and re.search(rf":{line}:\d+: error: ", errors), errors
        return
    assert status == 0, errors
    if file.flags:
        (reprinted,) = upstream([output], *file.cleanup.split())
        file_check(chunk, reprinted, reprint=False)
    else:
        ours, theirs = upstream([output, chunk])
        assert ours == theirs


@pytest.mark.parametrize("path", PROGRAMS)
def test_tilewright_run(path, mlir_tests, command):
    status, output, errors = command("run", mlir_tests / path, "--entry", PROGRAMS[path])
    assert status == 0, errors
    file_check((mlir_tests / path).read_text(), output, reprint=False)
