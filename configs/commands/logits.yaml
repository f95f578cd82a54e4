# The findings of `lens logits`. Its limits are flags, or keys of a config's `logits:` section.
rules:
  top1-disagreement:
    commands: [logits]
    reported: true
    severity: error
    summary: Two models predict different tokens too often
    explanation: The share of positions whose likeliest token differs is above --tolerance.
    false_alarms: >-
      Half precision rounds close logits into ties, and an untrained model has no clear favourite. KL stays small in
      both cases.
    advice: >-
      Check that both models saw the same tokens, then compare their weights with `lens diff`. If KL is small, the
      cause is near ties, and a higher --tolerance with --max-kl is the better test.

  kl-limit:
    commands: [logits]
    reported: true
    severity: error
    summary: The predictions at a position are too far apart
    explanation: The largest KL divergence of a position is above --max-kl. An infinite one is above any limit.
    false_alarms: Logits at padding positions mean nothing and often differ. Leave them out when saving.
    advice: >-
      Look at the worst positions. KL that grows along the sequence points to position encodings or the attention
      mask; KL that is high everywhere, to the weights.

  infinite-kl:
    commands: [logits]
    reported: true
    severity: warning
    summary: Only the other file masks a token, so KL is infinite
    explanation: >-
      The other file has -inf for a token to which the reference gives some probability. JSON has no infinity, so
      `max_kl_div` and `mean_kl_div` are null there, and `infinite_kl_positions` has the count.
    false_alarms: Scores saved during generation are often masked by top-k or by suppressed tokens.
    advice: Save the raw logits of both models, or apply the same mask to both.

  missing-prediction:
    commands: [logits]
    reported: true
    severity: error
    summary: One file masks every token at a position where the other predicts
    explanation: A row of nothing but -inf has no softmax, so the position cannot be compared.
    false_alarms: One side may blank out its padding positions.
    advice: These positions were not compared. Check the attention mask, and leave padding out of both files.

  masked-position:
    commands: [logits]
    reported: true
    severity: warning
    summary: Both files mask every token at a position
    explanation: A row of nothing but -inf has no softmax, so the position is left out of all metrics.
    false_alarms: Padding is often stored this way.
    advice: These positions were not compared. If they are padding, list this rule under `ignore`.

  single-token:
    commands: [logits]
    reported: true
    severity: warning
    summary: The vocabulary has one token, so any two files agree
    explanation: The softmax of a single score is 1. Reward models and binary classifiers give such scores.
    advice: Compare the scores themselves with `lens diff`.
