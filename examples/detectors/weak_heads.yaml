version: 1
rules:
  weak-heads:
    summary: Attention heads have lost their query weights
    when: weak_heads > 0
    message: "{weak_heads} of its {config.num_attention_heads} heads are weak; the weakest has {weakest_head} of the median norm"
    advice: Compare with an earlier save. If the heads faded over time, lower the weight decay or the learning rate.
