# The findings of `lens logits`. Its limits are flags, or keys of a config's `logits:` section.
require: false  # its inputs are no models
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

  mean-kl:
    commands: [logits]
    severity: error
    summary: The predictions are too far apart on average
    explanation: >-
      The mean KL divergence is above `limit` nats, whatever the top tokens are. At 1, the other model finds the
      reference's tokens nearly three times less likely. Half precision costs about 0.004.
    false_alarms: Logits at padding positions mean nothing. Scores that only one side scaled by a temperature or cut to a top k.
    advice: Check that both files hold raw logits of the same tokens, then compare the weights with `lens diff` or `lens quant`.
    params: {limit: 1}
    when: mean_floored_kl_div > limit
    size: mean_floored_kl_div
    message: "the mean KL is {mean_floored_kl_div}; the limit is {limit}"

  garbled-positions:
    commands: [logits]
    reported: true
    severity: error
    summary: At some positions the predictions have nothing in common
    explanation: >-
      KL is above 5 at two or more positions, which are more than 1% of all. A mean hides them, and so does the
      tolerance for top tokens. --max-kl takes the place of this rule.
    false_alarms: Logits at padding positions mean nothing and often differ. Leave them out when saving.
    advice: >-
      Look at the worst positions. One sequence of a batch points to padding or the attention mask; the end of each
      sequence, to position encodings or a sliding window.
    unless: [mean-kl]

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
    explanation: >-
      The softmax of a single score is 1. Reward models and binary classifiers give such scores.
      Nothing is compared, so the exit code is 2.
    advice: Compare the scores themselves with `lens diff`.
