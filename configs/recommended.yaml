# The default rules. An error is for what is next to impossible in a healthy model, and suspicion is a warning.
# No override sets a `threshold`, so that a command-line flag reaches every bucket.
version: 1
extends: [lens:non-finite]
analyzers: {stats: {}, corruption: {}}

rules:
  dead-layer:
    summary: A matrix or a scale is nearly all zeros
    explanation: >-
      The share of exact zeros is at least `threshold`, so the layer passes nothing on. Most often the tensor was
      allocated and never filled: a shard that was not gathered, or a copy that stopped early.
    false_alarms: >-
      Some layers start at zero and stay there until they are trained. Those known by name are only noted, and
      those that are zero in every layer of a live model are `zero-initialized`. Biases, and norm scales that are stored
      as offsets from 1, are not judged.
    advice: >-
      Compare with an earlier checkpoint or another copy. If the layer is meant to be zero, list it under `ignore`.
    severity: error
    match: {bucket: [kernel, embedding, adapter, norm_scale, quant_scale]}
    except: &may-be-zero
      - {tag: [centered-scale, lora-up, mask]}
      # Zero points are zero if the quantization is symmetric, and group indexes if there is one group.
      - {bucket: quant_scale, tag: zero-start}
      - {bucket: quant_scale, name: "**.*zeros"}
    # A role that is zero in all of at least `layers` layers was initialized so. With 0, no role is excused.
    params: {threshold: 0.9999, layers: 0}
    let:
      is_zero_in_all_layers: role_count(sparsity) + 1 >= layers && fallback(role_min(sparsity), 0) == 1
      # Scales that are offsets from 1 all start at zero. A fresh ResNet's are constant, and over a quarter are zero.
      are_scales_fresh: >-
        ndim == 1 && bucket_count(sparsity) > 2 && fallback(bucket_max(std), 1) == 0 &&
        (fallback(bucket_min(sparsity), 0) == 1 || fallback(bucket_iqr(sparsity), 0) == 1)
      is_model_live: "(ndim == 1 ? fallback(model_min(sparsity), 1) : fallback(bucket_median(sparsity), 1)) < 0.99"
      is_initial: layers > 0 && sparsity == 1 && is_model_live && (is_zero_in_all_layers || are_scales_fresh)
    when: sparsity >= threshold && !is_initial
    message: "{sparsity * 100}% of its {numel} values are zero"
    overrides:
      - {match: {bucket: [kernel, norm_scale]}, params: {layers: 2}}
      # Only the end of a branch starts at zero, never its way in.
      - match:
          name: ["**.*q_proj.*", "**.*k_proj.*", "**.*v_proj.*", "**.*qkv*.*", "**.query*.*", "**.key.*", "**.value.*",
                 "**.c_attn.*", "**.*up_proj.*", "**.gate_proj.*", "**.fc1.*", "**.c_fc.*"]
        params: {layers: 0}
      - {match: {tag: zero-start}, severity: info}

  zero-initialized:
    summary: The same matrix or scale is zero in every layer, as some are before training
    explanation: >-
      Many models start the last matrix or norm scale of each residual branch at zero, and some store norm scales as
      offsets from 1. Damage rarely picks one role in every layer and spares the rest, so this is no `dead-layer`.
    false_alarms: None in a model that has not been trained yet.
    advice: If this model was trained, these tensors were frozen or lost in a conversion. Compare with its source.
    severity: info
    match: {bucket: [kernel, norm_scale]}
    except: *may-be-zero
    when: sparsity == 1
    message: all values are zero, as they are in a freshly initialized model
    unless: [dead-layer]
    group: true

  untrained-adapter:
    summary: LoRA B (or up) matrices are zero, so the adapter changes nothing
    explanation: >-
      These matrices start at zero. If they still are, the adapter was saved before training, was frozen during it, or
      was not gathered from its shards.
    false_alarms: An adapter that is saved on purpose before its first step, or on a layer that no gradient reaches.
    advice: Check that the adapter's parameters require gradients, and that the trained copy is the one that was saved.
    severity: warning
    match: {tag: lora-up}
    when: sparsity == 1
    message: all values are zero, so the adapter has no effect there
    group: true

  extreme-spike:
    summary: A few values lie far outside the range of the rest
    explanation: >-
      The largest magnitude is at least `threshold` times the bulk of the tensor. Trained models have such outliers too,
      but theirs are modest in size and trail off from the rest. So it must also reach `size`, and either stand beyond
      an empty stretch of a factor `gap`, or be a hundred times `size`. A weight that reaches `ceiling` needs no
      comparison. The usual causes are a flipped exponent bit, and foreign bytes written over the tensor.
    false_alarms: A parameter that holds a large constant on purpose, among small values.
    advice: >-
      Compare the element with another copy or an earlier checkpoint. If only this copy has it, suspect the storage or
      the memory of the machine that wrote it.
    severity: error
    except: [{tag: [mask, sentinel, packed]}]
    # Trained weights reach the tens, and their outliers stand apart by a factor of less than ten. A flipped top
    # exponent bit multiplies a small value by 65,536 in F16, and by 2^128 in F32 and BF16.
    params: {threshold: 100, gap: 30, size: 16, ceiling: 1e9}
    let:
      # A burst in a short tensor reaches into its top 1%, and in a sparse tensor the 99th percentile is zero.
      bulk: "p99_abs > 0 ? min(p99_abs, gap_floor) : gap_floor"
      is_far: max_abs >= size && max_abs >= threshold * bulk
      is_apart: gap_ratio >= gap || max_abs >= 100 * size
    when: is_float && ((is_far && is_apart) || (ceiling > 0 && max_abs >= ceiling))
    message: "a magnitude of {max_abs}, where the bulk of the values stay within {bulk}"
    at: max_abs_index
    unless: [non-finite]
    overrides:
      # Single channels of healthy norms and biases reach the hundreds.
      - {match: {bucket: [bias, norm_scale, norm_shift]}, params: {size: 1000}}
      # Statistics, counters and scales have no natural unit, and span many orders of magnitude.
      - {match: {bucket: [buffer, optimizer, quant_scale, other]}, params: {size: 1e8, ceiling: 0}}

  exploding-variance:
    summary: A tensor's variance is far above that of the same role in other layers
    explanation: >-
      The variance is at least `threshold` times the median of its peers. Scales drift with depth, so it must also be
      that far above the highest of them, unless it is `threshold` times `beyond_doubt` times the median. A layer that
      diverged in training looks like this, and so does one whose quantization scale was lost or applied twice.
    false_alarms: The first or last layer of a stack sometimes has a scale of its own.
    advice: Look at the tensor in earlier checkpoints, or in the model that this one was converted from.
    severity: warning
    match: {bucket: [kernel, embedding, adapter]}
    except: [{tag: [mask, packed]}]
    params: {threshold: 10, beyond_doubt: 25}
    let:
      typical: role_median(variance)
      bar: threshold * min(role_max(variance), beyond_doubt * typical)
    when: is_float && typical > 0 && variance >= bar
    message: >-
      the variance is {variance / typical} times that of the same tensor in other layers (std {std} against
      {sqrt(typical)})
    unless: [non-finite, extreme-spike]
    overrides:
      # What starts at zero grows at a pace of its own in each layer.
      - {match: {tag: [zero-start, lora-up]}, severity: info}

  abnormal-norm:
    summary: A tensor is far larger or smaller than the same role in other layers
    explanation: >-
      Its root mean square, which is its norm allowing for its shape, is at least `threshold` interquartile ranges from
      the median of its peers. A tensor that is some factor too small counts as one that is that factor too large. Peers
      can be nearly identical, so it must also lie beyond all of them by a factor `margin`. The layer has collapsed, or
      was scaled wrongly in a conversion or a merge.
    false_alarms: The first or last layer of a stack sometimes has a scale of its own.
    advice: Look at the tensor in earlier checkpoints, or in the model that this one was converted from.
    severity: warning
    match: {bucket: [kernel, embedding, adapter, norm_scale]}
    except: [{tag: [mask, packed, centered-scale]}]
    params: {threshold: 5, margin: 5}
    let:
      typical: role_median(rms)
      distance: (max(rms / typical, typical / rms) - 1) * typical
      is_beyond: rms >= margin * role_max(rms) || margin * rms <= role_min(rms)
    # Of two tensors that disagree, neither is the odd one. A tensor of zeros is for dead-layer.
    when: >-
      is_float && role_count(rms) >= 2 && min(rms, typical) > 0 && is_beyond && distance >= threshold * role_iqr(rms)
    message: "the root mean square is {rms}, against {typical} for the same tensor in other layers"
    unless: [non-finite, dead-layer, extreme-spike, exploding-variance]
    overrides:
      # A norm's scale makes up for whatever its layer's input and weights have become.
      - {match: {bucket: norm_scale}, params: {margin: 20}}
      - {match: {tag: [zero-start, lora-up]}, severity: info}
