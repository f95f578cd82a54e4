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
      # A bias may be a mask only if all of its finite values are zero.
      is_meant: >-
        (is_unknown_kind && (is_mask_or_bound || (is_table && may_be_mask))) ||
        (is_bias && may_be_mask && sparsity > 0 && max_abs == 0 && (is_table || inf_count > 1))
    when: nan_count > 0 || (inf_count > 0 && !allow_infinity && !is_meant)
    size: "nan_count + (allow_infinity || is_meant ? 0 : inf_count)"
    message: "{nan_count} NaN and {inf_count} infinite among {numel} values"
    at: "allow_infinity || is_meant ? first_nan_index : first_non_finite_index"
    overrides:
      - {match: {tag: [mask, sentinel]}, params: {allow_infinity: 1}}
      - {match: {tag: unknown-kind}, params: {is_unknown_kind: 1}}
      - {match: {bucket: bias}, params: {is_bias: 1}}
      - {match: {tag: score-table}, params: {is_table: 1}}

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
