"""Outside programs and files that tests compare against."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def missing(what):
    """CI must have every oracle. Elsewhere the test is skipped."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


def program(name):
    return shutil.which(name) or missing(name)


def shared(relative):
    """A path in the folder of outside test files that lies beside the checkout."""
    path = ROOT.parent / "shared" / relative
    return path if path.exists() else missing(f"../shared/{relative}")


def run(name, *arguments, stdin=""):
    """The standard output of a program that must succeed."""
    command = [program(name), *map(str, arguments)]
    result = subprocess.run(command, input=stdin, text=True, capture_output=True, timeout=300)
    assert result.returncode == 0, f"{name} exited with {result.returncode}\n{result.stderr}"
    return result.stdout


def mlir_opt(text, *flags):
    return run("mlir-opt-22", *flags, stdin=text)
