"""Minimizes summed Huber losses, for many starts or resamples at once.

Each step is a Gauss–Newton step. Reweighted least squares gives a residual r past δ the curvature
δ / |r|, which is safe and slow. The true curvature there is zero, which is fast and rash. The
damping moves between the two, as steps succeed or fail.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Predict = Callable[[Floats], Floats]  # From (..., unknown) to (..., run).

DELTA = 1e-3
MAX_STEPS = 300
NUDGE = 1e-7
CHUNK = 60_000  # Residuals worked on at a time, so that they stay in cache.


def huber(residuals: Floats) -> Floats:
    inner = residuals.clip(-DELTA, DELTA)
    return inner * (residuals - inner / 2)


def jacobian(predict: Predict, x: Floats, at_x: Floats) -> Floats:
    """The slopes, as (..., unknown, run). By differences, so that a law needs only its formula."""
    nudged = x[..., None, :] + NUDGE * np.eye(x.shape[-1])
    return (predict(nudged) - at_x[..., None, :]) / NUDGE


def solve(
    predict: Predict,
    starts: Floats,
    targets: Floats,
    weights: ArrayLike,
    bounds: tuple[Floats, Floats],
    tolerance: float = 1e-9,
) -> tuple[Floats, Floats]:
    """The minimum and its objective for each row of `starts`, `targets` and `weights`.

    A problem is solved when a step lowers its objective by less than the share `tolerance`.
    """
    targets, weights, _ = np.broadcast_arrays(targets, np.asarray(weights, float), starts[:, :1])
    x = np.broadcast_to(starts, (len(targets), starts.shape[1])).clip(*bounds)
    size = max(1, CHUNK // targets.shape[1])
    parts = [slice(start, start + size) for start in range(0, len(x), size)]
    with np.errstate(all="ignore"):  # A step that overflows is refused like any other bad step.
        objectives = [
            _descend(predict, x[part], targets[part], weights[part], bounds, tolerance)
            for part in parts
        ]
    return x, np.concatenate(objectives)


def _descend(
    predict: Predict,
    x: Floats,
    targets: Floats,
    weights: Floats,
    bounds: tuple[Floats, Floats],
    tolerance: float,
) -> Floats:
    """Move `x` to the minimum in place, and return the objectives."""
    predicted = predict(x)
    objectives = (weights * huber(predicted - targets)).sum(-1)
    damping = np.ones(len(x))
    live = np.flatnonzero(np.isfinite(objectives))
    for _ in range(MAX_STEPS):
        if not len(live):
            break
        here, residuals, weight = x[live], predicted[live] - targets[live], weights[live]
        slopes = jacobian(predict, here, predicted[live])
        gradient = (slopes @ (weight * residuals.clip(-DELTA, DELTA))[..., None])[..., 0]
        free = ~((here <= bounds[0]) & (gradient > 0) | (here >= bounds[1]) & (gradient < 0))
        size, damped = abs(residuals), damping[live, None]
        curvature = weight * np.where(size <= DELTA, 1, damped.clip(max=1) * DELTA / size)
        hessian = (slopes * curvature[:, None]) @ slopes.mT * free[:, None] * free[..., None]
        ridge = (1e-6 * damped**2 + 1e-14) * curvature.sum(-1, keepdims=True)
        hessian += ridge[..., None] * np.eye(x.shape[1])
        step = np.linalg.solve(hessian, (gradient * free)[..., None])[..., 0]

        trial = (here - step / abs(step).max(-1, keepdims=True).clip(min=1)).clip(*bounds)
        at_trial = predict(trial)
        gain = objectives[live] - (weight * huber(at_trial - targets[live])).sum(-1)
        better = gain > 0
        moved = live[better]
        x[moved], predicted[moved] = trial[better], at_trial[better]
        objectives[moved] -= gain[better]
        damping[live] = (damping[live] * np.where(better, 1 / 3, 4)).clip(min=1e-4)
        settled = (abs(gain) <= tolerance * objectives[live] + 1e-20) | (damping[live] > 1e6)
        live = live[~settled]
    return np.nan_to_num(objectives, nan=np.inf)
