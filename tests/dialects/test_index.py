from tilewright.dialects import index

from support.ir import assert_round_trips
from support.snippets import assert_both_reject, function

FORMS = {
    "index.bool.constant": ["true", "{a.b} false"],
    "index.constant": ["-5", "{a.b} 9223372036854775807"],
    "index.casts": ["%index : index to si8"],
    "index.castu": ["%i32 : i32 to index"],
    "index.cmp": [f"{predicate}(%index, %index)" for predicate in index.Predicate],
    "index.sizeof": [""],
}


def test_every_op_round_trips():
    lines = [
        f"%r{n}.{k} = {op.name} {form}"
        for n, op in enumerate(index.DIALECT.operations)
        for k, form in enumerate(FORMS.get(op.name, ["%index, %index"]))
    ]
    assert_round_trips(function("\n".join(lines)))


def test_a_cast_needs_an_index():
    assert_both_reject(function("index.casts %i8 : i8 to i16"), "must be index")
