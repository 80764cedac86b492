"""Logarithms and powers of e as Java rounds them, which is not always to the nearest double.

Java's StrictMath prescribes these polynomials and this order of operations.
"""

import numpy as np
import pyarrow.compute as pc

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_LOG_ODD = [1.479819860511658591e-01, 1.818357216161805012e-01, 2.857142874366239149e-01]
_LOG_ODD += [6.666666666666735130e-01]
_LOG_EVEN = [1.531383769920937332e-01, 2.222219843214978396e-01, 3.999999999940941908e-01]
_EXP = [4.13813679705723846039e-08, -1.65339022054652515390e-06, 6.61375632143793436117e-05]
_EXP += [-2.77777777770155933842e-03, 1.66666666666666019037e-01]


def log(x: np.ndarray) -> np.ndarray:
    fraction, power = np.frexp(x)
    top = (fraction.view(np.int64) >> 32) & 0xFFFFF
    is_low = top < 0x6A09C  # Whether the fraction is below the square root of two.
    f, k = np.where(is_low, fraction * 2, fraction) - 1, power - is_low
    high, low, s = k * _LN2_HIGH, k * _LN2_LOW, f / (2 + f)
    z = s * s
    rest = z * np.polyval(_LOG_ODD, z * z) + z * z * np.polyval(_LOG_EVEN, z * z)
    half = 0.5 * f * f
    less = np.where(
        (top >= 0x6147A) & (top <= 0x6B851), half - (s * (half + rest) + low), s * (f - rest) - low
    )
    less = np.where((top + 2) & 0xFFFFF < 3, f * f * (0.5 - f * (1 / 3)) - low, less)
    return np.where(np.isfinite(x), high - (less - f), x)


def exp(x: np.ndarray) -> np.ndarray:
    x = np.clip(x, -800, 800)
    k = np.trunc(1.44269504088896338700 * x + np.copysign(0.5, x))
    high, low = x - k * _LN2_HIGH, k * _LN2_LOW
    r = high - low
    c = r - r * r * np.polyval(_EXP, r * r)
    near = np.where(k == 0, 1 - (r * c / (c - 2) - r), 1 - ((low - r * c / (2 - c)) - high))
    scaled = np.ldexp(near, np.nan_to_num(k).astype(np.int32))
    return np.asarray(np.where(abs(x) < 2.0**-28, 1 + x, scaled))


def expm1(x: np.ndarray) -> np.ndarray:
    """The C library rounds as Java does. NumPy does not where the processor has AVX-512."""
    return np.asarray(pc.expm1(x))


def log1p(x: np.ndarray) -> np.ndarray:
    return np.asarray(pc.log1p(x))


def cosh(x: np.ndarray) -> np.ndarray:
    grown, small = exp(abs(x)), expm1(abs(x))
    far = np.where(np.isinf(grown), np.asarray(pc.cosh(x)), 0.5 * grown + 0.5 / grown)
    near = 1 + small * small / (2 * (1 + small))
    return np.asarray(np.where(abs(x) < _LN2_HIGH / 2, near, far))
