"""Thresholding the entries of a symmetric matrix."""

import numpy as np
from numpy.typing import ArrayLike

from srclib._core.checks import Array, check_choice, check_number, check_symmetric

RULES = ("hard", "soft", "scad")
#: The default limit on the size of a sparse result; about 170 million entries.
MAX_BYTES = 2e9

# Fan and Li's choice: SCAD leaves entries beyond this many thresholds unchanged.
_SCAD_KNEE = 3.7
_STRIP = 64
_BELOW = np.tri(_STRIP, k=-1, dtype=bool)


def shrink(values: Array, t: float | Array, rule: str) -> Array:
    """Apply a rule to every entry; `t` may differ between entries."""
    if rule == "hard":
        kept = values * (np.abs(values) > t)  # several times faster than np.where
        return np.add(kept, 0.0, out=kept)  # turns -0 into 0
    if rule == "scad":
        t = np.clip((_SCAD_KNEE * t - np.abs(values)) / (_SCAD_KNEE - 2), 0, t)
    removed = values.clip(-t, t)
    return np.subtract(values, removed, out=removed)


def threshold(S: ArrayLike, t: float, rule: str = "hard") -> Array:
    r"""Set the off-diagonal entries of `S` that are at most `t` in size to zero.

    Of a larger entry s, "hard" keeps s, "soft" keeps
    :math:`\operatorname{sign}(s)(|s| - t)`, and "scad" is soft up to 2t, hard from
    3.7t and linear between. The result need not be positive definite.

    Parameters
    ----------
    S : symmetric array of shape (p, p)
    t : float
    rule : {"hard", "soft", "scad"}, default "hard"

    Examples
    --------
    >>> threshold([[1, 0.5, 0.1], [0.5, 1, 0], [0.1, 0, 0.1]], 0.2, "soft")
    array([[1. , 0.3, 0. ],
           [0.3, 1. , 0. ],
           [0. , 0. , 0.1]])
    """
    check_choice("rule", rule, RULES)
    t = check_number("t", t)
    S = check_symmetric(S)
    result = np.empty(S.shape)
    # Strips of the upper triangle stay in the cache, and mirror exactly.
    for start in range(0, len(S), _STRIP):
        rows = slice(start, start + _STRIP)
        strip = shrink(S[rows, start:], t, rule)
        corner, size = strip[:, :_STRIP], len(strip)
        np.copyto(corner, corner.T, where=_BELOW[:size, :size])
        result[rows, start:], result[start:, rows] = strip, strip.T
    np.fill_diagonal(result, S.diagonal())
    return result
