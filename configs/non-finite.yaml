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
      Attention masks and sentinels, such as a best score so far, may hold infinities. They are allowed where the name
      shows what they are; list any other under `ignore`.
    advice: Go back to the last checkpoint without them. If this is a converted copy, check the original first.
    severity: error
    except: [{tag: [packed, missing-values]}]
    params: {allow_infinity: 0}
    when: nan_count > 0 || (inf_count > 0 && allow_infinity == 0)
    message: "{nan_count} NaN and {inf_count} infinite among {numel} values"
    at: "allow_infinity ? first_nan_index : first_non_finite_index"
    overrides:
      - {match: {tag: [mask, sentinel]}, params: {allow_infinity: 1}}
