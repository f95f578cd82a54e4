# For the checkpoints of a run that keeps its master weights in F32.
version: 1
analyzers:
  lost-precision: {}
rules:
  lost-precision:
    summary: F32 weights have been through a 16-bit type
    match: {bucket: [kernel, embedding], dtype: F32}
    when: mantissa_bits <= 10 && std > 0 && numel >= 64
    message: "it is stored as F32, but uses only {mantissa_bits} of 23 mantissa bits"
    advice: Save the optimizer's master weights, not an upcast of the model's 16-bit copy.
    group: true
