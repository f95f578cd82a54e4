# The rules of `lens quant`. Each judges a tensor of the quantized checkpoint against the base's.
rules:
  weight-garbled:
    summary: A weight does not resemble the base's
    explanation: >-
      Its cosine with the base is below `least_cosine`, or its error is about as large as the weight itself and well
      beyond what its type costs. The usual causes are a wrong, lost or inverted scale, codes in another order than the
      declared scheme has, tensors that changed places, and a base that is another model.
    false_alarms: >-
      A quantizer that rotates the weights and does not declare it, as QuaRot and SpinQuant may. Rescaling, as by AWQ,
      is allowed for: only a cosine below `least_rescaled_cosine` counts then.
    advice: >-
      Check that the base is the model that was quantized and that the config names the right scheme, then quantize
      again. If the weights were rotated, judge the model with `lens logits`.
    commands: [quant]
    severity: error
    params: {least_cosine: 0.5, least_db: 1, least_rescaled_cosine: 0.1, is_learned: 1}
    let:
      # GPTQ at two bits can leave an error as large as the weight.
      is_mostly_error: (is_quantized || ndim > 1) && has_sqnr && sqnr_db < least_db && !type_explains_error
      is_unlike: "is_rescaled ? likeness < least_rescaled_cosine : likeness < least_cosine || is_mostly_error"
      # Rescaling can leave little of a norm.
      is_judged: is_quantized || is_altered && is_learned && (ndim > 1 || !is_rescaled)
    when: is_judged && !is_rotated && !is_base_zero && is_unlike
    size: rel_l2
    message: "does not resemble the base: cosine {likeness}, SQNR {sqnr_db} dB"
    group: true
    overrides:
      # Calibration may rewrite these.
      - {match: {bucket: [bias, norm_shift, buffer, quant_scale, optimizer]}, params: {is_learned: 0}}

  excess-error:
    summary: A weight lost far more than its bit width costs
    explanation: >-
      `expected_sqnr_db` is what plain rounding gives with this type, this size of group and the base's own outliers.
      The SQNR is under `harmless_db` and `gap` dB below that, or `typical_gap` dB if that holds for most weights. Or it
      is `bias_gap` dB below, and one factor or one constant explains much of the error, as with wrong scales or the
      other version of GPTQ's zero points. Under 20 dB, such a factor needs no gap if the cosine is above 0.9. After AWQ
      or SmoothQuant only a constant counts, or a layer that grew by more than `most_gain` while its norms did not shrink.
    false_alarms: >-
      A model that was also pruned or trained further. AWQ or SmoothQuant that no config declares, if --exclude
      leaves out the norms that show it.
    advice: >-
      Check that the base is the very model that was quantized, and that the config names the right scheme and version.
      If the weights were changed on purpose, judge the model with `lens logits`.
    commands: [quant]
    severity: error
    except: {bucket: [buffer, quant_scale, optimizer]}
    # GPTQ gives up precision in the weights to keep it in the outputs: up to 10 dB in a single one.
    params: {gap: 15, typical_gap: 9, harmless_db: 30, bias_gap: 4, harmless_bias_db: 40, most_gain: 4, may_be_rescaled: 1}
    let:
      has_moved: is_rescaled && may_be_rescaled
      is_scaled: "has_moved ? layer_gain > most_gain : factor_share > 0.5"
      is_biased: (is_scaled || offset_share > 0.2) && excess_db > bias_gap && sqnr_db < harmless_bias_db
      # Q2_K is far better than plain rounding, which leaves room for wrong scales. But no rounding keeps a weight's
      # direction and changes its length by this much.
      is_stretched: is_scaled && likeness > 0.9 && sqnr_db < 20
      is_noisy: "sqnr_db < harmless_db && excess_db > (typical_excess_db > typical_gap ? typical_gap : gap)"
    when: >-
      (is_quantized || is_altered && ndim > 1) && !is_rotated && has_sqnr &&
      (is_biased || !has_moved && (is_stretched || is_noisy))
    size: rel_l2
    message: "SQNR {sqnr_db} dB, where its type should give {expected_sqnr_db} dB"
    remarks:
      - {when: is_scaled, text: its scale is off}
      - {when: offset_share > 0.2, text: "its values are shifted, as by a wrong zero point"}
    unless: [weight-garbled]
    group: true
    overrides:
      - {match: {bucket: embedding}, params: {may_be_rescaled: 0}}

  low-sqnr:
    summary: A weight lost far more than its peers
    explanation: >-
      Its SQNR is `gap` dB below that of the same role in other layers, or `scheme_gap` dB below all weights of its
      scheme, and is under `harmless_db`. 6 dB is one bit. Either outliers stretch its scales, or some of its codes or
      scales are damaged.
    false_alarms: >-
      A layer that was given fewer bits or larger groups on purpose. After rescaling, as by AWQ, the SQNR says little,
      and only a cosine below `least_rescaled_cosine` counts.
    advice: Keep this weight in higher precision or give it smaller groups, and look at its scales with `lens analyze`.
    commands: [quant]
    severity: warning
    params: {gap: 6, scheme_gap: 12, harmless_db: 30, least_rescaled_cosine: 0.35}
    let:
      is_behind: below_peers_db >= gap || below_scheme_db >= scheme_gap
    when: >-
      is_quantized && !is_rotated &&
      (is_rescaled ? has_cosine && cosine < least_rescaled_cosine : has_sqnr && sqnr_db < harmless_db && is_behind)
    size: rel_l2
    message: "SQNR {sqnr_db} dB, where its peers have {usual_sqnr_db} dB and its scheme {scheme_sqnr_db} dB"
    unless: [weight-garbled, excess-error]
    group: true

  kept-changed:
    summary: A tensor that was not quantized has other values than the base's
    explanation: >-
      It has the base's dtype and other values, or another dtype and values that rounding does not explain. The
      quantized model was made from another revision or a fine-tune, or the tensor was damaged.
    false_alarms: >-
      Quantization-aware training, bias correction and rotations change such tensors on purpose. So do AWQ and
      SmoothQuant, which are allowed for in everything but embeddings, down to a cosine of `least_rescaled_cosine`.
    advice: Check that the base is the very checkpoint that was quantized. `lens diff` shows the elements that differ.
    commands: [quant]
    severity: warning
    params: {may_be_rescaled: 1, least_rescaled_cosine: 0.1}
    when: is_altered && !is_rotated && !(is_rescaled && may_be_rescaled && likeness >= least_rescaled_cosine)
    size: change_size
    message: "not quantized, yet its values changed, by up to {max_abs_diff}"
    unless: [weight-garbled, excess-error]
    group: true
    overrides:
      - {match: {bucket: [embedding, buffer, optimizer]}, params: {may_be_rescaled: 0}}

  weight-removed:
    reported: true
    commands: [quant]
    summary: A weight of the base is missing from the quantized checkpoint
    explanation: >-
      A loader will refuse the checkpoint, or fill the weight with random values. Buffers, optimizer state and a head
      that is tied to the embedding may be left out.
    false_alarms: An export that drops a part on purpose, fuses projections, or has names of its own.
    advice: "Export it again. Map other names under `quant: rename:`, and leave out what is meant to go with --exclude."
    severity: error

  weight-reshaped:
    reported: true
    commands: [quant]
    summary: A weight has a shape that cannot be laid over the base's
    explanation: Its values were not compared. A transposed, flattened or padded weight is, and is not reported.
    false_alarms: A model that was also pruned, or whose vocabulary was cut.
    advice: Check that the base is the model that was quantized, and that the config states the right number of bits.
    severity: error

  rescaled-weights:
    reported: true
    commands: [quant]
    summary: The quantizer seems to have moved factors between norms and weights
    explanation: >-
      No config says so, but norms changed in most quantized layers, the weights beside them moved accordingly, and the
      embeddings did not. The model can be sound while each tensor is far from the base's, so the other rules are
      more lenient.
    false_alarms: A fine-tune with frozen embeddings, compared with the model that it started from.
    advice: If the recipe has neither AWQ nor SmoothQuant, the base is the wrong one. `lens logits` measures what is lost.
    severity: info

  rotated-weights:
    reported: true
    commands: [quant]
    summary: The weights were rotated, so their distance from the base's says nothing
    explanation: >-
      A rotation mixes columns to spread outliers, and leaves the model's outputs as they were. Only NaN, infinity,
      missing weights and wrong shapes were judged, so the exit code is 2 at best.
    advice: Compare the outputs of the two models with `lens logits`.
    severity: warning
