# Which key of a GGUF header gives which axis of which tensor, as llama.cpp reads them. The columns are those of
# architectures.yaml. A key is named without its architecture: `block_count` stands for `llama.block_count`.
version: 1
extends: []
analyzers: {layout: {}}

architectures:
  gguf:
    lists: [blk, enc.blk, dec.blk]
    skip:
      - general.type = adapter mmproj imatrix
      # Draft models take sizes and tensors from their target, and a vocoder gives the keys other meanings.
      - general.architecture = eagle3 dflash wavtokenizer-dec

    sizes:
      - {size: layers, from: [block_count, decoder_block_count]}
      # These count blocks that repeat others, or that have no weights.
      - {size: layers, when: general.architecture = deci hrm_text metis* inkling*, unknown: true}
      - {size: separable_layers, from: nextn_predict_layers}
      - {size: hidden, from: embedding_length}

      # Where there is a list of tokens, llama.cpp does not read vocab_size.
      - {size: vocab, from: tokenizer.ggml.tokens}
      - {size: vocab, from: vocab_size, unless: tokenizer.ggml.tokens}
      - {size: vocab, from: vocab_size, when: general.architecture = inkling*}
      - {size: outputs, from: [vocab, embedding_length_out]}
      - {size: outputs, when: general.architecture = qwen3vl qwen3tts moshi, unknown: true}

      # Sliding, latent and linear attention each have their own size of a head.
      - {size: heads, from: attention.head_count}
      - {size: kv_heads, from: attention.head_count_kv}
      - {size: plain_key, from: attention.key_length, else: hidden / heads}
      - {size: plain_value, from: attention.value_length, else: hidden / heads}
      - {size: key_dim, from: [plain_key, attention.key_length_mla*, kda.head_dim]}
      - {size: value_dim, from: [plain_value, attention.value_length_mla*, kda.head_dim]}
      - {size: key_dim, from: attention.key_length_swa, when: attention.sliding_window}
      - {size: value_dim, from: attention.value_length_swa, when: attention.sliding_window}
      - {size: key_dim, from: rope.dimension_count, when: &rotary general.architecture = bailingmoe gpt-oss}
      - {size: value_dim, from: rope.dimension_count, when: *rotary}
      # Some queries come with a gate.
      - {size: query_width, from: [heads * key_dim, 2 * heads * key_dim]}
      - {size: key_width, from: kv_heads * key_dim}
      - {size: value_width, from: kv_heads * value_dim}
      - {size: attention_width, from: [heads * value_dim, heads * key_dim]}
      - {size: qkv_width, from: heads * key_dim + key_width + value_width}
      - {size: qkv_width, from: 3 * heads * key_dim, when: general.architecture = minimax-01 cogvlm lfm2*}
      # Recurrent layers use this name too.
      - {size: qkv_width, when: ssm.inner_size, unknown: true}

      - {size: mlp, from: feed_forward_length}
      - {size: mlp, from: feed_forward_length / 2, when: general.architecture = qwen}
      - {size: mlp, from: hidden, when: general.architecture = arctic}
      - {size: gated_mlp, from: [mlp, 2 * mlp]}
      - {size: experts, from: expert_count}
      - {size: experts, when: general.architecture = nemotron_h*, unknown: true}
      - {size: expert_mlp, from: expert_feed_forward_length}
      - {size: expert_mlp, from: feed_forward_length,
         when: general.architecture = llama arctic dbrx granite* hunyuan-moe jamba minicpm minimax-01 minimax-m2 mistral3
               nomic-bert-moe olmoe phimoe refact}

    roles:
      - {role: embedding, outside: true, names: token_embd, shape: [vocab, hidden]}
      - {role: head, outside: true, names: output, shape: [outputs, hidden]}
      - {role: final_norm, outside: true, names: output_norm, shape: [hidden]}
      - {role: norm, names: [attn_norm, ffn_norm], shape: [hidden]}

      - {role: query, names: attn_q, shape: [query_width, hidden]}
      - {role: key, names: attn_k, shape: [key_width, hidden]}
      - {role: value, names: attn_v, shape: [value_width, hidden]}
      - {role: key, names: attn_k, optional: true, when: attention.shared_kv_layers}
      - {role: value, names: attn_v, optional: true, when: general.architecture = gemma4*}
      - {role: qkv, names: attn_qkv, shape: [qkv_width, hidden]}
      - {role: attention_output, names: attn_output, shape: [hidden, attention_width]}
      # They may stand beside a fused weight.
      - {role: query_bias, names: attn_q.bias, shape: [query_width]}
      - {role: key_bias, names: attn_k.bias, shape: [key_width]}
      - {role: value_bias, names: attn_v.bias, shape: [value_width]}

      - {role: mlp_gate, names: ffn_gate, shape: [mlp, hidden]}
      - {role: mlp_input, names: ffn_up, shape: [gated_mlp, hidden]}
      - {role: mlp_output, names: ffn_down, shape: [hidden, mlp]}
      # Experts may work in a narrower space than the model's.
      - {role: expert_input, names: [ffn_up_exps, ffn_gate_exps], shape: [experts, expert_mlp, any]}
      - {role: expert_input, names: ffn_gate_up_exps, shape: [experts, 2 * expert_mlp, any]}
      - {role: expert_output, names: ffn_down_exps, shape: [experts, any, expert_mlp]}

    needs:
      - {role: [embedding, head]}
      - {role: embedding, given: head, unless: general.architecture = codeshell}
      - {role: attention_output, given: query, per_module: true}
      - {role: [query, qkv], given: attention_output, per_module: true}
      - {role: key, given: value, per_module: true, unless: attention.shared_kv_layers}
      - {role: value, given: key, per_module: true, unless: general.architecture = gemma4*}
      - {role: mlp_output, given: [mlp_input, mlp_gate], per_module: true}
      - {role: mlp_input, given: [mlp_output, mlp_gate], per_module: true}
