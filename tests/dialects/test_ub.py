from support.ir import assert_round_trips


def test_every_op_round_trips():
    assert_round_trips("""
    func.func @f() {
      %0 = ub.poison : vector<[4]xf32>
      %1 = ub.poison {a.b} <#ub.poison> : index
      ub.unreachable
    }""")
