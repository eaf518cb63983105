"""Fit the polynomials of `transforms/arith/transcendental.py`, and print them.

Each minimizes the largest relative error of the function that it is part of, by Lawson's
iteration. Coefficients are rounded to f32 from the lowest up, and the rest are fitted again.
"""

import math

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float64]


def minimax(x: Samples, wanted: Samples, weight: Samples, count: int) -> list[np.float32]:
    """The `count` coefficients of P for which the largest |weight × (P(x) - wanted)| is least."""
    powers, rest = np.vander(x, count, increasing=True) * weight[:, None], wanted * weight
    coefficients = []
    for index in range(count):
        free, emphasis = powers[:, index:], np.ones_like(x)
        for _ in range(200):
            root = np.sqrt(emphasis)
            solution = np.linalg.lstsq(free * root[:, None], rest * root)[0]
            emphasis *= np.abs(free @ solution - rest)
            emphasis /= emphasis.sum()
        coefficients.append(np.float32(solution[0]))
        rest = rest - powers[:, index] * float(coefficients[-1])
    return coefficients


def between(low: float, high: float) -> Samples:
    return np.linspace(low, high, 2001)[1:]


def main() -> None:
    erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
    fits = {}
    r = between(-0.3471, 0.347)
    fits["_EXP"] = minimax(r, (np.expm1(r) - r) / r**2, r**2 / np.exp(r), 5)
    x = between(0, 0.625)
    fits["_TANH"] = minimax(x**2, (np.tanh(x) - x) / x**3, x**3 / np.tanh(x), 5)
    x = between(0, 1)
    fits["_ERF"] = minimax(x**2, erf(x) / x - 1, x / erf(x), 7)
    u = between(0, 10.1 / 12.1)
    x = 2 * u / (1 - u)
    scaled = erfc(x) * np.exp(x**2) * (1 + 2 * x)
    fits["_ERFC"] = minimax(u, (scaled - 1) / u, u / scaled, 9)
    for name, coefficients in fits.items():
        print(f"{name} = {', '.join(map(str, coefficients))}")


if __name__ == "__main__":
    main()
