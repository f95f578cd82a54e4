# The rules of `lens drift` and `lens watch`. Each judges the step from one save to the next, and blames the later one.
version: 1

rules:
  diverged:
    summary: The whole model jumped, and no logged loss shows that it recovered
    explanation: >-
      The typical matrix moved by at least `share` of its norm, and far more than the run explains: `threshold` times
      as far as in earlier steps, or less if the logged loss rose sharply too. Or the weights have nothing in common with
      those before, as after a restart from scratch or with another run's save. It is reported once, and no checkpoint
      that goes on from this one counts as healthy.
    false_alarms: >-
      A new phase of training with a much higher learning rate, if the saves record no loss or the loss is of another
      kind. Steps that are far apart, if neither the names nor the saves give their numbers.
    advice: >-
      Resume from the last healthy checkpoint, with a lower learning rate or without the data that came next. If the
      jump was meant, run drift on the checkpoints from this one on.
    commands: [drift, watch]
    severity: error
    # With a loss that rose sharply, a jump of `small_share` is enough. Below `cosine`, weights are unrelated.
    params: {share: 0.2, threshold: 6, small_share: 0.01, cosine: 0.03}
    let:
      is_sudden: suddenness >= threshold
      # The worse the loss, the less the weights have to show.
      blew_up: >-
        (typical_rel_l2 >= share && is_sudden) ||
        (typical_rel_l2 >= share && loss_doubled && (model_pace >= 2 || !has_history)) ||
        (typical_rel_l2 >= share / 2 && loss_exploded) ||
        (typical_rel_l2 >= small_share && loss_doubled && is_sudden) ||
        (typical_rel_l2 >= small_share && loss_exploded && model_pace >= 2)
      left_no_trace: typical_cosine < cosine && !is_long_step
      is_unrelated: left_no_trace && !norm_exploded
    when: "!follows_divergence && (is_unrelated || ((blew_up || left_no_trace) && !loss_recovered))"
    message: "the typical matrix moved by {rint(typical_rel_l2 * 100)}% of its norm since the checkpoint before"
    remarks:
      - {when: is_unrelated, text: "the two have nothing in common, like models from different seeds"}
      - {when: "!is_unrelated && model_pace >= 2", text: "that is about {rint(model_pace)} times as far as usual"}
      - when: loss_after > loss_before && !loss_turned_non_finite
        text: "the loss went from {loss_before} to {loss_after}"
      - {when: loss_turned_non_finite, text: "the loss is no longer finite"}
    size: typical_rel_l2
    group: true

  stalled-run:
    summary: Training went on, and no weight changed
    explanation: >-
      The checkpoint has a higher step number than the one before, and the same weights, value for value. The learning
      rate is 0, the optimizer holds other tensors than the model, every step is skipped for an overflow, or a stale
      copy is saved.
    false_alarms: >-
      Saves of a frozen model beside the one that is trained. A short last stretch, in which a decayed learning rate
      changes nothing, is allowed for: it is only `same-weights`.
    advice: Check the learning rate, the gradient scaler, and that the model that is saved is the one that is trained.
    commands: [drift, watch]
    severity: error
    when: is_model_still && error_count == 0 && has_step_numbers && step_count > earlier_step_count / 2
    message: "not one value changed since the checkpoint before, although the step number rose by {step_count}"
    group: true

  same-weights:
    summary: A checkpoint has the same weights as the one before
    explanation: Not one value changed, but the step numbers are unknown or too close to show that the run has stalled.
    false_alarms: A final export of the last save, or the last few steps of a schedule that decays to 0.
    advice: If training went on between the two, see `lens rules stalled-run`.
    commands: [drift, watch]
    severity: warning
    when: is_model_still && error_count == 0 && (step_count > 0 || !has_step_numbers)
    unless: [stalled-run]
    message: not one value changed since the checkpoint before
    group: true

  weights-lost:
    reported: true
    summary: A checkpoint lacks much of the model
    explanation: >-
      More than a quarter of the trained values of the checkpoint before are in tensors that this one lacks or holds
      empty. Or it is the first, and has less than 40% of those of the next. One rank saved only its own part, or the
      save was filtered. Later checkpoints are compared across it.
    false_alarms: A run that drops a teacher or an averaged copy, or goes on to save only its adapters.
    advice: Do not resume from it. If the part was dropped on purpose, leave it out with --exclude.
    commands: [drift, watch]
    severity: error

  weights-changed:
    reported: true
    summary: Some weights were removed or reshaped during the run
    explanation: The checkpoint before has them, and this one lacks them or has other shapes, so they are not compared.
    false_alarms: A vocabulary that was extended, pruned heads, or an auxiliary head that was dropped.
    advice: If this was not meant, the checkpoint will not load into the model that the run started with.
    commands: [drift, watch]
    severity: warning

  frozen-tensor:
    summary: A weight stays the same while the model moves
    explanation: >-
      Not one of its values changed from one checkpoint to the next. It is reported once, where the stillness starts.
      The usual causes are `requires_grad=False` left on, a parameter that is missing from the optimizer, a branch that
      no gradient reaches, and a stale copy that is saved in place of the trained one.
    false_alarms: >-
      A part that is frozen on purpose, and a parameter that the task does not use. These are allowed for: the base
      model under adapters that move, BF16 and F16 values too coarse to take small updates, and a bias that has no
      gradient, such as one before a batch norm.
    advice: >-
      Check that these parameters require gradients and are in the optimizer. If they are frozen on purpose, list them
      under `ignore`.
    commands: [drift, watch]
    severity: warning
    # A move was to be expected if the typical one is `resolutions` times the spacing of the tensor's values, or if a
    # tensor with values as widely spaced changed in `share` of its elements.
    params: {resolutions: 100, share: 0.5, may_pause: 0, may_lack_gradient: 0, may_be_base: 1, is_up: 0, blow_up: 6}
    let:
      # Only a tensor that stands still has these two metrics. Without them, nothing shows that it could move.
      could_move: fallback(move_in_resolutions, 0) >= resolutions || fallback(coarse_changed_share, 0) >= share
      is_pause: may_pause && moves_again
      lacks_gradient: may_lack_gradient && is_module_moving && role_changed_share < 0.9
      is_base: may_be_base && are_adapters_moving
      is_aftermath: earlier_model_jump >= blow_up
      # These are for dead-layer and untrained-adapter.
      is_dead: other_norm == 0 && (is_up || (ndim > 1 && error_count > 0))
    when: still_steps > 0 && could_move && !(is_pause || lacks_gradient || is_base || is_aftermath || is_dead)
    message: "not one value changed since the checkpoint before, while the model moved by {model_rel_l2 * 100}%"
    group: true
    overrides:
      # A matrix has many values near zero, which take even small updates.
      - {match: {bucket: [kernel, adapter]}, params: {share: 0.01}}
      - {match: {bucket: bias}, params: {may_lack_gradient: 1}}
      # LoRA A has no gradient while B is zero, and an expert none while it gets no tokens.
      - {match: {bucket: adapter}, params: {may_pause: 1, may_be_base: 0}}
      - {match: {component: expert}, params: {may_pause: 1}}
      - {match: {tag: lora-up}, params: {is_up: 1}}
      - {match: {bucket: adapter, name: "**.*alpha"}, enabled: false}

  drift-jump:
    summary: Weights moved far more than before, or than their peers
    explanation: >-
      Either the typical tensor moved `threshold` times as far as in earlier steps, which points to the learning rate, a
      loss spike or lost optimizer state. Or single tensors did, and left their peers and the model behind by a factor
      `margin`, which points to a layer that diverges, was initialized anew or was overwritten. With no earlier step, a
      matrix must move `first_step` times as far as its peers. A jump that goes on is reported once, where it starts.
    false_alarms: >-
      A new phase of training with a much higher learning rate. Steps that are far apart, if the checkpoints' names do
      not give their numbers.
    advice: >-
      Look at the loss, the gradient norm and the learning rate just before this checkpoint. If they jumped too, resume
      from the checkpoint before it, even if later ones have no errors.
    commands: [drift, watch]
    severity: warning
    # A single tensor must have `elements` values, and move by `size` of its norm.
    params: {threshold: 6, margin: 3, first_step: 0, elements: 16, size: 0.01}
    let:
      model_jumped: has_history && model_jump >= threshold
      is_sudden: >-
        (jump_over_model >= threshold && earlier_jump < threshold) ||
        (first_step > 0 && first_move_to_peers >= first_step)
      is_large: numel >= elements && relative_move >= size
      is_ahead: moves_alone || lead >= margin
      factor: "model_jumped ? model_jump : max(own_jump, first_move_to_peers)"
    when: >-
      earlier_model_jump < threshold && !follows_divergence && !is_damage &&
      (model_jumped ? own_jump >= margin : is_sudden && is_large && is_ahead)
    unless: [diverged]
    size: factor
    message: >-
      moved about {rint(factor)} times as far as usual since the checkpoint before; the whole model moved by
      {model_rel_l2 * 100}%
    group: true
    overrides:
      - {match: {bucket: [kernel, embedding]}, params: {first_step: 20}}
      # What starts at zero grows at a pace of its own in each layer.
      - {match: {tag: zero-start}, params: {first_step: 0}}
