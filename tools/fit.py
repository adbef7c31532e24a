"""Fits the polynomials of axpby_ext/math and writes them, with its constants, to coefficients.h.

    python tools/fit.py           # rewrite the header
    python tools/fit.py --check   # fail if the header is not what this script gives

Everything is computed in mpmath, so the result is the same on every machine.
"""

import argparse
import itertools
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
from mpmath import mpf

HEADER = Path(__file__).resolve().parents[1] / "axpby_ext/math/coefficients.h"
GRID_POINTS = 160
EXCHANGES = 6
PRECISION = 128


@dataclass(frozen=True)
class Fit:
    """A polynomial P(t) of `terms` coefficients for t in [low, high].

    `sample(t)` gives the ideal P(t), and the relative error that a unit error in P(t) causes in
    the function it serves.
    """

    name: str
    meaning: str
    terms: int
    low: float
    high: float
    sample: Callable[[mpf], tuple[mpf, mpf]]


def rounded(x: mpf, bits: int = 24) -> mpf:
    with mp.workprec(bits):
        return +x


def remainder(value: mpf, lead: mpf, factor: mpf) -> tuple[mpf, mpf]:
    """The sample for value = lead + factor * P."""
    return (value - lead) / factor, abs(factor / value)


def odd(f: Callable[[mpf], mpf]) -> Callable[[mpf], tuple[mpf, mpf]]:
    """For f(x) = x + x^3 P(x^2)."""
    return lambda z: remainder(f(mp.sqrt(z)), mp.sqrt(z), z * mp.sqrt(z))


def even(f: Callable[[mpf], mpf], curvature: float) -> Callable[[mpf], tuple[mpf, mpf]]:
    """For f(x) = 1 + curvature x^2 + x^4 P(x^2)."""
    return lambda z: remainder(f(mp.sqrt(z)), 1 + curvature * z, z * z)


def logarithm(base: int) -> Callable[[mpf], tuple[mpf, mpf]]:
    return lambda f: remainder(mp.log(1 + f, base), rounded(1 / mp.log(base)) * f, f)


def precise_log(z: mpf) -> tuple[mpf, mpf]:
    u = mp.sqrt(z)
    return remainder(2 * mp.atanh(u / 2), u + rounded(mpf(1) / 12) * u**3, u**3)


def erfinv_ratio(w: mpf) -> tuple[mpf, mpf]:
    x = mp.sqrt(-mp.expm1(-w))
    return remainder(mp.erfinv(x), x, x)


def erfinv_slope(w: mpf) -> tuple[mpf, mpf]:
    y = mp.erfinv(mp.sqrt(-mp.expm1(-w)))
    return remainder(mp.sqrt(mp.pi) / 2 * mp.exp(y * y - w), 0, mpf(1))


# Ranges are a little wider than the ideal reductions give, as the real ones round.
HALF_LN2 = 0.3467
MANTISSA = (-0.2929, 0.4143)
EIGHTH_TURN_SQUARED = 0.7915**2

