"""Holds each layer's queries against its keys. Attention logits that grow without bound are a common way to diverge."""

import ckpt_lens
import numpy as np


@ckpt_lens.detector(
    match="**.q_proj.weight",
    metrics={"logit_gain": "The standard deviation of the strongest head's logits, for inputs of unit variance"},
)
def gain(tensor: ckpt_lens.OpenTensor, checkpoint: ckpt_lens.OpenCheckpoint) -> dict[str, float]:
    heads = checkpoint.config["num_attention_heads"]
    queries = tensor.values.reshape(heads, -1, tensor.shape[1])
    # With grouped queries, neighbouring heads share their keys.
    keys = checkpoint[tensor.name.replace("q_proj", "k_proj")].values.reshape(-1, *queries.shape[1:])
    variances = []
    for head in range(heads):
        q, k = queries[head].astype(np.float64), keys[head * len(keys) // heads].astype(np.float64)
        # The squared norm of q.T @ k, without that large matrix.
        variances.append(((q @ q.T) * (k @ k.T)).sum() / len(q))
    return {"logit_gain": np.sqrt(np.max(variances))}
