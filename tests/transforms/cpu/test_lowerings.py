"""What the CPU rewrites leave alone. The kernel tests run what they produce."""

import pytest

from tilewright.dialects.printing import to_text
from tilewright.transforms.cpu.contractions import ContractToMultiplyAdds
from tilewright.transforms.cpu.float_extension import ExpandFloatExtension
from tilewright.transforms.cpu.fp4_lookup import ByteShuffle, LookUpFp4
from tilewright.transforms.cpu.transfers import SplitTransfers
from tilewright.transforms.cpu.transposes import TransposeByQuads
from tilewright.transforms.rewrite import apply_rewrites

from support.ir import read

ARGUMENTS = """%i: index, %p: f32, %row: vector<4xf32>, %tile: vector<4x4xf32>, %mask: vector<4xi1>,
    %half: vector<4x4xf16>, %thin: vector<3x4xf32>, %cube: vector<4x4x4xf32>,
    %flat: memref<?xf32>, %matrix: memref<?x?xf32>, %gaps: memref<?xf32, strided<[2]>>,
    %tensor: tensor<8xf32>, %fp4: vector<8xf4E2M1FN>"""


def contract(rhs_map="k, n", kind="add", operand="%tile", type="vector<4x4xf32>"):
    maps = ", ".join(f"affine_map<(m, n, k) -> ({map})>" for map in ("m, k", rhs_map, "m, n"))
    return f"""vector.contract {{indexing_maps = [{maps}], kind = #vector.kind<{kind}>,
        iterator_types = ["parallel", "parallel", "reduction"]}}
        {operand}, {operand}, %tile : {type}, {type} into vector<4x4xf32>"""


CONTRACT, TRANSFERS = ContractToMultiplyAdds(has_fma=True), SplitTransfers()
EXTEND, LOOK_UP = ExpandFloatExtension(converts_f16=True), LookUpFp4(ByteShuffle("unused", 32))
READ, SWAP = "vector.transfer_read", "{permutation_map = affine_map<(i, j) -> (j, i)>}"


@pytest.mark.parametrize(
    "rewrite, op, reason",
    [
        (CONTRACT, contract(kind="maxnumf"), "not added"),
        (CONTRACT, contract(rhs_map="n, k"), "not indexed"),
        (CONTRACT, contract(operand="%half", type="vector<4x4xf16>"), "not widened"),
        (TRANSFERS, f"{READ} %tensor[%i], %p : tensor<8xf32>, vector<4xf32>", "not a memref"),
        (TRANSFERS, f"{READ} %flat[%i], %p, %mask : memref<?xf32>, vector<4xf32>", "masked"),
        (
            TRANSFERS,
            f"{READ} %matrix[%i, %i], %p {SWAP} : memref<?x?xf32>, vector<4x4xf32>",
            "follow",
        ),
        (TRANSFERS, f"{READ} %matrix[%i, %i], %p : memref<?x?xf32>, vector<4xf32>", "rank"),
        (TRANSFERS, f"{READ} %gaps[%i], %p : memref<?xf32, strided<[2]>>, vector<4xf32>", "contig"),
        (
            TransposeByQuads(),
            "vector.transpose %thin, [1, 0] : vector<3x4xf32> to vector<4x3xf32>",
            "of 4",
        ),
        (
            TransposeByQuads(),
            "vector.transpose %cube, [1, 0, 2] : vector<4x4x4xf32> to vector<4x4x4xf32>",
            "matrix",
        ),
        (EXTEND, "arith.extf %row : vector<4xf32> to vector<4xf64>", "to f32"),
        (EXTEND, "arith.extf %half : vector<4x4xf16> to vector<4x4xf32>", "an instruction"),
        (LOOK_UP, "arith.extf %half : vector<4x4xf16> to vector<4x4xf32>", "from fp4"),
        (LOOK_UP, "arith.extf %fp4 : vector<8xf4E2M1FN> to vector<8xf32>", "from words"),
    ],
)
def test_refusals(rewrite, op, reason):
    module = read(f"func.func @f({ARGUMENTS}) {{ %0 = {op} \n return }}")
    before, reasons = to_text(module), []
    apply_rewrites(module, [rewrite], lambda op, why: reasons.append(why))
    assert to_text(module) == before
    assert len(reasons) == 1
    assert reason in reasons[0]
