"""Op definitions, syntax and verifiers.

Each dialect module holds a `DIALECT`: xDSL's ops where they follow MLIR 22, and ours elsewhere.
Other layers import op classes from here, never from xDSL.
"""
