"""Reading weights from files."""

from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from tilewright.errors import Error
from tilewright.formats.arrays import is_whole
from tilewright.formats.catalog import Array
from tilewright.formats.weights import Weights, plain_weights

_PLAIN_DTYPES = ("F32", "F16", "BF16")

# A .npy header is a Python literal, and NumPy lets out whatever using a damaged one raises.
_HEADER_ERRORS = (ArithmeticError, LookupError, RecursionError, SyntaxError, TokenError, TypeError)


def load(
    path: str | PathLike[str], name: str | None = None, *, expert: int | None = None
) -> Weights:
    """Read a matrix from a .safetensors or .npy file, with its values as stored.

    `name` picks the tensor of a safetensors file that holds several. `expert` picks one matrix of a
    stack [E, N, K].
    """
    if not isinstance(path, str | PathLike):
        raise Error(f"path must be a file name, not {type(path).__name__}")
    file = Path(path)
    if file.suffix.lower() == ".npy":
        if name is not None:
            raise Error(f"{file} holds one unnamed array, so it has no tensor {name!r}")
        array = read_npy(file)
        return plain_weights(_matrix(array, array.shape, expert, str(file)), str(file))

    with _reading(file, "safetensors"), safe_open(file, framework="numpy") as tensors:
        name = _tensor_name(file, name, tensors.keys())
        what = f"tensor {name!r} of {file}"
        stored = tensors.get_slice(name)
        if stored.get_dtype() not in _PLAIN_DTYPES:
            raise Error(
                f"{what} has dtype {stored.get_dtype()}: "
                f"only {', '.join(_PLAIN_DTYPES)} tensors can be loaded"
            )
        shape = tuple(stored.get_shape())
        # Slicing reads one expert alone, but the library cannot slice an empty tensor.
        source = stored if all(shape) else tensors.get_tensor(name)
        return plain_weights(_matrix(source, shape, expert, what), what)


def read_npy(path: Path) -> Array:
    """Map a .npy file into memory. Nothing is unpickled."""
    with _reading(path, ".npy"), np.errstate(over="raise"):
        try:
            array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except _HEADER_ERRORS:
            raise ValueError("its header is not valid") from None
    if array.dtype.kind == "V" and array.dtype.names is None:
        raise Error(
            f"{path} holds bytes of no type, which is how NumPy saves bfloat16 and the narrower "
            "floats: save the array as float32"
        )
    return array


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        path.open("rb").close()  # names the cause better than the readers do
        yield
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except (SafetensorError, ValueError, OverflowError) as error:
        raise Error(f"{path} is damaged, cut short or not a {kind} file: {error}") from None


def _tensor_name(path: Path, name: str | None, names: list[str]) -> str:
    if name is None and len(names) == 1:
        return names[0]
    if name is None:
        examples = "".join(f", such as {first!r}" for first in names[:1])
        raise Error(f"{path} holds {len(names)} tensors: name one{examples}")
    if name not in names:
        near = " or ".join(map(repr, get_close_matches(str(name), names)))
        raise Error(f"{path} has no tensor {name!r}" + (near and f": did you mean {near}?"))
    return name


def _matrix(tensor: Any, shape: tuple[int, ...], expert: int | None, what: str) -> Any:
    if expert is None:
        if len(shape) != 2:
            hint = ": choose an expert" if len(shape) == 3 else ""
            raise Error(f"{what} has shape {shape}, but weights have 2 dimensions{hint}")
        return tensor[:]
    if len(shape) != 3:
        raise Error(f"{what} has shape {shape}, so it is not a stack of experts [E, N, K]")
    if not is_whole(expert) or not 0 <= expert < shape[0]:
        raise Error(f"{what} holds {shape[0]} experts, so there is no expert {expert!r}")
    return tensor[int(expert)]
