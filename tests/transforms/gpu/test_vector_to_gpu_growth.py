import pytest

from tilewright.transforms.gpu.vector_to_gpu import convert_vector_to_gpu
from tilewright.transforms.rewrite import ignore_remark

from support.growth import calls_made
from support.ir import read
from support.mma_snippets import (
    V,
    contract,
    function,
    load,
    store,
)


def _chain(size):
    steps = (contract(f"%v{n + 1}", f"%x, %x, %v{n}", layout="mk nk mn") for n in range(size))
    return function(load("%x"), load("%v0"), *steps, store(f"%v{size}"))


def _reads_then_users(size):
    users = (
        f"%t{n} = vector.transpose %v{n}, [1, 0] : {V} to {V}\n"
        f"%s{n} = arith.addf %t{n}, %sum{n} : {V}\n%sum{n + 1} = arith.negf %s{n} : {V}\n"
        for n in range(size)
    )
    reads = (load(f"%v{n}") for n in range(size))
    return function(load("%sum0"), *reads, *users, store(f"%sum{size}"))


def _wide_loop(size):
    each, types = range(size), ", ".join([V] * size)
    return function(
        *(load(f"%x{n}") for n in each),
        f"%r:{size} = scf.for %k = %c0 to %i step %c1",
        f" iter_args({', '.join(f'%a{n} = %x{n}' for n in each)}) -> ({types}) {{\n",
        *(f"%y{n} = arith.negf %a{n} : {V}\n" for n in each),
        f"scf.yield {', '.join(f'%y{n}' for n in each)} : {types} }}\n",
        *(store(f"%r#{n}") for n in each),
    )


@pytest.mark.parametrize("program", [_chain, _reads_then_users, _wide_loop])
def test_work_grows_linearly(program):
    def calls(size):
        module = read(program(size))
        count = calls_made(convert_vector_to_gpu().run, module, ignore_remark)
        assert not any(op.name.startswith("vector.") for op in module.walk())
        return count

    assert calls(200) < 4.2 * calls(50)