# fmt: off
FITS = [
    Fit("exp", "exp(t) = 1 + t + t^2 P", 5, -HALF_LN2, HALF_LN2,
        lambda r: remainder(mp.exp(r), 1 + r, r * r)),
    Fit("expm1", "expm1(t) = t + t^2 P", 5, -HALF_LN2, HALF_LN2,
        lambda r: remainder(mp.expm1(r), r, r * r)),
    Fit("exp2", "2^t = 1 + t P", 5, -0.5, 0.5, lambda r: remainder(2**r, 1, r)),
    Fit("power", "The same, more precisely", 6, -0.5, 0.5, lambda r: remainder(2**r, 1, r)),
    Fit("sinh", "sinh(x) = x + x^3 P, t = x^2", 3, 0, HALF_LN2**2, odd(mp.sinh)),
    Fit("cosh", "cosh(x) = 1 + x^2 / 2 + x^4 P, t = x^2", 2, 0, HALF_LN2**2, even(mp.cosh, 0.5)),
    Fit("tanh", "tanh(x) = x + x^3 P, t = x^2", 5, 0, 0.6875**2, odd(mp.tanh)),
    Fit("log", "log(1 + t) = t + t^2 P", 9, *MANTISSA,
        lambda f: remainder(mp.log1p(f), f, f * f)),
    Fit("log2", "log2(1 + t) = kLog2E t + t P", 10, *MANTISSA, logarithm(2)),
    Fit("log10", "log10(1 + t) = kLog10E t + t P", 10, *MANTISSA, logarithm(10)),
    Fit("long_log", "2 arctanh(u / 2) = u + u^3 P, t = u^2", 3, 0, 0.3432**2,
        odd(lambda u: 2 * mp.atanh(u / 2))),
    Fit("precise_log", "2 arctanh(u / 2) = u + kTwelfth u^3 + u^3 P, t = u^2", 4, 0, 0.3432**2,
        precise_log),
    Fit("arctanh", "arctanh(x) = x + x^3 P, t = x^2", 5, 0, 0.36**2, odd(mp.atanh)),
    Fit("sin", "sin(x) = x + x^3 P, t = x^2", 3, 0, EIGHTH_TURN_SQUARED, odd(mp.sin)),
    Fit("cos", "cos(x) = 1 - x^2 / 2 + x^4 P, t = x^2", 3, 0, EIGHTH_TURN_SQUARED,
        even(mp.cos, -0.5)),
    Fit("tan", "tan(x) = x + x^3 P, t = x^2", 7, 0, EIGHTH_TURN_SQUARED, odd(mp.tan)),
    Fit("arcsin", "arcsin(x) = x + x^3 P, t = x^2", 5, 0, 0.25, odd(mp.asin)),
    Fit("arctan", "arctan(x) = x + x^3 P, t = x^2", 9, 0, 1, odd(mp.atan)),
    Fit("erf", "erf(x) = x + x P, t = x^2", 7, 0, 1,
        lambda z: remainder(mp.erf(mp.sqrt(z)), mp.sqrt(z), mp.sqrt(z))),
    Fit("erfc", "erf(x) = 1 - 2^P, t = x - 1", 7, 0, 3,
        lambda t: (mp.log(mp.erfc(t + 1), 2), mp.ln2 * mp.erfc(t + 1) / mp.erf(t + 1))),
    Fit("erfinv", "erfinv(x) = x + x P, t = -log(1 - x^2)", 10, 0, 5.5, erfinv_ratio),
    Fit("erfinv_tail", "The same for t = sqrt(-log(1 - x^2)) - 3", 9, -0.66, 1,
        lambda t: erfinv_ratio((t + 3) ** 2)),
    Fit("erfinv_slope", "erfinv'(x) = P / (1 - x^2), t = -log(1 - x^2) - 2.75", 11, -2.75, 2.75,
        lambda t: erfinv_slope(t + 2.75)),
    Fit("erfinv_tail_slope", "The same for t = sqrt(-log(1 - x^2)) - 3", 11, -0.66, 1,
        lambda t: erfinv_slope((t + 3) ** 2)),
]
# fmt: on

# Each constant is a sum of floats with these numbers of bits, named kName, kNameLow, kNameLowest.
with mp.workprec(PRECISION):
    CONSTANTS = [
        ("Ln2", mp.log(2), [24, 24]),
        ("Log2E", 1 / mp.log(2), [24, 24]),
        ("Log10E", 1 / mp.log(10), [24]),
        ("Log10Of2", mp.log10(2), [24, 24]),
        ("Twelfth", mpf(1) / 12, [24]),
        ("HalfPi", mp.pi / 2, [24, 24, 24]),
        ("ShortHalfPi", mp.pi / 2, [2, 24]),
        ("TwoOverPi", 2 / mp.pi, [24]),
        ("TwoOverRootPi", 2 / mp.sqrt(mp.pi), [24]),
    ]


