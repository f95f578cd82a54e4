# A format needs no entry here. The bundled rules apply to its tensors, and so do your own.
version: 1
rules:
  odd-width:
    summary: A matrix cannot be quantized in the groups of 64 that llama2.c prefers
    match: {bucket: kernel}
    params: {group: 64}
    when: floor(cols / group) * group != cols
    severity: warning
    message: "its rows of {cols} values do not divide into groups of {group}"
    group: true
