"""Vector ops on 2-D tiles become ops on the matrix fragments of a GPU's tensor cores.

`groups` finds what must convert together, and `fragments` gives each value its roles. Neither
knows which ops will be written: that is up to an emitter, `wmma` or `mma_sync`, which
`conversion` drives.
"""

from xdsl.ir import Operation

from tilewright.transforms.gpu.vector_to_gpu.conversion import convert_groups
from tilewright.transforms.gpu.vector_to_gpu.mma_sync import MmaSync
from tilewright.transforms.gpu.vector_to_gpu.transposes import fold_transposes_into_reads
from tilewright.transforms.gpu.vector_to_gpu.wmma import Wmma
from tilewright.transforms.rewrite import Pass, Remark


def convert_vector_to_gpu(*, use_nvgpu: bool = False) -> Pass:
    """Turn contracts and elementwise ops on 2-D vectors, with the transfers and loops around
    them, into gpu.subgroup_mma ops, or with use-nvgpu into nvgpu.mma.sync.

        %a = vector.transfer_read %A[%i, %k]         %a = gpu.subgroup_mma_load_matrix  "AOp"
        %b = vector.transfer_read %B[%k, %j]         %b = gpu.subgroup_mma_load_matrix  "BOp"
        %c = arith.constant dense<0.0>         ->    %c = gpu.subgroup_mma_constant_matrix  "COp"
        %d = vector.contract %a, %b, %c              %d = gpu.subgroup_mma_compute %a, %b, %c
        vector.transfer_write %d, %D[%i, %j]         gpu.subgroup_mma_store_matrix %d, %D[%i, %j]

    Ops that are connected by vectors convert whole or not at all. They convert if:

    - each is a transfer, contract, transpose, splat, extension, `scf.for` argument or elementwise
      op with an MMA form, on fixed-size 2-D vectors, and none is masked;
    - transfers stay in bounds, on a memref of the vector's own element type whose last stride is
      1. One of the tile's strides is 1, the other is static and from 0 to 2^31 - 1, and the rows
      that a write covers don't overlap;
    - contracts are sums over one loop of a matrix product, in any layout. No product feeds a
      factor, and no factor is wider than the accumulator or of another kind;
    - elements are f16, f32, f64 or i32. Integer factors are i8, extended so as to show their sign;
    - no tile but a splat crosses into a `gpu.launch`, and no address, scalar or enclosing branch
      plainly depends on the lane. Beyond that, the lanes of a subgroup are assumed to agree.

    First, and whether or not its group converts, a read whose only user transposes it takes the
    transpose into its map. Such a read moves down only past ops that write nothing.

    With `use_nvgpu`, each lane holds its part of a tile in plain vectors. A group then needs a
    contract that some mma.sync divides, and may hold slices. Strides may be dynamic, but the rows
    of a write must be contiguous. No transpose is folded first.
    """

    def run(root: Operation, remark: Remark) -> None:
        if not use_nvgpu:
            fold_transposes_into_reads(root)
        convert_groups(root, MmaSync() if use_nvgpu else Wmma(), remark)

    return Pass("convert-vector-to-gpu", run)
