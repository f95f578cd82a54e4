# Damage to a part of a tensor: what one rank, one expert or one range of a download leaves behind.
version: 1
extends: []
analyzers: {stats: {}, slices: {}, ranges: {}}

explains:
  checksum-mismatch: [dead-slice, repeated-slice, odd-slice, repeated-range, shifted-range]
  shifted-range: [odd-slice, repeated-slice, repeated-range]
  repeated-range: [repeated-slice, odd-slice]
  dead-slice: [repeated-slice, odd-slice, untrained-tensor]
  repeated-slice: [odd-slice, untrained-tensor]

rules:
  dead-slice:
    reported: true
    summary: A band of rows or columns, or an expert, is zero, and nothing in the model explains it
    explanation: >-
      Four or more neighbouring lines of a weight are zero, or one expert of a fused tensor is. A rank that did not write
      its shard leaves this, as does a merge that skipped one. Pruning and padding leave zeros too, but then the next
      matrix lacks the matching lines, or the other layers have such bands as well. If most matrices lack the same
      rank's share, that is one finding. Quantized weights are judged by their decoded values.
    false_alarms: >-
      Heads or channels that were zeroed in one matrix of one or two layers, and left in the next matrix. Input channels
      that were just added to a model, if they are a third or a quarter of the axis.
    advice: >-
      Merge the ranks' files again, and check that each is there and whole. If the save itself has the band, go back to
      the previous checkpoint. In a quantized weight, look at the scales as well as the codes.
    severity: error

  repeated-slice:
    reported: true
    summary: A band of rows or columns, or an expert, is a copy of another
    explanation: >-
      Four or more neighbouring lines of a weight equal earlier ones, or an expert of a fused tensor equals another.
      Training never leaves that, so one rank's shard was saved for another's. Key and value heads that are repeated in
      every layer, a model that was widened by copying, and new tokens that start alike are not reported.
    false_alarms: >-
      Lines that were copied in a single layer and not trained since. Experts that were just made by cutting a dense
      layer into parts and repeating those, or that were cloned and, in a few layers, have had no token since.
    advice: Check how the save gathers its shards. The lines that belonged there are lost, unless the ranks' files remain.
    severity: error

  odd-slice:
    reported: true
    summary: A band, an expert or a short stretch has a foreign scale
    explanation: >-
      Eight or more neighbouring lines, or an expert, are 7 times larger than the rest, and the other layers have
      nothing near that. In attention, or without peers, it takes 14 times. The option `factor` of `slices` sets this. A
      band that is as much smaller counts if it is a rank's share. One shard was scaled, or summed where it should have
      been averaged. In a flat parameter, 6 to 128 values are a hundred times larger than those on either side, and are
      unlike a norm's scale.
    false_alarms: A fused matrix that only one layer has, whose parts have scales of their own.
    advice: Look at the band in earlier checkpoints, or in the model that this one was converted from.
    severity: warning

  repeated-range:
    reported: true
    summary: A range of bytes stands twice among the weights
    explanation: >-
      A part of a weight equals other bytes of the checkpoint, with no regard for the tensors that they belong to. A
      download that resumed from the wrong place does this, as does a cache that served one block for another. The
      bytes are sampled, so the range that is given lies within the true one. Whole tensors that are equal are
      `duplicate-tensor`.
    false_alarms: A model that copied some rows of one matrix to other rows of another, in a single layer.
    advice: Download or copy the file again, and compare its SHA-256 with the source's.
    severity: error

  shifted-range:
    reported: true
    summary: A byte was lost or added, and the values after it are out of step
    explanation: >-
      The values are wild as they stand, and are ordinary weights when they are read a byte or two further on. A transfer
      in text mode does this, as does a download that joined its parts wrongly. The finding lists every tensor that is
      garbled. In blocks of quantized codes, it is enough that all the weights up to the end of the file are wild.
    false_alarms: None is known. A part of a file in the wrong byte order is reported in the same way.
    advice: Download or copy the file again, in binary mode, and compare its size and SHA-256 with the source's.
    severity: error

  untrained-tensor:
    summary: Matrices look freshly drawn, in a model that was trained
    explanation: >-
      Training gives the rows and columns of a matrix scales of their own. Here they differ no more than independent
      draws do, while the model's typical matrix has `trained` times that spread. The loader may not have found these
      weights, and a save kept their random start.
    false_alarms: >-
      A pooler or a head that was never used, or is new for a task. Now and then, one matrix of a working model.
    advice: If these should have been trained, look for missing keys in the log of the run that loaded the model.
    severity: info
    match: {bucket: [kernel, embedding]}
    except: [{tag: [unknown-kind, zero-start]}]
    params: {trained: 3}
    # The spread of n draws is itself uncertain by sqrt(2 / n).
    when: >-
      min(rows, cols) >= 32 && fallback(slice_spread < 1 + 3.5 * sqrt(2 / min(rows, cols)), 0) &&
      fallback(model_median(slice_spread), 0) >= trained
    size: 1
    message: "its rows and columns are as even as random draws, where the model's typical spread is {model_median(slice_spread)}"
    group: true
