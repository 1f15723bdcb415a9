"""Polynomials as lists of scalar coefficients, lowest power first.

Under `vmap` each coefficient is then one contiguous vector, and a known zero (None) costs nothing.
"""

import functools
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import jax

Polynomial = list[jax.Array | None]


def _plus(a: jax.Array | None, b: jax.Array | None) -> jax.Array | None:
    return b if a is None else a if b is None else a + b


def add(p: Polynomial, q: Polynomial) -> Polynomial:
    return [_plus(a, b) for a, b in zip_longest(p, q)]


def subtract(p: Polynomial, q: Polynomial) -> Polynomial:
    return [a if b is None else -b if a is None else a - b for a, b in zip_longest(p, q)]


def multiply(p: Polynomial, q: Polynomial) -> Polynomial:
    product: Polynomial = []
    for power, a in enumerate(p):
        if a is not None:
            terms = [None if b is None else a * b for b in q]
            product = add(product, [None] * power + terms)
    return product


def evaluate(p: Polynomial, x: jax.Array) -> jax.Array:
    value = None
    for coefficient in reversed(p):
        value = _plus(coefficient, None if value is None else value * x)
    return 0 * x if value is None else value


def squared_magnitude(p: Polynomial) -> Polynomial:
    """|p(jw)|^2 as a polynomial in s^2 = -w^2."""
    even, odd = p[::2], p[1::2]
    return subtract(multiply(even, even), [None, *multiply(odd, odd)])


def cramer(
    matrix: Mapping[tuple[str, str], Polynomial], names: Sequence[str], right: str
) -> tuple[Polynomial, Polynomial]:
    """Numerator and denominator of the last unknown; the column `right` is the right-hand side.

    `matrix` is sparse, keyed by row and column. The two determinants share all their minors.
    """

    @functools.cache
    def determinant(rows: tuple[str, ...], column: str) -> Polynomial:
        if len(rows) == 1:
            return matrix.get((rows[0], column), [])
        total: Polynomial = []
        for index, row in enumerate(rows):
            if (row, column) in matrix:
                minor = determinant(rows[:index] + rows[index + 1 :], names[len(rows) - 2])
                combine = add if (len(rows) - index) % 2 else subtract
                total = combine(total, multiply(matrix[row, column], minor))
        return total

    return determinant(tuple(names), right), determinant(tuple(names), names[-1])
