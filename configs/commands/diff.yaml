# What `lens diff` reports: one finding for each cause, with all of its tensors.
rules:
  tensor-changed:
    reported: true
    commands: [diff]
    summary: Values differ by more than the tolerance, and no known cause explains it
    explanation: >-
      Some element has |base - other| > atol + rtol * |other|, or the tensor's relative L2 is above `max_rel_l2`.
      Training changes nearly every element a little. A few large mismatches point to damage, and a relative L2 near
      1.4 to unrelated weights, such as a mixed-up layer.
    false_alarms: A conversion that computes with the weights, such as a merge, needs a wider tolerance than the default.
    advice: If the two should be equal, start with the largest change. For rounding noise, raise --atol or --rtol.
    size: change_size
    severity: error

  tensor-reshaped:
    reported: true
    commands: [diff]
    summary: A tensor has another shape, and is no transposition
    explanation: Its values cannot be compared. A padded vocabulary, a fused projection or one rank's shard looks like this.
    advice: "If the layouts differ on purpose, describe them under `diff: transforms:` in a config."
    severity: error

  tensor-removed:
    reported: true
    commands: [diff]
    summary: A tensor of the base is missing from the other checkpoint
    explanation: No tensor of the other has its name or its content, and it is not tied to one that is there.
    false_alarms: An export leaves out optimizer and RNG state, and a fine-tune may replace the head.
    advice: >-
      Map other names under `diff: rename:`, or with --config lens:gguf for a GGUF file. Leave out what is meant to go
      with --exclude or --skip-optimizer.
    severity: error

  tensor-added:
    reported: true
    commands: [diff]
    summary: The other checkpoint has a tensor that the base lacks
    explanation: No tensor of the base has its name or its content, and it is not tied to one that is there.
    false_alarms: A new head or adapter, or buffers that only one version of a library saves.
    advice: "Map other names under `diff: rename:`. Leave out what is meant to be new with --exclude."
    severity: error

  tensor-renamed:
    reported: true
    commands: [diff]
    summary: A tensor has the same content under another name
    explanation: >-
      A tensor that only the base has and one that only the other has agree in dtype, shape and the hash of their bits.
      That does not show that the new name is the right one.
    false_alarms: Constant tensors, such as biases of zeros, can be equal by chance.
    advice: Check the new names, or accept them with --allow renamed.
    severity: warning

  tensor-swapped:
    reported: true
    commands: [diff]
    summary: A renamed tensor has the name that belongs to another
    explanation: >-
      Its content is there under a new name, but that name breaks the order of the layers, goes to another kind of
      tensor in the other layers, or has the words of another tensor of its shape. Such a model loads, and is wrong.
    false_alarms: Two libraries that number the same blocks in opposite directions.
    advice: "Check the converter's table of names. If it is right, map the names under `diff: rename:`."
    severity: error

  tensor-cast:
    reported: true
    commands: [diff]
    summary: A tensor was rounded to another dtype, by more than the tolerance
    explanation: Every element of one side is the other side's, rounded to the nearest value of its dtype.
    advice: If that is intended, pass --allow cast.
    size: rel_l2
    severity: error

  tensor-transposed:
    reported: true
    commands: [diff]
    summary: A tensor has the same values with its axes in another order
    explanation: >-
      Frameworks disagree on the order of a kernel's axes. A square matrix in the wrong order loads without complaint.
    advice: If that is intended, pass --allow transposed.
    severity: error

  rotary-order:
    reported: true
    commands: [diff]
    summary: Each head's rows went from interleaved pairs to two halves, or back
    explanation: >-
      Implementations of rotary embeddings disagree on which two rows of a head rotate together, so query and key
      weights are permuted between them.
    advice: If that is intended, pass --allow rotary-order.
    severity: error

  tensor-offset:
    reported: true
    commands: [diff]
    summary: One constant was added to every element of a tensor
    explanation: The same constant fits every element, as exactly as the rounding of the two dtypes permits.
    advice: If that is intended, pass --allow offset.
    size: change_size
    severity: error

  tensor-scaled:
    reported: true
    commands: [diff]
    summary: Every element of a tensor was multiplied by one constant
    explanation: The same factor fits every element, as exactly as the rounding of the two dtypes permits.
    advice: If that is intended, pass --allow scaled.
    size: rel_l2
    severity: error

  dtype-changed:
    reported: true
    commands: [diff]
    summary: A tensor has another dtype, and its values were not read
    explanation: Under --headers-only, nothing shows whether the values survived the change.
    advice: Run without --headers-only to compare the values, or pass --allow cast.
    severity: warning
