"""Redirecting the uses of a value, in time that doesn't depend on how wide its users are."""

from typing import Any, cast

from xdsl.ir import Attribute, SSAValue, SSAValues

_WIDE = 32  # operands


def replace_uses(old: SSAValue[Any], new: SSAValue[Any]) -> None:
    """As `replace_all_uses_with`, which copies all operands of a user for each one that changes."""
    for use in list(old.uses):
        user = use.operation
        if len(user.operands) > _WIDE:
            if not isinstance(user._operands, _Operands):
                user._operands = cast(SSAValues, _Operands(user._operands))
            cast(_Operands, user._operands)[use.index] = new
            old.remove_use(use)
            new.add_use(use)
    old.replace_all_uses_with(new)


class _Operands(list[SSAValue]):
    """xDSL's tuple of operands, but changeable in place."""

    @property
    def types(self) -> tuple[Attribute, ...]:
        return tuple(operand.type for operand in self)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return SSAValues(found) if isinstance(index, slice) else found

    def __eq__(self, other: Any) -> bool:
        return tuple(self) == tuple(other)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))
