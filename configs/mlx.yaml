# For `lens quant` and `lens diff`: shows the experts that mlx-lm has stacked one by one, as Hugging Face stores them.
version: 1
extends: [lens:recommended]

diff: &mapping
  transforms:
    - side: both
      from: '\.switch_mlp\.(\w+)\.(weight|bias)$'
      unstack: 0
      to: '.experts.{i}.\1.\2'

  rename:
    # Mixtral and its relatives number their projections.
    - {side: both, if: {metadata: config.model_type}, from: '(\.block_sparse_moe\.experts\.\d+)\.gate_proj\.', to: '\1.w1.'}
    - {side: both, if: {metadata: config.model_type}, from: '(\.block_sparse_moe\.experts\.\d+)\.down_proj\.', to: '\1.w2.'}
    - {side: both, if: {metadata: config.model_type}, from: '(\.block_sparse_moe\.experts\.\d+)\.up_proj\.', to: '\1.w3.'}

quant: *mapping
