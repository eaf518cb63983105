func.func private @fibonacci(%n: i32) -> i32 {
  %one = arith.constant 1 : i32
  %small = arith.cmpi sle, %n, %one : i32
  cf.cond_br %small, ^done(%n : i32), ^recur
^done(%result: i32):
  return %result : i32
^never:
  cf.br ^done(%one : i32)
^recur:
  %a = arith.subi %n, %one : i32
  %b = arith.subi %a, %one : i32
  %x = call @fibonacci(%a) : (i32) -> i32
  %y = call @fibonacci(%b) : (i32) -> i32
  %sum = arith.addi %x, %y : i32
  cf.br ^done(%sum : i32)
}

func.func @"pick \22one\22"(%flag: i8, %a: f16, %b: vector<2x3xi1>) -> (f16, vector<2x3xi1>, i8) {
  %twice = arith.addf %a, %a : f16
  cf.switch %flag : i8, [default: ^out(%a : f16), -1: ^out(%twice : f16), 3: ^out(%a : f16)]
^out(%x: f16):
  return %x, %b, %flag : f16, vector<2x3xi1>, i8
}

func.func @main() {
  %c0 = index.constant 0
  %c1 = index.constant 1
  %c3 = index.constant 3
  %ten = arith.constant 10 : i32
  %f = func.constant @fibonacci : (i32) -> i32
  %fib = func.call_indirect %f(%ten) : (i32) -> i32
  vector.print %fib : i32

  %flag = arith.constant -1 : i8
  %half = arith.constant 1.5 : f16
  %mask = vector.create_mask %c1, %c3 : vector<2x3xi1>
  %p:3 = call @"pick \22one\22"(%flag, %half, %mask)
      : (i8, f16, vector<2x3xi1>) -> (f16, vector<2x3xi1>, i8)
  vector.print %p#0 : f16
  vector.print %p#1 : vector<2x3xi1>
  vector.print %p#2 : i8
  vector.print str "100%s \"sure\" \\ \0A"

  %w:2 = scf.while (%n = %ten, %count = %c0) : (i32, index) -> (index, i32) {
    %zero = arith.constant 0 : i32
    %more = arith.cmpi sgt, %n, %zero : i32
    scf.condition(%more) %count, %n : index, i32
  } do {
  ^body(%count: index, %n: i32):
    %three = arith.constant 3 : i32
    %less = arith.subi %n, %three : i32
    %next = index.add %count, %c1
    scf.yield %less, %next : i32, index
  }
  vector.print %w#0 : index
  vector.print %w#1 : i32

  %low = arith.constant 100 : i8
  %high = arith.constant 160 : i8
  %step = arith.constant 20 : i8
  scf.for unsigned %i = %low to %high step %step : i8 {
    vector.print %i : i8
  }
  scf.for %i = %c0 to %c3 step %c1 {
    %s = scf.index_switch %i -> index
    case 0 { scf.yield %c3 : index }
    case 2 { scf.yield %c0 : index }
    default {
      %r = scf.execute_region -> index {
        %odd = index.cmp eq(%i, %c1)
        cf.cond_br %odd, ^join(%c1 : index), ^join(%c3 : index)
      ^join(%v: index):
        scf.yield %v : index
      }
      scf.yield %r : index
    }
    vector.print %s : index
  }
  %sum = scf.parallel (%i, %j) = (%c0, %c1) to (%c3, %c3) step (%c1, %c1) init (%c1) -> index {
    %product = index.mul %i, %j
    scf.reduce(%product : index) {
    ^add(%a: index, %b: index):
      %c = index.add %a, %b
      scf.reduce.return %c : index
    }
  }
  %negative = index.sub %c0, %sum
  %floor = index.floordivs %negative, %c3
  %signed = index.casts %floor : index to i16
  vector.print %signed : i16
  return
}
