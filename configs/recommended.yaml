# The default rules. An error is for what is next to impossible in a healthy model, and suspicion is a warning.
# No override sets a `threshold`, so that a command-line flag reaches every bucket.
version: 1
# Slices come first, because their analyzer finds a block's largest value for the others.
extends: [lens:slices, lens:non-finite, lens:runs, lens:consistency, lens:quantization, lens:trainers]
analyzers: {stats: {}, corruption: {}}

# One cause, one finding: where a rule on the left reports a tensor, those on its right stay quiet about it.
explains:
  checksum-mismatch: [implausible-weights, negative-scale, untrained-adapter, possible-spike, exploding-variance,
                      abnormal-norm, fp16-overflow, vanished-layer]
  shifted-range: [non-finite, duplicate-tensor, constant-run, dead-rows, negative-variance, extreme-spike,
                  possible-spike, exploding-variance, abnormal-norm, fp16-overflow, vanished-layer]
  implausible-weights: [non-finite, duplicate-tensor, constant-run, dead-rows, dead-layer, zero-initialized,
                        negative-variance, extreme-spike, possible-spike, exploding-variance, abnormal-norm, fp16-overflow,
                        dead-slice, repeated-slice, odd-slice, repeated-range, vanished-layer, untrained-tensor]
  non-finite: [constant-run, negative-scale, negative-variance, extreme-spike, possible-spike, exploding-variance,
               abnormal-norm, fp16-overflow, odd-slice]
  zero-run: [constant-run, zero-scale, dead-layer, zero-initialized, untrained-adapter, abnormal-norm, dead-slice,
             repeated-slice, odd-slice, exploding-variance, dead-zero-points]
  dead-layer: [zero-scale, zero-initialized, abnormal-norm, dead-slice]
  dead-zero-points: [exploding-variance, abnormal-norm]
  zero-scale: [dead-slice, odd-slice, abnormal-norm, vanished-layer]
  dead-slice: [dead-rows, constant-run, abnormal-norm]
  repeated-slice: [constant-run]
  repeated-range: [duplicate-tensor, exploding-variance, abnormal-norm]
  extreme-spike: [constant-run, negative-scale, negative-variance, possible-spike, exploding-variance, abnormal-norm,
                  fp16-overflow, odd-slice]
  negative-variance: [possible-spike]
  constant-run: [possible-spike, exploding-variance, abnormal-norm, odd-slice]
  vanished-layer: [abnormal-norm, odd-slice, untrained-tensor]
  possible-spike: [exploding-variance, abnormal-norm, fp16-overflow, odd-slice]
  odd-slice: [exploding-variance, abnormal-norm]
  exploding-variance: [abnormal-norm, fp16-overflow]

