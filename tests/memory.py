"""Measures what an evaluation allocates."""

import mlx.core as mx


def peak_bytes_of(build):
    mx.synchronize()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(build())
    return mx.get_peak_memory() - before
