"""MLX's quantization formats in NumPy, from their definitions."""

from dataclasses import dataclass

import ml_dtypes
import mlx.core as mx
import numpy as np

from arrays import from_numpy, to_numpy


@dataclass(frozen=True)
class Format:
    mode: str
    bits: int
    group_size: int

    @property
    def name(self):
        return f"{self.mode}-{self.bits}-{self.group_size}"

    def tables(self, rng, shape, dtype=mx.float32):
        """Random ones, for a weight of this shape."""
        *rows, columns = shape
        octets = rng.integers(0, 256, (*rows, columns * self.bits // 8), np.uint8)
        groups = (*rows, columns // self.group_size)
        if self.mode == "mxfp8":
            octets[octets & 0x7F == 0x7F] = 1  # NaN, which quantizing never gives
        words = mx.array(octets.view(np.uint32))
        if self.mode == "affine":
            step = 2.0**-self.bits
            return [words, *(from_numpy(rng.uniform(-s, s, groups), dtype) for s in (step, 1))]
        low, high = {"nvfp4": (0, 60), "mxfp4": (122, 128), "mxfp8": (116, 122)}[self.mode]
        return [words, mx.array(rng.integers(low, high, groups, np.uint8))]

    def codes(self, words):
        octets = np.ascontiguousarray(words, np.uint32).view(np.uint8)
        stream = np.unpackbits(octets, axis=-1, bitorder="little")
        digits = stream.reshape(*stream.shape[:-1], stream.shape[-1] // self.bits, self.bits)
        return (digits @ 2 ** np.arange(self.bits)).astype(np.uint8)

    def dequantize(self, words, scales, biases=0.0):
        codes = self.codes(words)
        if self.mode != "affine":
            code = ml_dtypes.float8_e4m3fn if self.bits == 8 else ml_dtypes.float4_e2m1fn
            scale = ml_dtypes.float8_e4m3fn if self.mode == "nvfp4" else ml_dtypes.float8_e8m0fnu
            codes, scales = codes.view(code), scales.view(scale)
        scales, biases = (
            np.repeat(np.broadcast_to(a, scales.shape).astype(np.float64), self.group_size, -1)
            for a in (scales, biases)
        )
        return codes.astype(np.float64) * scales + biases

    def weight_of(self, tables):
        return self.dequantize(*map(to_numpy, tables))


AFFINE = Format("affine", 4, 64)
FORMATS = [
    *(Format("affine", bits, size) for bits in (1, 2, 3, 4, 5, 6, 8) for size in (32, 64, 128)),
    Format("mxfp4", 4, 32),
    Format("mxfp8", 8, 32),
    Format("nvfp4", 4, 16),
]
