"""The `vector` dialect."""

from xdsl.ir import Dialect

from tilewright.dialects.vector.attributes import (
    ADD,
    CombiningKind,
    CombiningKindAttr,
    IteratorType,
    IteratorTypeAttr,
    PrintPunctuation,
    PrintPunctuationAttr,
)
from tilewright.dialects.vector.contraction import ContractionOp, FMAOp, OuterProductOp
from tilewright.dialects.vector.elements import (
    POISON_INDEX,
    BroadcastOp,
    ExtractOp,
    FromElementsOp,
    InsertOp,
    StepOp,
    ToElementsOp,
    VectorScaleOp,
)
from tilewright.dialects.vector.masks import ConstantMaskOp, CreateMaskOp, MaskOp, YieldOp
from tilewright.dialects.vector.memory import (
    CompressStoreOp,
    ExpandLoadOp,
    GatherOp,
    LoadOp,
    MaskedLoadOp,
    MaskedStoreOp,
    ScatterOp,
    StoreOp,
    TypeCastOp,
)
from tilewright.dialects.vector.output import PrintOp
from tilewright.dialects.vector.reductions import MultiDimReductionOp, ReductionOp, ScanOp
from tilewright.dialects.vector.reshaping import (
    BitCastOp,
    DeinterleaveOp,
    InterleaveOp,
    ShapeCastOp,
    ShuffleOp,
    TransposeOp,
    interleaved,
)
from tilewright.dialects.vector.shapes import Dim, dims_of, vector_of
from tilewright.dialects.vector.slices import (
    ExtractStridedSliceOp,
    InsertStridedSliceOp,
    ScalableExtractOp,
    ScalableInsertOp,
    i64_array,
    i64_values,
)
from tilewright.dialects.vector.traits import MaskableOp
from tilewright.dialects.vector.transfers import Transfer, TransferReadOp, TransferWriteOp
from tilewright.ir.types import is_scalable

__all__ = [
    "ADD",
    "DIALECT",
    "POISON_INDEX",
    "BitCastOp",
    "BroadcastOp",
    "CombiningKind",
    "CombiningKindAttr",
    "CompressStoreOp",
    "ConstantMaskOp",
    "ContractionOp",
    "CreateMaskOp",
    "DeinterleaveOp",
    "Dim",
    "ExpandLoadOp",
    "ExtractOp",
    "ExtractStridedSliceOp",
    "FMAOp",
    "FromElementsOp",
    "GatherOp",
    "InsertOp",
    "InsertStridedSliceOp",
    "InterleaveOp",
    "IteratorType",
    "IteratorTypeAttr",
    "LoadOp",
    "MaskOp",
    "MaskableOp",
    "MaskedLoadOp",
    "MaskedStoreOp",
    "MultiDimReductionOp",
    "OuterProductOp",
    "PrintOp",
    "PrintPunctuation",
    "PrintPunctuationAttr",
    "ReductionOp",
    "ScalableExtractOp",
    "ScalableInsertOp",
    "ScanOp",
    "ScatterOp",
    "ShapeCastOp",
    "ShuffleOp",
    "StepOp",
    "StoreOp",
    "ToElementsOp",
    "Transfer",
    "TransferReadOp",
    "TransferWriteOp",
    "TransposeOp",
    "TypeCastOp",
    "VectorScaleOp",
    "YieldOp",
    "dims_of",
    "i64_array",
    "i64_values",
    "interleaved",
    "is_scalable",
    "vector_of",
]

DIALECT = Dialect(
    "vector",
    [
        *(ContractionOp, OuterProductOp, FMAOp),
        *(BroadcastOp, ExtractOp, InsertOp, FromElementsOp, ToElementsOp, StepOp, VectorScaleOp),
        *(ConstantMaskOp, CreateMaskOp, YieldOp, MaskOp),
        *(
            LoadOp,
            StoreOp,
            MaskedLoadOp,
            ExpandLoadOp,
            MaskedStoreOp,
            CompressStoreOp,
            GatherOp,
            ScatterOp,
            TypeCastOp,
        ),
        PrintOp,
        *(ReductionOp, MultiDimReductionOp, ScanOp),
        *(TransposeOp, ShapeCastOp, BitCastOp, ShuffleOp, InterleaveOp, DeinterleaveOp),
        *(ExtractStridedSliceOp, InsertStridedSliceOp, ScalableExtractOp, ScalableInsertOp),
        *(TransferReadOp, TransferWriteOp),
    ],
    [CombiningKindAttr, IteratorTypeAttr, PrintPunctuationAttr],
)
