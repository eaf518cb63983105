"""Rewrites for every GPU: matrix fragments, distribution across lanes, and kernel outlining."""
