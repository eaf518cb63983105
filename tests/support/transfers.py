"""MLIR lowers an n-D access only when it is a transfer."""

import re

_PLACE = r"(\S+\[[^]]*\])(?: \{.*\})?"
_TYPES = r" : (memref<.*>), (vector<((?:\d+x){2,})(\w+)>)"


def accesses_as_transfers(text):
    """Each `vector.load` and `vector.store` of rank 2 or more, as an equivalent transfer."""

    def inside(sizes):
        return f"{{in_bounds = [{', '.join(['true'] * sizes.count('x'))}]}}"

    def read(match):
        result, place, memref, vector, sizes, element = match.groups()
        pad = f"%pad_{result[1:]}"
        return (
            f"{pad} = ub.poison : {element}\n"
            f"{result} = vector.transfer_read {place}, {pad} {inside(sizes)} : {memref}, {vector}"
        )

    def write(match):
        value, place, memref, vector, sizes, _ = match.groups()
        return f"vector.transfer_write {value}, {place} {inside(sizes)} : {vector}, {memref}"

    text = re.sub(rf"(%\S+) = vector\.load {_PLACE}{_TYPES}", read, text)
    return re.sub(rf"vector\.store (\S+), {_PLACE}{_TYPES}", write, text)
