# The one rule that every set of rules needs.
version: 1
extends: [lens:scikit-learn]
analyzers: {stats: {}, corruption: {}}

rules:
  non-finite:
    summary: A tensor holds NaN, or infinity outside a mask
    explanation: >-
      Counts NaNs and infinities. One of them in a weight spreads to every output that depends on it. A tensor full of
      them usually comes from a loss that diverged; infinities alone, from a cast to a narrower type; a few in one
      place, from damaged storage.
    false_alarms: >-
      Masks, bounds and sentinels, such as a best score so far, may hold infinities. They are allowed where the name
      shows what they are. In a tensor that is not named as a parameter, they are also allowed where their sign and
      number do. Data with missing values is reported; give it the tag `missing-values`.
    advice: Go back to the last checkpoint without them. If this is a converted copy, check the original first.
    severity: error
    except: [{tag: [packed, missing-values, logged]}]
    params: {allow_infinity: 0, is_unknown_kind: 0, is_table: 0, is_bias: 0}
    let:
      is_in_layer: fallback(layer, -1) >= 0
      negatives: fallback(negative_inf_count, 0)
      # Outside the layers: all infinite, or a short vector beside a model with one or both ends open.
      is_short: numel <= 64 && (ndim < 2 || inf_count == numel) && fallback(network_matrices, 0) > 0
      is_bound: >-
        !is_in_layer && ((ndim < 2 && inf_count == numel) || is_short) &&
        (negatives == 0 || negatives == inf_count || 2 * negatives == inf_count)
      # Minus infinity forbids some choices: among zeros, in a table of transitions, or at least a row's worth.
      is_blank: fallback(max_abs, 1) == 0 && negatives == inf_count
      is_mask: >-
        negatives == inf_count && inf_count < numel &&
        (is_blank || is_table || inf_count >= max(2, min(rows, numel / max(rows, 1))))
      # Where values overflowed, others came close to it.
      is_meant: >-
        (is_unknown_kind && fallback(max_abs, 0) <= 1e4 && (is_mask || is_bound)) ||
        (is_bias && is_blank && (inf_count > 1 || is_table))
    when: nan_count > 0 || (inf_count > 0 && !allow_infinity && !is_meant)
    size: "nan_count + (allow_infinity || is_meant ? 0 : inf_count)"
    message: "{nan_count} NaN and {inf_count} infinite among {numel} values"
    at: "allow_infinity || is_meant ? first_nan_index : first_non_finite_index"
    overrides:
      - {match: {tag: [mask, sentinel]}, params: {allow_infinity: 1}}
      - {match: {tag: unknown-kind}, params: {is_unknown_kind: 1}}
      - {match: {bucket: bias}, params: {is_bias: 1}}
      - {match: {name: ["**.*transition*", "**.transitions.weight", "**.trans", "**.*logit*_bias"]}, params: {is_table: 1}}

  logged-nan:
    summary: A logged loss or metric holds NaN
    explanation: >-
      No loader uses these values, so they say nothing against the weights. Logs hold NaN for steps that had no
      evaluation, for a metric that was undefined, and for steps that a loss scaler skipped.
    false_alarms: None, since it is only a note.
    advice: If it is the last training loss, check that the run had not begun to diverge.
    severity: info
    match: {tag: logged}
    when: nan_count > 0
    size: nan_count
    message: "{nan_count} NaN among {numel} logged values"
    at: first_nan_index
    group: true
