"""The attributes on declarations for which `codegen/steps.py` writes a body."""

KERNEL = "tw.kernel"  # it calls the kernel of this name,
NUMBER = "tw.number"  # which has this place among the program's
SPREAD = "tw.spread"  # it runs the function of this name as tasks of the thread pool
ENTRY = "tw.entry"  # it calls the function of this name for Python
