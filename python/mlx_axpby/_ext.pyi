"""Written by `make stubs` from the bindings."""

from typing import Any, TypeAlias

from mlx.core import Device, DeviceType, Dtype, Stream, ThreadLocalStream, array

#: An array, or anything that ``mx.array`` takes.
ArrayLike: TypeAlias = array | Any
StreamOrDevice: TypeAlias = Stream | ThreadLocalStream | Device | DeviceType | None

def axpby(
    x: ArrayLike,
    y: ArrayLike,
    alpha: float | array,
    beta: float | array,
    *,
    stream: StreamOrDevice = None,
) -> array:
    """
    ``alpha * x + beta * y`` in one pass, as ``fma(alpha, x, beta * y)``.

    ``x`` and ``y`` broadcast and promote as in MLX; integers and bool give float32.
    Half types are computed in float32 and rounded once. ``0 * NaN`` is NaN.

    ``alpha`` and ``beta`` are real numbers or one-element arrays, read as float32
    (float64 for a float64 result). Arrays get gradients, and a new value does not
    make ``mx.compile`` trace again.

    >>> ax.axpby(mx.array([1.0, 2.0]), mx.array([10.0, 20.0]), 2, 0.5)
    array([7, 14], dtype=float32)
    """

def affine(
    x: ArrayLike,
    mul: float | array = 1.0,
    add: float | array = 0.0,
    *,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    ``x * mul + add`` as one fused multiply-add in float32, rounded once.

    ``mul`` and ``add`` are as ``alpha`` is in ``axpby``. Integers and bool give
    float32. ``dtype`` picks another result: a float type, or uint8 or uint32, which
    are truncated and saturate, with 0 for NaN.

    >>> ax.affine(mx.array([-1.0, 0.5, 2.0]), 255, dtype=mx.uint8)
    array([0, 127, 255], dtype=uint8)
    """

def arccos(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Inverse cosine.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def arccosh(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Inverse hyperbolic cosine.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def arcsin(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Inverse sine.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def arcsinh(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Inverse hyperbolic sine.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def arctan(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Inverse tangent.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def arctanh(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Inverse hyperbolic tangent.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def erf(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    The error function.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def erfinv(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Inverse of the error function.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def expm1(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    ``exp(a) - 1``, accurate near 0.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def log(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Natural logarithm.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def log2(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Logarithm to base 2.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def log10(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Logarithm to base 10.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def log1p(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    ``log(1 + a)``, accurate near 0.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def rsqrt(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    ``1 / sqrt(a)``.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def sigmoid(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    ``1 / (1 + exp(-a))``.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def sqrt(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Square root.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. complex64 is passed to MLX's own op.
    """

def cos(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Cosine.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. It takes complex64 too.
    """

def cosh(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Hyperbolic cosine.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. It takes complex64 too.
    """

def exp(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    The exponential function.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. It takes complex64 too.
    """

def sin(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Sine.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. It takes complex64 too.
    """

def sinh(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Hyperbolic sine.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. It takes complex64 too.
    """

def tan(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Tangent.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. It takes complex64 too.
    """

def tanh(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """
    Hyperbolic tangent.

    Integers and bool give float32. Half types are computed in float32 and rounded
    once. It takes complex64 too.
    """

def abs(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """Absolute value. complex64 gives the modulus, as float32."""

def ceil(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """The least whole number that is not below ``a``."""

def floor(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """The greatest whole number that is not above ``a``."""

def negative(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """``-a``. Integers wrap, and bool is refused."""

def sign(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """-1, 0 or 1, and NaN for NaN. complex64 is passed to MLX's own op."""

def square(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """``a * a``. Integers wrap. complex64 is passed to MLX's own op."""

def logical_not(a: ArrayLike, /, *, stream: StreamOrDevice = None) -> array:
    """Whether ``a`` is zero, as bool."""

def conj(a: ArrayLike, *, stream: StreamOrDevice = None) -> array:
    """The complex conjugate. A real array is returned as it is."""

def conjugate(a: ArrayLike, *, stream: StreamOrDevice = None) -> array:
    """The complex conjugate. A real array is returned as it is."""

def round(a: ArrayLike, /, decimals: int = 0, *, stream: StreamOrDevice = None) -> array:
    """
    ``rint(a * 10**decimals) / 10**decimals``, with halves going to even.

    Where the scaling overflows the result is ``a``. Integers are rounded exactly.

    >>> ax.round(mx.array([0.125, 1000], mx.float16), 2)
    array([0.119995, 1000], dtype=float16)
    """

def powf(x: ArrayLike, exponent: float, *, stream: StreamOrDevice = None) -> array:
    """
    ``x ** exponent`` for a Python number, with the special cases of C's ``powf``.

    Integers and bool give float32. The gradient for exponent 0 is 0.

    >>> ax.powf(mx.array([4.0, -0.0, -1.0]), -0.5)
    array([0.5, inf, nan], dtype=float32)
    """

def elu(x: ArrayLike, alpha: float = 1.0, *, stream: StreamOrDevice = None) -> array:
    """
    ``x`` where it is positive, and ``alpha * expm1(x)`` elsewhere.

    Integers and bool give float32.

    >>> ax.elu(mx.array([2.0, -1e-8]))
    array([2, -1e-08], dtype=float32)
    """

def _unary_ops() -> list[str]: ...
def set_num_threads(n: int) -> None:
    """
    Set the most CPU threads that one op uses. Results do not depend on it.
    """

def get_num_threads() -> int:
    """
    The most CPU threads that one op uses.

    Unless ``set_num_threads`` or ``AXPBY_NUM_THREADS`` has set it, this is the
    number of processors that the process may run on.
    """

def _cpu_isa() -> str: ...
def _gpu() -> str | None: ...
def _load_gpu() -> str: ...
def _emulate_gpu(library: str) -> None: ...
def _limit(name: str) -> int: ...
def _set_limit(name: str, value: int) -> None: ...
