# The scales of quantized weights. NaN in one is `non-finite`, a tensor of zeros `dead-layer`, and one that is missing
# `irregular-structure`.
version: 1
extends: []
analyzers: {stats: {}, scales: {}}

rules:
  zero-scale:
    summary: A scale is zero, and erases values of a quantized weight
    explanation: >-
      An FP8 weight has more scales of zero than it has zero codes to fill their blocks, so values that were stored
      decode to nothing. Or all the exponents of an MXFP4 or MXFP8 weight are zero bytes, which stand for 2^-127. The
      scales were never calibrated, or were lost in saving.
    false_alarms: An MXFP4 or MXFP8 weight that is meant to be all zeros.
    advice: Quantize the model again, or fetch the file again. `lens quant` shows how far the weight is from its base.
    severity: error
    match: {tag: block-scale}
    when: dead_scales > 0
    size: dead_scales
    message: "at least {dead_scales} of its {numel} scales erase the values of their blocks"

  dead-zero-points:
    summary: The zero points or the group indexes of one weight are all zero, and those of other layers are not
    explanation: >-
      They are zero throughout a model that is quantized symmetrically, or in one group. Here the same tensor of the
      other layers has values, so these were lost, and every value of the weight decodes with an offset or a wrong scale.
    false_alarms: A model of which single layers were quantized with other settings.
    advice: Quantize the model again, or fetch the file again. `lens quant` shows how far the weight is from its base.
    severity: error
    match: {bucket: quant_scale, tag: zero-start}
    when: sparsity == 1 && numel >= 16 && role_count(sparsity) >= 2 && fallback(role_median(sparsity), 1) < 0.5
    size: 1
    message: "all {numel} values are zero, unlike those of the other layers"

  negative-scale:
    summary: A scale that is made from a magnitude is negative
    explanation: >-
      The scale of a whole tensor and the E4M3 block scales of NVFP4 are a largest magnitude over a constant, and
      hardware ignores the sign of the latter. A negative one is memory that was never filled, or a flipped bit.
    false_alarms: A quantizer that chooses the sign of its scales.
    advice: Quantize the model again, or fetch the file again.
    severity: warning
    match: [{tag: block-scale, dtype: [F8_E4M3, U8]}, {tag: tensor-scale}]
    when: min < 0
    size: abs(min)
    message: "the smallest scale is {min}"
    group: true