def alternating_peaks(errors: list[mpf], count: int) -> list[int]:
    """The index of the largest error in each run of one sign, for `count` adjacent runs."""
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def solve(fit: Fit) -> tuple[list[mpf], mpf]:
    """float32 coefficients, lowest power first, and the largest relative error they leave."""
    middle, radius = mpf(fit.high + fit.low) / 2, mpf(fit.high - fit.low) / 2
    grid = [middle - radius * mp.cospi((i + mpf(0.5)) / GRID_POINTS) for i in range(GRID_POINTS)]
    ideal, weights = zip(*map(fit.sample, grid), strict=True)
    powers = [[t**k for k in range(fit.terms)] for t in grid]

    def errors(c: list[mpf]) -> list[mpf]:
        return [w * (mp.fdot(p, c) - y) for p, y, w in zip(powers, ideal, weights, strict=True)]

    # Remez's exchange: level the error on a few points, then move them to the error's peaks.
    nodes = [(2 * i + 1) * GRID_POINTS // (2 * fit.terms + 2) for i in range(fit.terms + 1)]
    for _ in range(EXCHANGES):
        rows = [[*powers[i], (-1) ** k / weights[i]] for k, i in enumerate(nodes)]
        c = list(mp.lu_solve(rows, [ideal[i] for i in nodes]))[:-1]
        nodes = alternating_peaks(errors(c), fit.terms + 1)

    # Round one coefficient at a time, and let the higher ones make up for it by least squares.
    for k in range(fit.terms - 1):
        lost, c[k] = c[k] - rounded(c[k]), rounded(c[k])
        rows = [[weights[i] * p for p in powers[i][k + 1 :]] for i in nodes]
        amends = mp.lu_solve(rows, [weights[i] * powers[i][k] * lost for i in nodes])
        c[k + 1 :] = [old + change for old, change in zip(c[k + 1 :], amends, strict=True)]
    c[-1] = rounded(c[-1])
    return c, max(map(abs, errors(c)))


def literal(x: mpf) -> str:
    digits, exponent = float(x).hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{int(exponent)}f"


def constant_lines() -> list[str]:
    lines = []
    for name, value, widths in CONSTANTS:
        for suffix, bits in zip(["", "Low", "Lowest"], widths, strict=False):
            lines.append(f"AX_CONST float k{name}{suffix} = {literal(rounded(value, bits))};")
            value -= rounded(value, bits)
    with mp.workprec(320):
        digits = int(mp.ldexp(2 / mp.pi, 256 - 16))
    lines += ["", "// The binary digits of 2 / pi, after 16 zeros."]
    for i in range(4):
        word = digits >> 64 * (3 - i) & (2**64 - 1)
        lines.append(f"AX_CONST uint64_t kTwoOverPiDigits{i} = {word:#018x}u;")
    return lines


def polynomial_lines(fit: Fit) -> list[str]:
    coefficients, error = solve(fit)
    call = f"return horner(t, {', '.join(map(literal, coefficients))});"
    return [
        "",
        f"// {fit.meaning}.",
        f"// Relative error {float(error):.1e} for t in [{fit.low:.4g}, {fit.high:.4g}].",
        "template <class V>",
        f"AX_FN V {fit.name}_polynomial(V t) {{",
        *textwrap.wrap(call, 100, initial_indent="  ", subsequent_indent=" " * 16),
        "}",
    ]


@mp.workprec(PRECISION)
def header() -> str:
    lines = [
        "// Written by tools/fit.py. Edit that script, not this file.",
        "#pragma once",
        "",
        '#include "math/common.h"',
        "",
        "namespace ax {",
        "namespace math {",
        "",
        "// kNameLow is what rounding took from kName, and kNameLowest what it took from both.",
        *constant_lines(),
        *itertools.chain.from_iterable(map(polynomial_lines, FITS)),
        "",
        "}  // namespace math",
        "}  // namespace ax",
    ]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    if not parser.parse_args().check:
        HEADER.write_text(header())
    elif HEADER.read_text() != header():
        sys.exit(f"{HEADER} is out of date: run python tools/fit.py")


if __name__ == "__main__":
    main()
