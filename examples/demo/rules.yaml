# build/bin/lens analyze --config examples/demo/rules.yaml
version: 1
extends: [lens:recommended]

# Analyzed when the command line names no target. Paths are relative to this file.
inputs: [clean.pth]

rules:
  # A rule of your own: which tensors, and when it fires. Lower the limit to 0.1 to see it do so.
  wide-mlp:
    match: {name: "**.mlp.**", bucket: [kernel]}
    params: {limit: 0.5}
    when: std > limit
    severity: error
    message: "std {std} is above {limit}"
