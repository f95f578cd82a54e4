version: 1
analyzers:
  dead-neurons: {below: 1e-8}
rules:
  dead-neurons:
    summary: Many output units of a layer have no weights left
    match: {bucket: kernel}
    params: {share: 0.25}
    when: dead_neurons > share * rows
    message: "{dead_neurons} of its {rows} output units have no weights left"
    advice: Lower the learning rate or the weight decay, and resume from a checkpoint before the collapse.
    unless: [dead-layer, zero-initialized, zero-run]
