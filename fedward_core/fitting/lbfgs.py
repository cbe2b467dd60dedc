"""L-BFGS (Nocedal, 1980) for small convex problems.

Importing SciPy's or PyTorch's own takes longer than all of a study's fits together, and neither takes a
preconditioner, which cuts the steps needed here several times.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

_REMEMBERED_STEPS = 8
_MOST_STEPS = 200

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def minimise(
    objective: Objective, start: np.ndarray, curvature: np.ndarray, *, tolerance: float
) -> np.ndarray:
    """The point where `objective`, which gives a value and its gradient, stops falling by more than `tolerance`.

    `curvature` is a rough guess at the diagonal of the Hessian.
    """
    point = start
    value, gradient = objective(point)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_REMEMBERED_STEPS)
    for _ in range(_MOST_STEPS):
        step = -_newton_step(gradient, history, curvature)
        if not -np.vdot(gradient, step) > tolerance:
            break
        for _ in range(20):
            new_value, new_gradient = objective(point + step)
            if new_value <= value + 1e-4 * np.vdot(gradient, step):
                break
            step = step / 3
        else:  # Rounding hides any further fall.
            break
        change = new_gradient - gradient
        if (bend := float(np.vdot(step, change))) > 0:
            history.append((step, change, bend))
        point, value, gradient = point + step, new_value, new_gradient
    return point


def _newton_step(
    gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray, float]], curvature: np.ndarray
) -> np.ndarray:
    """The gradient times the inverse Hessian that the remembered steps imply."""
    direction, shares = gradient, []
    for step, change, bend in reversed(history):
        shares.append(np.vdot(step, direction) / bend)
        direction = direction - shares[-1] * change
    direction = direction / curvature
    if history:
        _, change, bend = history[-1]
        direction *= bend / np.vdot(change, change / curvature)
    for (step, change, bend), share in zip(history, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / bend) * step
    return direction
