"""Finds matrices that have collapsed onto a few directions, which no statistic of single values shows."""

from __future__ import annotations

import ckpt_lens
import numpy as np

CHUNK_ROWS = 4096


@ckpt_lens.detector(
    metrics={
        "spectral_norm": "The largest singular value",
        "stable_rank": "The sum of the squared singular values, over the largest one's square",
        "effective_rank": "The exponential of the entropy of the squared singular values",
    }
)
def spectrum(tensor: ckpt_lens.OpenTensor, checkpoint: ckpt_lens.OpenCheckpoint) -> dict[str, float] | None:
    if tensor.bucket != "kernel" or len(tensor.shape) != 2 or min(tensor.shape) < 2:
        return None
    tall = tensor.values if tensor.shape[0] >= tensor.shape[1] else tensor.values.T
    # The eigenvalues of the smaller Gram matrix are the squared singular values, and cost far less than an SVD.
    gram = np.zeros((tall.shape[1], tall.shape[1]))
    for first in range(0, len(tall), CHUNK_ROWS):
        rows = tall[first : first + CHUNK_ROWS].astype(np.float64)
        gram += rows.T @ rows
    if not np.isfinite(gram).all() or not gram.any():
        return None  # `non-finite` and `dead-layer` report those
    squares = np.linalg.eigvalsh(gram)
    shares = squares[squares > 0] / squares[squares > 0].sum()
    return {
        "spectral_norm": np.sqrt(squares[-1]),
        "stable_rank": 1 / shares[-1],
        "effective_rank": np.exp(-(shares * np.log(shares)).sum()),
    }
