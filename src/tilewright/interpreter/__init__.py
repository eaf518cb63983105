"""What each op means, in NumPy.

All threads of a workgroup run in lockstep. Every value has a leading axis of lanes, one per thread,
which has length 1 while the threads agree.
"""
