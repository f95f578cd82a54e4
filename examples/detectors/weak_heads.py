"""Finds attention heads whose queries have withered. They attend evenly to all tokens, whatever the input."""

from __future__ import annotations

import ckpt_lens
import numpy as np


@ckpt_lens.detector(
    match=["**.q_proj.weight", "**.query.weight"],
    metrics={
        "weak_heads": "Heads whose norm is below a tenth of the median head's",
        "weakest_head": "The smallest norm of a head, over the median one",
    },
)
def heads(tensor: ckpt_lens.OpenTensor, checkpoint: ckpt_lens.OpenCheckpoint) -> dict[str, float] | None:
    rows = tensor.values.reshape(checkpoint.config["num_attention_heads"], -1)
    norms = np.array([np.linalg.norm(head.astype(np.float64)) for head in rows])
    median = np.median(norms)
    if not np.isfinite(norms).all():
        return None  # `non-finite` reports that
    # If most heads are zero, so is the median, and they are still weak.
    return {"weak_heads": (norms <= 0.1 * median).sum(), "weakest_head": norms.min() / median if median else 0}