rules:
  non-finite:
    remarks:
      # About half of all random bit patterns are huge, and only a few are not finite.
      - when: far_count >= max(4, 2 * (nan_count + inf_count)) && last_far_index - first_far_index < 16 * far_count
        text: >-
          they are among {far_count} wild values within {last_far_index - first_far_index + 1} elements, which looks
          like foreign bytes

  implausible-weights:
    summary: A model's weights are wrong everywhere
    explanation: >-
      The weight matrices of one network are judged together, since their peers are as wrong as they are. The typical
      99th percentile reaches `huge` (or `huge_if_deep` with 16 matrices, or `huge_if_alone` with one), or no matrix's
      reaches `tiny`, or nearly all matrices are constant. Or the magnitudes spread eight times too little or too
      widely, as when BF16 bits are read as F16, or the reverse. Random bytes and a wrong byte order count as huge.
    false_alarms: >-
      Gradients or very small differences that are saved under the weights' names, and integer codes that are stored as
      floats without their scales. An untrained model that starts with tiny weights, unless its config lies beside it
      and gives that `initializer_range`. Arrays that are named neither as weights nor after a layer are never judged.
    advice: Check the dtype, the byte order and the scales in the program that wrote or converted the model.
    severity: error
    except: [{tag: [packed, codes]}]
    params: {huge: 400, huge_if_deep: 30, huge_if_alone: 1e4, tiny: 1e-4, is_bf16: 0, is_parameter: 1, may_be_huge: 0}
    let:
      is_constant: network_matrices >= 2 && network_constant_share >= 0.9
      is_huge: "network_p99 >= (network_matrices >= 16 ? huge_if_deep : network_matrices >= 2 ? huge : huge_if_alone)"
      is_tiny: network_matrices >= 2 && network_reach < tiny && !network_is_as_drawn
    # A shift of bytes is the better explanation. Buffers and optimizer state are listed only if they are damaged too.
    when: >-
      !fallback(model_max(range_shifted_count), 0) &&
      fallback(is_constant || is_huge || is_tiny || network_like_bf16 || (is_bf16 && network_like_f16), 0) &&
      (is_parameter || nan_count > 0 || (!may_be_huge && numel > 0 && (inf_count > 0 || max_abs > 1e9)))
    size: abs(log10(network_p99))
    message: "the model's weights are wrong throughout, judging by {network_matrices} of its matrices"
    remarks:
      - {when: is_constant, text: "each holds a single value, so they were allocated and never loaded"}
      - when: is_huge && !is_constant && network_octaves < 10
        text: "their values reach {network_p99}, as if a scale was lost or applied twice"
      - when: is_huge && network_octaves >= 10 && !(is_bf16 && network_like_f16)
        text: "their magnitudes spread over the whole range of the dtype, as random bytes or a wrong byte order do"
      - when: is_tiny && !is_constant && !(is_bf16 && network_like_f16)
        text: "their values stay within {network_peak_p99}, as if a scale was applied twice or the byte order is wrong"
      - {when: network_like_bf16, text: "nearly all magnitudes are close to 1, as when BF16 bits are labelled F16"}
      - when: is_bf16 && network_like_f16
        text: "the magnitudes spread eight times too widely, as when F16 bits are labelled BF16"
    group: true
    overrides:
      - {match: {dtype: BF16}, params: {is_bf16: 1}}
      - {match: {bucket: [buffer, optimizer, quant_scale]}, params: {is_parameter: 0}}
      - {match: {component: norm}, params: {is_parameter: 1}}
      - {match: {tag: [mask, sentinel]}, params: {may_be_huge: 1}}

  dead-layer:
    summary: A matrix or a scale is nearly all zeros
    threshold_flag: {name: sparsity-threshold, share_of: zeros}
    explanation: >-
      The share of exact zeros is at least `threshold`, so the layer passes nothing on. Most often the tensor was
      allocated and never filled: a shard that was not gathered, or a copy that stopped early.
    false_alarms: >-
      Some layers start at zero and stay there until they are trained. Those known by name are only noted. New heads,
      layers that are zero in every block of a live model, and the usual zeros of an untrained one are
      `zero-initialized`. Biases, and norm scales that are stored as offsets from 1, are not judged.
    advice: >-
      Compare with an earlier checkpoint or another copy. If the layer is meant to be zero, list it under `ignore`.
    severity: error
    match: {bucket: [kernel, embedding, adapter, norm_scale, quant_scale]}
    # Zero points are zero if the quantization is symmetric, and group indexes if there is one group.
    except: [{tag: [centered-scale, lora-up, mask]}, {bucket: quant_scale, tag: zero-start}]
    # A role that is zero in all of at least `layers` layers was initialized so. With 0, no role is excused.
    params: {threshold: 0.9999, layers: 0, is_batch_norm: 0}
    let:
      is_initial: >-
        sparsity == 1 && layers > 0 &&
        (zero_layers >= layers || is_zero_start_scale || (is_batch_norm && is_untrained_scale))
    when: sparsity >= threshold && !is_initial && !fallback(is_new_head, 0) && !fallback(is_initial_zero, 0)
    size: sparsity
    message: "{sparsity * 100}% of its {numel} values are zero"
    overrides:
      - {match: {bucket: [kernel, norm_scale]}, params: {layers: 2}}
      - {match: {bucket: norm_scale, tag: batch-norm}, params: {is_batch_norm: 1}}
      # Only the end of a branch starts at zero.
      - {match: {tag: branch-input}, params: {layers: 0}}
      - {match: {tag: zero-start}, severity: info}

  zero-initialized:
    summary: A head, a token, or the same matrix or scale in every layer, is zero, as some are before training
    explanation: >-
      Many models start the last matrix or norm scale of each residual branch at zero, and some store norm scales as
      offsets from 1. Damage rarely picks one role in every layer and spares the rest, so this is no `dead-layer`.
      Neither is a head for a new task whose bias has not learned either. An untrained model may also have zeros in its
      output layers, learned tokens, codebooks and zero convolutions, if no other layer has values in that role.
    false_alarms: None in a model that has not been trained yet.
    advice: If this model was trained, these tensors were frozen or lost in a conversion. Compare with its source.
    severity: info
    match: {bucket: [kernel, embedding, norm_scale]}
    except: [{tag: [centered-scale, lora-up, mask]}, {bucket: quant_scale, tag: zero-start}]
    when: sparsity == 1
    message: all values are zero, as they are in a freshly initialized model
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
    except: [{tag: unused-copy}]
    when: sparsity == 1
    message: all values are zero, so the adapter has no effect there
    group: true

  lost-moments:
    summary: An optimizer's second moments are zero where its first moments are not
    explanation: >-
      A second moment is an average of squared gradients, and F16 holds nothing below 6e-8. Adam divides by its root, so
      after a resume these weights take huge steps, and NaN soon follows. The share of such values is at least `share`.
    false_alarms: Gradients below 1e-21 in most of a tensor, whose squares are zero even in F32.
    advice: Save the optimizer in F32 or BF16. `lens resume` passes over this save; to go on from it, start a new optimizer.
    severity: warning
    match: {bucket: optimizer, tag: variance}
    params: {share: 0.5}
    when: fallback(lost_moment_share, 0) >= share
    size: lost_moment_share
    message: "second moments fell to zero beside live first ones, as when the state is cast to F16"
    group: true
    overrides:
      - {match: {dtype: F16}, params: {share: 0.01}}

  negative-variance:
    summary: A running variance or a second moment is below zero
    explanation: >-
      These are averages of squares, and their square root is taken, so one negative value gives NaN at the next step
      or forward pass. A sign bit flipped, first and second moments were swapped, or models were merged by subtraction.
    false_alarms: >-
      An optimizer that stores something else under the usual name. Codes, logarithms and rounding errors are left out
      where the dtype or the name shows what they are.
    advice: Go back to an earlier checkpoint, or reset this state. After a merge, estimate the statistics again.
    severity: error
    match: {tag: variance}
    except: [{tag: [packed, encoded-variance]}]
    when: is_float && min < 0
    size: abs(min)
    message: "a variance cannot be negative, but the lowest value is {min}"
    at: first_negative_index

  extreme-spike:
    summary: A few values lie far outside the range of the rest
    threshold_flag: {name: spike-threshold}
    explanation: >-
      The largest magnitude is at least `threshold` times the bulk of the tensor. Trained models have such outliers too,
      but theirs are modest in size and trail off from the rest. So it must also reach `size` and stand beyond an empty
      stretch of a factor `gap`, or else reach `vast`. A weight that reaches `ceiling` needs no comparison. In F16, a
      lone value of 16 or more counts if a flipped bit explains it and the stretch is a factor `flip_gap`. The usual
      causes are a flipped exponent bit, and foreign bytes written over the tensor.
    false_alarms: >-
      A parameter that holds a large constant on purpose, among small values. In a tensor that is not named as a
      parameter, a fill such as -10000 and a whole column of large values are allowed.
    advice: >-
      Compare the element with another copy or an earlier checkpoint. If only this copy has it, suspect the storage or
      the memory of the machine that wrote it.
    severity: error
    except: [{tag: [mask, sentinel, packed]}]
    # The outliers of trained weights reach the hundreds, and stand apart by a factor of about ten at most. A flipped
    # top exponent bit multiplies a small value by 65,536 in F16, and by 2^128 in F32 and BF16.
    params: {threshold: 100, gap: 30, size: 16, vast: 1e4, ceiling: 1e6, flip_gap: 0, is_unknown_kind: 0}
    let:
      # Weight decay takes dead channels towards zero, so a gap whose floor is next to zero means nothing.
      is_spike: >-
        max_abs >= threshold * bulk &&
        (max_abs >= vast ||
         (max_abs >= size && gap_ratio >= gap && gap_floor > 1e-12) ||
         (flip_gap > 0 && flip_ratio >= flip_gap))
      # A table forbids choices with a round negative number, and data has a unit for each column.
      is_fill: has_round_min && max < size && (ndim < 2 || gap_count > 1 || gap_ratio < gap)
    when: >-
      is_float && (is_spike || (ceiling > 0 && max_abs >= ceiling)) &&
      !(is_unknown_kind && (is_fill || has_large_column))
    size: l2_norm
    message: "a magnitude of {max_abs}, where the bulk of the values stay within {bulk}"
    remarks:
      - {when: burst_count > 1, text: "it is one of a burst of {burst_count} large values within {burst_length} elements"}
      - when: "gap_ratio >= gap && gap_count > (max_abs < 16 ? 1 : burst_count)"
        text: "{gap_count} values in all stand apart from the rest"
      - {when: flipped_bit > 0, text: "one flipped bit would explain it: without bit {flipped_bit} it is {unflipped_value}"}
    at: max_abs_index
    overrides:
      - {match: {tag: unknown-kind}, params: {is_unknown_kind: 1, ceiling: 1e15}}
      # Single channels of healthy norms and biases reach the hundreds.
      - {match: {bucket: [bias, norm_scale, norm_shift]}, params: {size: 1000, vast: 1e5, ceiling: 1e9}}
      # Statistics, counters and scales have no natural unit, and span many orders of magnitude.
      - {match: {bucket: [buffer, optimizer, quant_scale, other]}, params: {size: 1e8, vast: 1e10, ceiling: 0}}
      # A running variance is the square of an activation that no norm has tamed yet.
      - {match: {bucket: buffer, tag: variance}, params: {size: 1e10, vast: 1e14}}
      # A quantizer stretches the values until the largest fills the dtype, so their size says nothing.
      - {match: {tag: codes}, params: {gap: 100, vast: 1e9, ceiling: 1e9}}
      - {match: {dtype: F16, bucket: [bias, norm_scale, norm_shift, optimizer]}, params: {flip_gap: 1000}}

  possible-spike:
    summary: A value stands out more than trained models' outliers do, but not beyond doubt
    explanation: >-
      The test of `extreme-spike` with lower bars. It matters most in F16, where a flipped bit may leave a value that is
      only some ten times the largest natural one.
    false_alarms: A model with a few weights of unusual size, which it may well depend on.
    advice: >-
      Compare the element with another copy or an earlier checkpoint. If only this copy has it, suspect the storage or
      the memory of the machine that wrote it.
    severity: warning
    except: [{tag: [mask, sentinel, packed, codes]}]
    params: {threshold: 100, gap: 15, size: 16, vast: 2000, flip_gap: 0, is_unknown_kind: 0}
    let:
      is_spike: >-
        max_abs >= threshold * bulk &&
        (max_abs >= vast ||
         (max_abs >= size && gap_ratio >= gap && gap_floor > 1e-12) ||
         (flip_gap > 0 && flip_ratio >= flip_gap))
      is_fill: has_round_min && max < size && (ndim < 2 || gap_count > 1 || gap_ratio < gap)
    when: is_float && is_spike && !(is_unknown_kind && (is_fill || has_large_column))
    size: l2_norm
    message: "a magnitude of {max_abs}, where the bulk of the values stay within {bulk}"
    remarks:
      - {when: burst_count > 1, text: "it is one of a burst of {burst_count} large values within {burst_length} elements"}
      - when: "gap_ratio >= gap && gap_count > (max_abs < 16 ? 1 : burst_count)"
        text: "{gap_count} values in all stand apart from the rest"
      - {when: flipped_bit > 0, text: "one flipped bit would explain it: without bit {flipped_bit} it is {unflipped_value}"}
    at: max_abs_index
    overrides:
      - {match: {tag: unknown-kind}, params: {is_unknown_kind: 1}}
      - {match: {bucket: [bias, norm_scale, norm_shift]}, params: {size: 1000, vast: 1e4}}
      - {match: {bucket: [buffer, optimizer, quant_scale, other]}, params: {size: 1e8, vast: 1e10}}
      # Most tensors of no known kind are learned parameters.
      - {match: {bucket: other}, params: {size: 1e4, gap: 1000}}
      - {match: {dtype: F16, bucket: [kernel, embedding, adapter]}, params: {flip_gap: 10}}
      - {match: {dtype: F16, bucket: [bias, norm_scale, norm_shift]}, params: {flip_gap: 100}}
      - {match: {dtype: F16, bucket: [buffer, quant_scale, other]}, params: {flip_gap: 1000}}

  fp16-overflow:
    summary: A cast to F16 would turn values into infinity
    explanation: >-
      F16 ends at 65,504, and from 65,520 values round to infinity. The checkpoint is fine as it is, but after
      `model.half()` a running variance of infinity silences its channel, and a weight of infinity gives NaN.
    false_alarms: Tensors that your code keeps in F32 anyway.
    advice: Run the model in BF16 or F32, or leave this tensor out of the cast.
    severity: info
    match: {dtype: [BF16, F32, F64]}
    except:
      - {tag: [mask, sentinel, packed]}
      - {bucket: [optimizer, quant_scale]}
    # A lone number outside the weights is a counter or a loss scale.
    params: {least_elements: 1}
    when: max_abs >= 65520 && numel >= least_elements
    size: max_abs
    message: "a magnitude of {max_abs} is past 65504, the largest that F16 holds"
    at: max_abs_index
    overrides:
      - {match: {bucket: [buffer, other]}, params: {least_elements: 2}}
      - {match: {tag: variance}, params: {least_elements: 1}}

  vanished-layer:
    summary: Matrices have decayed to almost nothing
    explanation: >-
      They are over a thousand times smaller than the model's live matrices: three or more of them, or one that is
      fifty times smaller still. Weight decay does this to a branch that gets no gradient, and the model then works
      without it. Such tensors are no peers of the same role in other layers.
    false_alarms: Several matrices whose scale was applied twice in a conversion.
    advice: >-
      These layers do nothing, and will not learn again. If that is not known, find when they collapsed (lens drift), and
      lower the weight decay.
    severity: warning
    when: fallback(vanished_factor, 0) > 0
    size: log10(vanished_factor)
    message: "the root mean square has decayed to {rms}, so the layer passes almost nothing on"
    group: true

  exploding-variance:
    summary: A tensor's variance is far above that of the same role in other layers
    threshold_flag: {name: variance-threshold}
    explanation: >-
      The variance is at least `threshold` times the median of its peers. Scales drift with depth, so it must also be
      that far above the trend of the nearest layers, and above the highest peer, unless it is `beyond_doubt` times
      further off the trend. The first and last layer get `end_room` times more. Convolutions, the steps of an
      nn.Sequential and tensors of fewer than `small` values outside attention and MLPs differ more, so `loose_room` and
      `loose_beyond_doubt` apply to them instead.
      A large matrix without peers is reported if its variance is at least 1.1, and `threshold` times
      `lone_room` times that of the median matrix. A layer that diverged in training looks like this, and so does one
      whose quantization scale was lost or applied twice.
    false_alarms: The first or last layer of a stack sometimes has a scale of its own.
    advice: Look at the tensor in earlier checkpoints, or in the model that this one was converted from.
    severity: warning
    match: {bucket: [kernel, embedding, adapter]}
    except: [{tag: [mask, packed, codes]}]
    params: {threshold: 10, beyond_doubt: 25, end_room: 4, lone_room: 0, least_elements: 16,
             loose_room: 20, loose_beyond_doubt: 100, small: 1024, is_conv: 0}
    let:
      is_loose: is_conv || numel < small || !fallback(trend_rms, 0)
      is_odd_among_peers: >-
        variance >= threshold * (is_loose ? loose_room : 1) * peer_variance &&
        (variance_lead >= threshold * (is_loose ? loose_room : fallback(is_end_layer, 0) ? end_room : 1) ||
         variance_off_trend >= threshold * (is_loose ? loose_beyond_doubt : beyond_doubt))
      # A matrix with few inputs rightly has large weights, and learned queries start as a standard normal draw.
      is_odd_alone: >-
        lone_room > 0 && min(rows, cols) >= 64 && variance >= max(1.1, threshold * lone_room * peer_variance)
    when: >-
      is_float && numel >= least_elements && variance_lead > 0 &&
      (role_count(variance) > 0 ? is_odd_among_peers : is_odd_alone)
    size: variance / peer_variance
    message: >-
      the variance is {variance / peer_variance} times that of its peers (std {std} against {sqrt(peer_variance)})
    remarks:
      - {when: role_count(variance) == 0, text: "no other layer has this tensor, so its peers are all the matrices"}
    overrides:
      - {match: {bucket: kernel}, params: {lone_room: 50}}
      - {match: {component: conv}, params: {is_conv: 1}}
      - {match: {component: [attention, mlp, expert]}, params: {small: 0}}
      # An output layer is often drawn like an embedding, at a scale of its own.
      - {match: {component: head}, params: {lone_room: 200}}
      # Data has a unit of its own.
      - {match: {tag: unknown-kind}, params: {lone_room: 0}}
      # What starts at zero grows at a pace of its own in each layer.
      - {match: {tag: [zero-start, lora-up]}, severity: info}

  abnormal-norm:
    summary: A tensor is far larger or smaller than the same role in other layers
    threshold_flag: {name: norm-threshold}
    explanation: >-
      Its root mean square, which is its norm allowing for its shape, is at least `threshold` interquartile ranges from
      the median of its peers. A tensor that is some factor too small counts as one that is that factor too large. Peers
      can be nearly identical, so it must also lie a factor `margin` beyond all of them and beyond the trend of the
      nearest layers, or `beyond_doubt` times that far from both the trend and the median. The first and last layer get
      `end_room` times more. To convolutions, the steps of an nn.Sequential and weights of fewer than `small` values
      outside attention and MLPs, `loose_room` and `loose_beyond_doubt` apply instead. The layer has collapsed, or was
      scaled wrongly in a conversion or a merge.
    false_alarms: The first or last layer of a stack sometimes has a scale of its own.
    advice: Look at the tensor in earlier checkpoints, or in the model that this one was converted from.
    severity: warning
    match: {bucket: [kernel, embedding, adapter, norm_scale]}
    except: [{tag: [mask, packed, codes, centered-scale]}]
    params: {threshold: 5, margin: 5, beyond_doubt: 4, end_room: 2, least_elements: 16,
             loose_room: 3, loose_beyond_doubt: 6, small: 1024, is_conv: 0}
    let:
      is_loose: is_conv || numel < small || !fallback(trend_rms, 0)
      is_beyond: "rms_lead >= margin * (is_loose ? loose_room : fallback(is_end_layer, 0) ? end_room : 1)"
      # Among three or more peers, a second odd one must not hide this one.
      is_far_off: "role_count(rms) > 2 && rms_off_trend >= margin * (is_loose ? loose_beyond_doubt : beyond_doubt)"
    when: >-
      is_float && numel >= least_elements && rms_lead > 0 && (is_beyond || is_far_off) &&
      (rms_factor - 1) * role_median(rms) >= threshold * role_iqr(rms)
    size: rms_factor
    message: "the root mean square is {rms}, against {role_median(rms)} for the same tensor in other layers"
    overrides:
      # A norm's scale makes up for whatever its layer's input and weights have become.
      - {match: {bucket: norm_scale}, params: {margin: 20, end_room: 1.5, small: 0}}
      - {match: {component: conv}, params: {is_conv: 1}}
      - {match: {component: [attention, mlp, expert]}, params: {small: 0}}
      - {match: {tag: [zero-start, lora-up]}, severity: info}
