"""The stride that matrix loads and asynchronous copies need."""

from xdsl.dialects.builtin import AffineMapAttr, MemRefType, StridedLayoutAttr


def has_unit_last_stride(type: MemRefType) -> bool:
    if isinstance(type.layout, StridedLayoutAttr):
        return tuple(type.layout.get_strides()[-1:]) in ((), (1,))
    if isinstance(type.layout, AffineMapAttr) and (layout := type.layout.data).num_dims:
        origin, symbols = [0] * layout.num_dims, [2] * layout.num_symbols
        return layout.eval([*origin[1:], 1], symbols)[-1] - layout.eval(origin, symbols)[-1] == 1
    return True
