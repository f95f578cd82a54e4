# The rules of `lens drift`. Each judges the step from one checkpoint to the next, and reports against the later one.
version: 1

rules:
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
    commands: [drift]
    severity: warning
    # A move was to be expected if the typical one is `resolutions` times the spacing of the tensor's values, or if a
    # tensor with values as widely spaced changed in `share` of its elements.
    params: {resolutions: 100, share: 0.5, may_pause: 0, may_lack_gradient: 0, may_be_base: 1, is_up: 0, blow_up: 6}
    let:
      could_move: fallback(move_in_resolutions, 0) >= resolutions || fallback(coarse_changed_share, 0) >= share
      is_pause: may_pause && fallback(moves_again, 0)
      lacks_gradient: may_lack_gradient && fallback(is_module_moving, 0) && fallback(role_changed_share, 0) < 0.9
      is_base: may_be_base && fallback(are_adapters_moving, 0)
      is_aftermath: earlier_model_jump >= blow_up
      # These are for dead-layer and untrained-adapter.
      is_dead: fallback(other_norm, 1) == 0 && (is_up || (ndim > 1 && error_count > 0))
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
    commands: [drift]
    severity: warning
    # A single tensor must have `elements` values, and move by `size` of its norm.
    params: {threshold: 6, margin: 3, first_step: 0, elements: 16, size: 0.01}
    let:
      pace: fallback(model_jump, 0)
      own: fallback(jump, 0)
      peers: fallback(move_to_peers, 0)
      is_large: numel >= elements && fallback(diff_norm / max(base_norm, other_norm), 0) >= size
      is_ahead: fallback(move_to_model, margin) >= margin && fallback(move_to_peers, margin) >= margin
      is_sudden: >-
        own > 0 ? own >= threshold * max(pace, 1) && fallback(earlier_jump, 0) < threshold
        : first_step > 0 && peers >= first_step
      # A spike or a stretch of zeros that is already an error. What zeros take from the norm is all of the move.
      is_damage: >-
        error_count > 0 && (fallback(max_abs_diff / diff_norm, 0) > 0.5 ||
        fallback(abs((base_norm^2 - other_norm^2) / diff_norm^2 - 1), 1) < 0.05)
      factor: "pace >= threshold ? pace : own > 0 ? own : peers"
    when: >-
      earlier_model_jump < threshold && !is_damage &&
      (pace >= threshold ? own >= margin : is_sudden && is_large && is_ahead)
    message: >-
      moved about {rint(factor)} times as far as usual since the checkpoint before; the whole model moved by
      {model_rel_l2 * 100}%
    group: true
    overrides:
      - {match: {bucket: [kernel, embedding]}, params: {first_step: 20}}
      # What starts at zero grows at a pace of its own in each layer.
      - {match: {tag: zero-start}, params: {first_step: 0}}
