"""Other tables that some runs might have been, from which a fit takes its intervals.

The points of a rung share a trunk, and so share noise. With many rungs, whole rungs are resampled.
With few, resampling is overconfident, since a law bends to fit them. The noise of a rung and of a
point is then estimated, with its own uncertainty, and simulated around the fitted law.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis import design
from analysis.solver import Floats

MANY_RUNGS = 40
OUTLIER = 0.05  # No residual under this is an outlier, however exact the others are.


def outlier_limit(residuals: Floats) -> float:
    """Six standard deviations, as the median residual gives them."""
    return max(OUTLIER, 6 * 1.48 * float(np.median(abs(residuals))))


def resample(
    runs: pd.DataFrame, predicted: Floats, slopes: Floats, count: int
) -> tuple[Floats, Floats]:
    """For each other table, the ln loss of every run, and how many times the run counts."""
    chance = np.random.default_rng(0)
    measured = np.log(runs["loss"].to_numpy(float))
    rungs = pd.factorize(runs["rung"])[0] if "rung" in runs else np.arange(len(runs))
    size = rungs.max() + 1
    if size >= MANY_RUNGS:
        draws = chance.multinomial(size, np.full(size, 1 / size), count)
        return measured, draws[:, rungs].astype(float)

    if size == len(runs):  # Nothing says which runs share a trunk. Those of one size may.
        rungs = design.levels(runs["params"])
    limit = outlier_limit(measured - predicted)
    residuals = (measured - predicted).clip(-limit, limit)
    shared, own = _deviations(residuals, slopes, rungs, count, chance)
    simulated = shared * chance.normal(size=(count, size))[:, rungs]
    simulated += own * chance.normal(size=(count, len(runs)))
    return predicted + simulated, np.ones(1)


def _deviations(
    residuals: Floats,
    slopes: Floats,
    rungs: NDArray[np.intp],
    count: int,
    chance: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Draws of a rung's and a point's standard deviation, as columns.

    They come from the restricted likelihood, which sees only what no change to the law could
    explain, with Jeffreys' prior on the ratio of the two variances.
    """
    basis = np.linalg.qr(slopes.T)[0]
    members = np.eye(rungs.max() + 1)[rungs]
    residuals, members = (x - basis @ (basis.T @ x) for x in (residuals, members))
    freedom = len(residuals) - basis.shape[1]
    directions, lengths, _ = np.linalg.svd(members, full_matrices=False)
    # Along some directions the law all but absorbs a shift of the rungs. A little misfit there
    # would be read as a vast noise.
    lengths[lengths**2 < 0.2 * np.bincount(rungs).min()] = 0

    ratios = np.geomspace(1e-3, 1e4, 200)[:, None]
    shares = ratios * lengths**2 / (1 + ratios * lengths**2)
    squares = (residuals @ residuals - shares @ (directions.T @ residuals) ** 2).clip(min=1e-30)
    information = ((shares**2).sum(1) - shares.sum(1) ** 2 / freedom).clip(min=1e-12)
    log_odds = (np.log(information) + np.log1p(-shares).sum(1) - freedom * np.log(squares)) / 2
    odds = np.exp(log_odds - log_odds.max())

    drawn = chance.choice(len(ratios), count, p=odds / odds.sum())
    own = np.sqrt(squares[drawn] / chance.chisquare(freedom, count))[:, None]
    return own * np.sqrt(ratios[drawn]), own
