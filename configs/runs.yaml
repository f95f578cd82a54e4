# Stretches of a checkpoint that hold something other than weights. `lens plugins runs` lists the thresholds.
version: 1
extends: []
analyzers: {stats: {}, runs: {}}

explains:
  checksum-mismatch: [zero-run, constant-run, dead-rows]
  truncated: [zero-run, constant-run, dead-rows]
  malformed: [zero-run, constant-run, dead-rows]
  zero-run: [dead-rows]

rules:
  zero-run:
    reported: true
    summary: A hole of zero bytes lies in dense data
    explanation: >-
      A page or more of the file is zero, in one tensor or across several. Healthy zeros follow the model: they fill
      rows, columns, or tensors that start at zero. These follow the file: they cut through the rows of a dense weight,
      begin and end on pages, or wipe neighbouring tensors. A download that reserved its space and skipped a part
      leaves such a hole, as does a crash before the data reached the disk. The byte range is exact to whole elements,
      and takes in any healthy zeros that touch it.
    false_alarms: >-
      A weight of which a flat slice was zeroed on purpose, or whose only pruned rows begin and end on pages by chance.
      Holes that fill whole rows are left to `dead-slice`. Some are missed instead: those in mostly zero tensors, and
      those off page boundaries in optimizer state, vectors, pruned weights and codes that are not decoded. A hole in a
      transposed, column-sharded or compressed tensor is no run of elements, and takes a checksum or a manifest to find.
    advice: >-
      Download or copy the file again, and compare its SHA-256 with the source's. If the source has the same hole, go
      back to the previous checkpoint.
    severity: error

  constant-run:
    reported: true
    summary: One value repeats through a long stretch of a weight that otherwise varies
    explanation: >-
      A page or more of a matrix holds the same value or packed word, and either cuts through its rows or makes up much
      of it. An export that filled a buffer and wrote only part of it does this. So does a quantizer whose scales were
      too large or not finite: 0x88888888 is eight 4-bit zeros.
    false_alarms: A quantized weight of which a large share of the rows was pruned or is padding.
    advice: Compare with the model that this one was made from, check the weight's scales, and export it again.
    severity: warning

  dead-rows:
    reported: true
    summary: Rows of an embedding or a head were never trained
    explanation: >-
      Two or more rows hold only zeros or vanishingly small values. They belong to reserved tokens, or pad the
      vocabulary to a round size. That is harmless until such a token is used: fine-tuning on it can give NaN.
    false_alarms: Padding rows that no token maps to. Untrained rows that kept their random start are not found.
    advice: Before training on these tokens, set their rows to the mean of the trained ones.
    severity: info
