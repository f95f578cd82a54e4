# Shows a JAX-style checkpoint (the other) in Hugging Face's layout (the base). make_pair.py writes both.
version: 1

diff:
  # In order: each step sees the names and shapes that the steps before it have left.
  transforms:
    # [layer, ...] becomes one tensor for each layer.
    - {from: '^layers\.', unstack: 0, to: 'layers.{i}.'}
    # [in, 4 query heads + 2 key heads + 2 value heads, head size]
    - {from: 'qkv', split: 1, sizes: [4, 2, 2], to: [q_proj, k_proj, v_proj]}
    # [in, gate + up]; without `sizes` the parts are equal.
    - {from: 'mlp\.wi', split: 1, to: [mlp.gate_proj, mlp.up_proj]}
    # Heads have no axis of their own in Hugging Face's layout.
    - {from: '[qkv]_proj', reshape: [32, -1]}
    - {from: 'attn\.out', reshape: [-1, 32]}
    # [in, out] becomes [out, in].
    - {from: 'kernel$', transpose: [1, 0]}

  # After the transforms. The `model.` in front needs no rule.
  rename:
    - {from: '\.(kernel|scale|embedding)$', to: '.weight'}
    - {from: '^embedder', to: embed_tokens}
    - {from: '^final_norm', to: norm}
    - {from: 'attn_norm', to: input_layernorm}
    - {from: 'attn\.out', to: attn.o_proj}
    - {from: '\.attn\.', to: .self_attn.}
    - {from: 'mlp\.wo', to: mlp.down_proj}
