"""Feature statistics under LeRobot's names."""

import numpy as np

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def statistics(values: np.ndarray) -> dict[str, np.ndarray]:
    """The statistics of (sample, ...) values, over the samples.

    Quantiles are exact, whereas LeRobot merges those of each episode.
    """
    exact = values.astype(np.float64)
    quantiles = np.quantile(exact, list(_QUANTILES.values()), axis=0)
    return {
        "min": exact.min(axis=0),
        "max": exact.max(axis=0),
        "mean": exact.mean(axis=0),
        "std": exact.std(axis=0),
        "count": np.array([len(exact)]),
        **dict(zip(_QUANTILES, quantiles, strict=True)),
    }
