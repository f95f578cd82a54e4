# Checks of a checkpoint against itself: weights that repeat, and layers that break the pattern of their siblings.
# The texts of `irregular-structure` are in structure.yaml, since other plugins report it too.
version: 1
extends: [lens:loading]
analyzers: {content: {}, layout: {}}

rules:
  duplicate-tensor:
    reported: true
    severity: warning
    summary: Weights that are not tied have the same content
    explanation: >-
      The tensors have the same dtype, shape and 128-bit hash. Training never makes two matrices equal, so one was
      copied over the other: by a wrong key in a conversion, by a merge, or by a save that took one rank's experts for
      all. Constants, identities, buffers, optimizer state and quantization tables are not judged. Neither are copies of
      an embedding, a weight that is stored again under another prefix, such as a moving average, filters of a few
      magnitudes, such as Sobel's, or a table that is not named as a parameter and is the same wherever it occurs.
    false_alarms: >-
      Layers that were cloned and not trained since, as in a fresh nn.TransformerEncoder or a model that was deepened by
      repeating layers. Layers that share their weights, in a format that cannot
      tie them. Fixed filters of many different values that are stored as weights.
    advice: >-
      Compare these tensors with the source of the conversion, or with an earlier checkpoint (lens diff). If they are
      meant to be equal, list them under `ignore`.
