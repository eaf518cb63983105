"""What gfx1250 needs that LLVM 22.1 does not give it."""

# After a WMMA, some VALU instructions must pass before its registers are touched. LLVM 22.1 does
# not count `v_dual_*` as touching them (its PR 183573), so there must be none.
NO_DUAL_ISSUE = "-amdgpu-enable-vopd=0"

# The first access to memory of a kernel must stand outside any clause. This is the sequence that
# later LLVMs begin with (PRs 208467 and 216897). The hardware passes nothing in s[64:65].
_ENTRY = (
    ("s_mov_b64 s[64:65], 0", [0xBEC00180]),
    ("v_nop", [0x7E000000]),
    ("global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE", [0xEE174040, 0x00040000, 0]),
    ("v_nop", [0x7E000000]),  # whatever follows cannot join the prefetch
)
_WORDS = [word for _, words in _ENTRY for word in words]

# As machine words: llvmlite has no assembler for AMDGPU, and LLVM might move inline assembly.
ENTRY_PROLOGUE = f"prologue [{len(_WORDS)} x i32] [{', '.join(f'i32 {w}' for w in _WORDS)}]"
ENTRY_LISTING = (
    "".join(f"\t.long\t{word}\n" for word in _WORDS),
    "".join(f"\t{instruction}\n" for instruction, _ in _ENTRY),
)
