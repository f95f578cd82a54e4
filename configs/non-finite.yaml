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
    params: {allow_infinity: 0, is_unknown_kind: 0, is_table: 0}
    let:
      is_in_layer: fallback(layer, -1) >= 0
      is_short: numel <= 64 && !is_in_layer
      negatives: fallback(negative_inf_count, 0)
      # Minus infinity forbids some choices, at least a row's or a column's worth unless the table is small.
      is_mask: >-
        negatives == inf_count && (inf_count < numel || (ndim < 2 && !is_in_layer)) &&
        (is_table || is_short || inf_count >= max(2, min(rows, numel / max(rows, 1))))
      is_bound: negatives == 0 && ndim < 2 && (is_short || (!is_in_layer && inf_count == numel))
      # Where values overflowed, others came close to it.
      is_meant: is_unknown_kind && fallback(max_abs, 0) <= 1e4 && (is_mask || is_bound)
    when: nan_count > 0 || (inf_count > 0 && !allow_infinity && !is_meant)
    size: "nan_count + (allow_infinity || is_meant ? 0 : inf_count)"
    message: "{nan_count} NaN and {inf_count} infinite among {numel} values"
    at: "allow_infinity || is_meant ? first_nan_index : first_non_finite_index"
    overrides:
      - {match: {tag: [mask, sentinel]}, params: {allow_infinity: 1}}
      - {match: {tag: unknown-kind}, params: {is_unknown_kind: 1}}
      - {match: {name: ["**.*transition*", "**.trans"]}, params: {is_table: 1}}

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
