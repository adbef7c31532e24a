"""Written by `make stubs` from the bindings."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from mlx.core import Device, DeviceType, Dtype, Stream, ThreadLocalStream, array
from mlx.core.distributed import Group

#: An array, or anything that ``mx.array`` takes.
ArrayLike: TypeAlias = array | Any
StreamOrDevice: TypeAlias = Stream | ThreadLocalStream | Device | DeviceType | None
#: Any nesting of dicts, lists and tuples of arrays.
Tree = TypeVar("Tree")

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

    >>> ax.powf(mx.array([4.0, -0.0, mx.inf]), -0.5)
    array([0.5, inf, 0], dtype=float32)
    """

def elu(x: ArrayLike, alpha: float = 1.0, *, stream: StreamOrDevice = None) -> array:
    """
    ``x`` where it is positive, and ``alpha * expm1(x)`` elsewhere.

    Integers and bool give float32.

    >>> ax.elu(mx.array([2.0, -1e-8]))
    array([2, -1e-08], dtype=float32)
    """

def _unary_ops() -> list[str]: ...
def sum(
    a: ArrayLike,
    /,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    map: Callable[..., array] | None = None,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    The sum over the axes, within 4 epsilons of the sum of the magnitudes.

    Integer sums wrap as MLX's do.

    >>> ax.sum(mx.array([[1.0, -2.0], [3.0, 4.0]]), 0, map=ax.square)
    array([10, 20], dtype=float32)

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.

    ``dtype`` is the float type of the result. Half types are accumulated in float32
    and rounded once.
    """

def mean(
    a: ArrayLike,
    /,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    map: Callable[..., array] | None = None,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    The mean over the axes. That of integers is a float32 and does not wrap.

    >>> ax.mean(mx.ones((70000, 2), mx.float16), 0)
    array([1, 1], dtype=float16)

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.

    ``dtype`` is the float type of the result. Half types are accumulated in float32
    and rounded once.
    """

def prod(
    a: ArrayLike,
    /,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    map: Callable[..., array] | None = None,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    The product over the axes. It overflows only if the result does.

    Integer products wrap as MLX's do. Derivatives are right where factors are 0.

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.

    ``dtype`` is the float type of the result. Half types are accumulated in float32
    and rounded once.
    """

def min(
    a: ArrayLike,
    /,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    map: Callable[..., array] | None = None,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    The least element over the axes, which must not be empty.

    NaN propagates. Ties share the gradient equally.

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.

    ``dtype`` is the float type of the result. Half types are accumulated in float32
    and rounded once.
    """

def max(
    a: ArrayLike,
    /,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    map: Callable[..., array] | None = None,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    The greatest element over the axes, which must not be empty.

    NaN propagates. Ties share the gradient equally.

    >>> ax.max(mx.array([[1, -5], [3, 4]]), 0, map=ax.abs)
    array([3, 5], dtype=int32)

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.

    ``dtype`` is the float type of the result. Half types are accumulated in float32
    and rounded once.
    """

def all(
    a: ArrayLike,
    /,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    map: Callable[..., array] | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    Whether no element over the axes is zero.

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.
    """

def any(
    a: ArrayLike,
    /,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    map: Callable[..., array] | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    Whether some element over the axes is not zero.

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.
    """

def logsumexp(
    a: ArrayLike,
    /,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    map: Callable[..., array] | None = None,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    ``log(sum(exp(a)))`` over the axes, in one pass and without overflow.

    An empty or all ``-inf`` slice gives ``-inf``, with gradient 0.

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.

    ``dtype`` is the float type of the result. Half types are accumulated in float32
    and rounded once.
    """

def var(
    a: ArrayLike,
    /,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    ddof: int = 0,
    *,
    correction: int | None = None,
    map: Callable[..., array] | None = None,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    The variance over the axes, in one pass and without cancellation.

    The divisor is the number of elements less ``ddof``, or less ``correction`` if
    that is given.

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.

    ``dtype`` is the float type of the result. Half types are accumulated in float32
    and rounded once.
    """

def std(
    a: ArrayLike,
    /,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    ddof: int = 0,
    *,
    correction: int | None = None,
    map: Callable[..., array] | None = None,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    The standard deviation over the axes, in one pass and without cancellation.

    Where it is 0, so is its gradient.

    The divisor is the number of elements less ``ddof``, or less ``correction`` if
    that is given.

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.

    ``dtype`` is the float type of the result. Half types are accumulated in float32
    and rounded once.
    """

def moments(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    ddof: int = 0,
    *,
    map: Callable[..., array] | None = None,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> tuple[array, array]:
    """
    ``(mean, var)`` over the axes, from one pass and without cancellation.

    >>> ax.moments(mx.array([10001.0, 10003.0]))
    (array(10002, dtype=float32), array(1, dtype=float32))

    ``map`` is a function of one array that ``fuse`` would take, such as ``ax.abs``.
    It is applied in the same pass, in float32, with no temporary.

    ``dtype`` is the float type of the result. Half types are accumulated in float32
    and rounded once.
    """

def vecdot(
    a: ArrayLike,
    b: ArrayLike,
    /,
    axis: int | Sequence[int] | None = -1,
    *,
    keepdims: bool = False,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    ``sum(conj(a) * b, axis)`` with no temporary. ``a`` and ``b`` broadcast.

    >>> ax.vecdot(mx.array([[1, 2], [3, 4]]), mx.array([10, 1]))
    array([12, 34], dtype=int32)

    ``dtype`` is the float type of the result. Half types are accumulated in float32
    and rounded once.
    """

def take_along_axis(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    *,
    mode: Literal["fill", "clip", "raise"] = "fill",
    fill_value: complex | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    The elements of ``a`` at ``indices`` along an axis, never from outside ``a``.

    ``indices`` has any integer dtype and as many dimensions as ``a``; the other
    axes broadcast. With ``axis=None`` it has one, and indexes ``a`` as if flat.
    Negative indices count from the end. ``mode`` says what one out of range does:

    - ``"fill"`` gives ``fill_value`` and no gradient. The default is NaN, the
      lowest signed value, the highest unsigned value or True.
    - ``"clip"`` takes the nearest element.
    - ``"raise"`` evaluates the indices at the call and raises ``IndexError``. It
      cannot take indices traced by ``mx.compile`` or ``mx.vmap``.

    >>> ax.take_along_axis(mx.array([10.0, 20.0, 30.0]), mx.array([2, -3, 3]))
    array([30, 10, nan], dtype=float32)
    """

def scatter_add_along_axis(
    a: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None = -1,
    *,
    mode: Literal["fill", "clip", "raise"] = "fill",
    stream: StreamOrDevice = None,
) -> array:
    """
    ``a`` with ``values`` added at ``indices``: the transpose of ``take_along_axis``.

    The result has the shape and dtype of ``a``. ``values`` broadcasts to the shape
    of ``take_along_axis(a, indices, axis)``, and ``indices``, ``axis`` and ``mode``
    are as there, with ``"fill"`` dropping what is out of range.

    Duplicates add up: half types in float32, rounded once; integers in their own
    type, wrapping; bool by ``or``. The CPU adds in the order of the indices. A GPU
    adds in any order, so the last bits of a float sum may vary from run to run.

    >>> ax.scatter_add_along_axis(mx.zeros(3), mx.array([2, 0, 2, 7]), 1.5)
    array([1.5, 0, 3], dtype=float32)
    """

def embedding(weight: ArrayLike, indices: ArrayLike, *, stream: StreamOrDevice = None) -> array:
    """
    ``weight[indices]``, with NaN for an index out of range.

    ``indices`` has any shape and integer dtype. It is ``take_along_axis`` of whole
    rows, so the gradient adds the rows of repeated indices in float32.

    >>> ax.embedding(mx.array([[1.0, 2.0], [3.0, 4.0]]), mx.array([-1, 0, 2])).tolist()
    [[3.0, 4.0], [1.0, 2.0], [nan, nan]]
    """

def logprobs(
    logits: ArrayLike,
    indices: ArrayLike,
    axis: int = -1,
    *,
    temperature: float | array = 1.0,
    return_entropy: bool = False,
    ignore_index: int | None = None,
    chunked: bool | int = False,
    stream: StreamOrDevice = None,
) -> Any:
    """
    ``log_softmax(logits / temperature)`` at ``indices``, as float32, in one read.

    Indices without the class axis give one value for each row. With it, they give
    as many as they have. An index outside ``[0, classes)`` gives NaN and no
    gradient. With ``return_entropy`` the result is ``(logprobs, entropy)``, from
    the same pass and with one backward pass.

    An index equal to ``ignore_index`` gives 0 and no gradient, and so does the
    entropy of a row with no other. ``temperature`` may be a one-element array, which
    gets a gradient, and whose new value does not make ``mx.compile`` trace again.

    With ``chunked``, which is ``True`` or a number of rows, lazy logits are never
    made whole: the matmuls that they come from are run a chunk of rows at a time.
    Logits that cannot be chunked so are a ``ValueError`` that names what is in the way.

    >>> ax.logprobs(mx.array([[0.0, 0.0], [0.0, -20.0]]), mx.array([1, 0]))
    array([-0.693147, -2.06115e-09], dtype=float32)
    """

def entropy(
    logits: ArrayLike,
    axis: int = -1,
    *,
    temperature: float | array = 1.0,
    chunked: bool | int = False,
    stream: StreamOrDevice = None,
) -> array:
    """
    The entropy of ``softmax(logits / temperature)`` in nats, as float32.

    ``temperature`` and ``chunked`` are as in ``logprobs``.

    >>> ax.entropy(mx.array([3.0, 3.0, -mx.inf]))
    array(0.693147, dtype=float32)
    """

def kl_div(
    logits: ArrayLike,
    target_logits: ArrayLike,
    axis: int = -1,
    *,
    temperature: float | array = 1.0,
    chunked: bool | int = False,
    stream: StreamOrDevice = None,
) -> array:
    """
    KL(softmax of the target || softmax of the logits), as float32, in one read.

    The student comes first. Both are divided by ``temperature``, which is as in
    ``logprobs``; the result is not multiplied by its square. Both get gradients. The
    result is never negative, and keeps its relative accuracy when the two are nearly
    equal. ``chunked`` is as in ``logprobs``; target logits that cannot be chunked are
    made whole.

    >>> ax.kl_div(mx.array([0.0, 2.0**-12]), mx.array([0.0, 0.0]))
    array(7.45058e-09, dtype=float32)
    """

def js_div(
    logits: ArrayLike,
    target_logits: ArrayLike,
    beta: float = 0.5,
    axis: int = -1,
    *,
    temperature: float | array = 1.0,
    chunked: bool | int = False,
    stream: StreamOrDevice = None,
) -> array:
    """
    The generalised Jensen-Shannon divergence, as float32, in two reads.

    It is ``beta * KL(t || m) + (1 - beta) * KL(s || m)``, for the softmax ``s`` of
    the logits, ``t`` of the target, and ``m = beta * t + (1 - beta) * s``, with
    ``0 < beta < 1``. ``temperature`` is as in ``kl_div``, and both get gradients. The
    result keeps its relative accuracy when the two are nearly equal. It runs from 0
    to the binary entropy of ``beta``, which two with no class in common reach.
    ``chunked`` is as in ``kl_div``.

    >>> ax.js_div(mx.array([0.0, -mx.inf]), mx.array([-mx.inf, 0.0]))
    array(0.693147, dtype=float32)
    """

def cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    weights: ArrayLike | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
    reduction: Literal["none", "mean", "sum"] = "none",
    *,
    ignore_index: int | None = None,
    chunked: bool | int = False,
    stream: StreamOrDevice = None,
) -> array:
    """
    ``mlx.nn.losses.cross_entropy`` in one read of the logits, as float32.

    ``targets`` are class indices, or in the shape of the logits, probabilities,
    which give ``-sum(targets * log_softmax(logits))``. ``weights`` has one weight
    for each sample; one of 0 gives 0 and no gradient to its row, whatever the row
    and its target hold. So does a target equal to ``ignore_index``, which also does
    not count in the mean; that is 0 if none counts. Any other target outside
    ``[0, classes)`` gives NaN and no gradient. ``chunked`` is as in ``logprobs``.

    >>> ax.cross_entropy(mx.zeros((2, 4)), mx.array([3, -100]), ignore_index=-100)
    array([1.38629, 0], dtype=float32)
    """

def _fuse(op: str, fn: Callable[..., Any], arrays: tuple[array, ...], stream: object) -> Any: ...
def _keep_number(number: float, dtype: Dtype) -> array: ...
def _round_stochastically(
    x: array, first: array, second: array, dtype: Dtype, *, stream: StreamOrDevice = None
) -> array: ...
def tree_map(fn: Callable[..., Any], /, *trees: Any, stream: StreamOrDevice = None) -> Any:
    """
    ``fuse(fn)`` on the corresponding leaves of trees, many leaves to a launch.

    If ``fn`` returns a tuple, the result is a tuple of trees. ``fn`` is traced for
    two leaves of each combination of shapes and dtypes, and for the others only if
    it draws random numbers. A tree with no leaves gives one tree.

    >>> ax.tree_map(lambda w, g: (w - 0.5 * g, g * g), {"w": mx.ones(2)}, {"w": mx.array([2, 4])})
    ({'w': array([0, -1], dtype=float32)}, {'w': array([4, 16], dtype=int32)})
    """

def tree_axpby(
    xs: Tree,
    ys: Any,
    alpha: float | array,
    beta: float | array,
    *,
    dtype: Dtype | None = None,
    stream: StreamOrDevice = None,
) -> Tree:
    """
    ``axpby`` on every pair of leaves, many to a launch.

    A tree is any nesting of dicts, lists and tuples of arrays. Containers with no
    arrays in them need not match. The leaves of ``xs`` must be of a float or complex
    type, which each result keeps unless ``dtype`` names a float type for all.

    >>> ax.tree_axpby({"w": mx.ones(2, mx.bfloat16)}, {"w": mx.array([10, 20])}, 1, -0.5)
    {'w': array([-4, -9], dtype=bfloat16)}
    """

def global_norm(tree: Any, *, group: Group | None = None, stream: StreamOrDevice = None) -> array:
    """
    The L2 norm of all the leaves of a tree, accumulated and returned in float32.

    With an ``mx.distributed`` group, it is the norm of a tree that is sharded over
    the group's processes. Leave the group out if each holds the whole tree.

    >>> ax.global_norm([mx.array(300, mx.float16), {"b": mx.array([400.0])}])
    array(500, dtype=float32)
    """

def clip_grad_norm(
    grads: Tree,
    max_norm: float | array,
    *,
    group: Group | None = None,
    stream: StreamOrDevice = None,
) -> tuple[Tree, array]:
    """
    ``mlx.optimizers.clip_grad_norm`` in a few launches: ``(clipped, norm)``.

    Every leaf is scaled by ``min(1, max_norm / (norm + 1e-6))``. The norm is that
    of ``global_norm``, in float32. One that is not finite is returned as it is, so
    that the caller can skip the step. ``max_norm`` may be a one-element array.

    >>> ax.clip_grad_norm({"w": mx.array([30.0, 40.0])}, 5)
    ({'w': array([3, 4], dtype=float32)}, array(50, dtype=float32))
    """

def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None,
    eps: float,
    *,
    offset: float = 0.0,
    stream: StreamOrDevice = None,
) -> array:
    """
    ``x / sqrt(mean(x * x) + eps) * (offset + weight)`` along the last axis.

    It is ``mx.fast.rms_norm``, computed in float32 and rounded once. ``offset`` is
    1 for Gemma, and is added in float32. If ``weight`` is None, nothing scales the
    result. The backward pass reads ``x`` and the cotangent once.

    >>> ax.rms_norm(mx.array([1.0, -7.0]), mx.array([0.0, 4.0]), 0.0, offset=1)
    array([0.2, -7], dtype=float32)
    """

def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None,
    bias: ArrayLike | None,
    eps: float,
    *,
    stream: StreamOrDevice = None,
) -> array:
    """
    ``(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`` along the last axis.

    It is ``mx.fast.layer_norm``, computed in float32 and rounded once. A large mean
    costs no accuracy, in the gradient either. ``weight`` and ``bias`` may be None.

    >>> ax.layer_norm(mx.array([1e7, 1e7 + 1]), None, None, 0.0)
    array([-1, 1], dtype=float32)
    """

def rope(
    a: ArrayLike,
    dims: int,
    *,
    traditional: bool,
    base: float | None,
    scale: float,
    offset: ArrayLike,
    freqs: ArrayLike | None = None,
    stream: StreamOrDevice = None,
) -> array:
    """
    The rotary position embedding of ``mx.fast.rope``, accurate at any position.

    ``a`` has the shape ``(batch, ..., positions, features)``. Its first ``dims``
    features turn in pairs: ``i`` with ``i + dims / 2``, or if ``traditional``,
    ``2 * i`` with ``2 * i + 1``. At position ``t`` the angle of pair ``i`` is
    ``scale * (offset + t) / freqs[i]``. Exactly one of ``base`` and ``freqs`` is
    None; with a base, ``freqs[i]`` is ``base ** (2 * i / dims)``. ``offset`` is an
    integer, or an array with one, or with one for each sequence of the batch.
    ``freqs`` has no derivative.

    Given the lazy result of ``ax.rms_norm``, transposed or not, it does both in one
    pass, and so does its gradient.

    >>> a = mx.array([[[1.0, 0.0]]])
    >>> ax.rope(a, 2, traditional=False, base=1e4, scale=0.1, offset=1_000_000)
    array([[[-0.999361, 0.0357488]]], dtype=float32)
    """

def _rope(
    a: ArrayLike,
    dims: int,
    traditional: bool,
    base: float | None,
    scale: float,
    offset: ArrayLike,
    freqs: ArrayLike | None,
    gain: float,
    *,
    stream: StreamOrDevice = None,
) -> array:
    """``rope``, with the rotated features multiplied by ``gain``."""

def matmul(a: ArrayLike, b: ArrayLike, *, stream: StreamOrDevice = None) -> array:
    """
    ``a @ b``, as ``mx.matmul``, at the speed of a tuned BLAS on the CPU.

    Half types are widened a tile at a time, added in float32 and rounded once.
    Batches and views are read in place. On a GPU the kernels are MLX's.

    >>> ax.matmul(mx.ones((2, 300), mx.bfloat16), mx.ones(300, mx.bfloat16))
    array([300, 300], dtype=bfloat16)
    """

def addmm(
    c: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    alpha: float = 1.0,
    beta: float = 1.0,
    *,
    stream: StreamOrDevice = None,
) -> array:
    """
    ``alpha * (a @ b) + beta * c``, as ``mx.addmm``, computed like ``matmul``.

    ``c`` must broadcast to the shape of ``a @ b``. It joins the float32 sums, so
    the result is rounded once.

    >>> ax.addmm(mx.array([1.0, 2.0]), mx.ones((1, 3)), mx.ones((3, 2)), 0.5)
    array([[2.5, 3.5]], dtype=float32)
    """

def quantized_matmul(
    x: ArrayLike,
    w: ArrayLike,
    scales: ArrayLike,
    biases: ArrayLike | None = None,
    transpose: bool = True,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "affine",
    *,
    stream: StreamOrDevice = None,
) -> array:
    """
    ``x @ weight.T``, or ``x @ weight``, for a weight from ``mx.quantize``.

    It is ``mx.quantized_matmul``, for every mode and width, by way of a dense
    matmul. The CPU dequantizes a tile at a time. CUDA dequantizes one weight at a
    time, and a large one in parts, unless ``x`` has few rows. Nothing dequantized
    is kept for the backward pass. On Metal it is MLX's call.

    ``x`` has a gradient, and in the affine mode so have ``scales`` and ``biases``.

    >>> w, scales, biases = mx.quantize(mx.ones((2, 64)) * mx.array([[1], [2]]))
    >>> ax.quantized_matmul(mx.ones(64), w, scales, biases)
    array([64, 128], dtype=float32)
    """

def _grouped_matmul(experts: array, rows: array, weights: array, /) -> array: ...
def _grouped_quantized_matmul(
    experts: array,
    rows: array,
    tables: list[array],
    format: tuple[bool, int | None, int | None, str],
    /,
) -> array: ...
def _sum_rows(table: array, places: array, owners: array, /) -> array: ...
def _low_rank_update(
    x: array, base: array, a: array, b: array, scale: float, /
) -> array | None: ...
def _scan_chunks(inputs: list[array], /) -> list[array] | None: ...
def _unit_lower_inverse(lower: array, /) -> array | None: ...
def _load_blas(path: str) -> str: ...
def _describe_blas() -> str: ...
def _chunking_blocker(logits: array, /) -> str | None: ...
def _after(arrays: list[array], earlier: list[array], waits: bool, /) -> list[array]: ...
def _with_tied_gradients(arrays: list[array], /) -> list[array]: ...
def _with_label(a: array, label: int, /) -> array: ...
def _graph_of(a: array, /) -> list[tuple[array, int, str, list[int]]]: ...
def _same_op(a: array, b: array, /) -> bool: ...
def _label_of(a: array, /) -> int | None: ...
def _patched_method(original: type, name: str, theirs: Any, ours: Any, /) -> Any: ...
def _run_stock_methods(arg: bool, /) -> bool: ...
def _assign_array(to: array, value: array, /) -> None: ...
def _is_same_array(a: array, b: array, /) -> bool: ...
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
def _describe_gpu() -> dict[str, Any]: ...

class _Kernel:
    @property
    def name(self) -> str: ...
    @property
    def family(self) -> str: ...
    @property
    def entry_point(self) -> str: ...
    @property
    def constants(self) -> list[int]: ...
    def prepare(self) -> None: ...

def _start_recording(dry_run: bool) -> None: ...
def _stop_recording() -> list[_Kernel]: ...
def _has_fixed_shape(a: array) -> bool: ...
def _emulate_gpu(library: str) -> None: ...
def _as_foreign(view: array) -> array: ...
def _limit(name: str) -> int: ...
def _set_limit(name: str, value: int) -> None: ...
