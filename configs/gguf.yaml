# For `lens quant` and `lens diff`: shows a GGUF file with the names and row order of the Hugging Face model that
# llama.cpp converted it from. The numbers come from the file's metadata.
version: 1
extends: [lens:recommended]

diff: &mapping
  transforms:
    # These architectures rotate neighbouring rows of a head, so their conversion reorders queries and keys.
    - &queries
      side: both
      if:
        metadata: general.architecture
        is: [llama, granite, minicpm, olmo, smollm3, arcee]
      from: '^blk\.\d+\.attn_q\.(weight|bias)$'
      rotary: halves
      heads: '{general.architecture}.attention.head_count'
    - <<: *queries
      from: '^blk\.\d+\.attn_k\.(weight|bias)$'
      heads: ['{general.architecture}.attention.head_count_kv', '{general.architecture}.attention.head_count']
    # Experts are stacked.
    - side: both
      if: {metadata: general.architecture, is: [llama, qwen3moe, olmoe]}
      from: '\.ffn_(gate|up|down)_exps\.weight$'
      unstack: 0
      to: '.experts.{i}.\1.weight'

  rename:
    - &mixtral
      side: both
      if: {metadata: general.architecture, is: llama}
      from: '\.ffn_gate_inp\.'
      to: .block_sparse_moe.gate.
    - {<<: *mixtral, from: '^(blk\.\d+)\.(experts\.\d+)\.gate\.', to: '\1.block_sparse_moe.\2.w1.'}
    - {<<: *mixtral, from: '^(blk\.\d+)\.(experts\.\d+)\.down\.', to: '\1.block_sparse_moe.\2.w2.'}
    - {<<: *mixtral, from: '^(blk\.\d+)\.(experts\.\d+)\.up\.', to: '\1.block_sparse_moe.\2.w3.'}
    # Phi-3 fuses two projections under the name of one.
    - {side: both, if: {metadata: general.architecture, is: phi3}, from: '\.ffn_up\.', to: .mlp.gate_up_proj.}

    - &any
      side: both
      if: {metadata: general.architecture}
      from: '^token_embd\.'
      to: model.embed_tokens.
    - {<<: *any, from: '^output_norm\.', to: model.norm.}
    - {<<: *any, from: '^output\.', to: lm_head.}
    - {<<: *any, from: '\.attn_norm\.', to: .input_layernorm.}
    - {<<: *any, from: '\.attn_(q|k|v|qkv)\.', to: '.self_attn.\1_proj.'}
    - {<<: *any, from: '\.attn_(q|k)_norm\.', to: '.self_attn.\1_norm.'}
    - {<<: *any, from: '\.attn_output\.', to: .self_attn.o_proj.}
    - {<<: *any, from: '\.ffn_norm\.', to: .post_attention_layernorm.}
    - {<<: *any, from: '\.ffn_(gate|up|down)\.', to: '.mlp.\1_proj.'}
    - {<<: *any, from: '\.ffn_gate_inp\.', to: .mlp.gate.}
    - {<<: *any, from: '^(blk\.\d+)\.(experts\.\d+\.(?:gate|up|down))\.', to: '\1.mlp.\2_proj.'}
    - {<<: *any, from: '^blk\.', to: model.layers.}

quant: *mapping

ignore:
  - rule: tensor-added
    name: [rope_freqs.weight, rope_factors_long.weight, rope_factors_short.weight]
    reason: the conversion computes them from config.json
