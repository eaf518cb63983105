"""The vector ops in tests/dialects/vector/*.txt, one a line, whose operands are named by type."""

import re

from support.oracles import ROOT

_CONTAINERS = {"v": "vector", "m": "memref", "t": "tensor"}
_NAMED_TYPES = {
    "i": "index",
    "strided": "memref<8x8xf32, strided<[16, 2], offset: ?>>",
    "padded": "memref<8x8xf32, strided<[16, 1], offset: ?>>",
    "mapped": "memref<8x8xf32, affine_map<(i, j)[s] -> (i * s + j)>>",
    "rows": "memref<?x?xvector<4xf32>>",
    "tensor_rows": "tensor<?x?xvector<4xf32>>",
    "tiles": "memref<?xvector<2x4xf32>>",
    "complexes": "memref<?xcomplex<f32>>",
    "unranked": "memref<*xf32>",
    "complex": "complex<f32>",
}
_MAPS = """
#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>
#id = affine_map<(k) -> (k)>
#none = affine_map<(k) -> ()>
#swap = affine_map<(i, j) -> (j, i)>
#repeat = affine_map<(i, j) -> (0, i)>
#matmul = {indexing_maps = [#mk, #kn, #mn], iterator_types = ["parallel", "parallel", "reduction"]}
#dot = {indexing_maps = [#id, #id, #none], iterator_types = ["reduction"]}
"""


def _type(name):
    """`v2xS4xf32` is vector<2x[4]xf32>, `mDxi8` is memref<?xi8>, and `f32` is itself."""
    if name in _NAMED_TYPES or name[0] not in _CONTAINERS:
        return _NAMED_TYPES.get(name, name)
    inner = re.sub(r"S(\d+)", r"[\1]", name[1:]).replace("Dx", "?x")
    return f"{_CONTAINERS[name[0]]}<{inner}>"


def in_function(line):
    """Every named value is an argument. Numbered values are the line's own."""
    names = sorted(set(re.findall(r"%([a-z]\w*)", line)))
    arguments = ", ".join(f"%{name}: {_type(name)}" for name in names)
    return f"{_MAPS}func.func @f({arguments}) {{\n{line}\nreturn\n}}"


def lines(name):
    text = (ROOT / "tests/dialects/vector" / name).read_text()
    return [line for line in text.splitlines() if line and not line.startswith("//")]
