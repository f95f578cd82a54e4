# Which key of config.json gives which axis of which role, with the names that families of models use.
# docs/loading.md explains the columns. A config's own `architectures` section adds to these rows.
version: 1
extends: []
analyzers: {layout: {}}

architectures:
  towers:
    - {words: [text, language, llm], main: true}
    - {words: [vision, visual, image, vit]}
    - {words: [audio, speech]}

  sizes:
    - {size: layers, from: [num_hidden_layers, n_layer, n_layers, num_layers, depth, encoder_layers, decoder_layers,
                            num_encoder_layers, num_decoder_layers, "*coder_num_hidden_layers"], or: num_blocks}
    - {size: extra_layers, from: [num_nextn_predict_layers, num_mtp_layers, mtp_num_hidden_layers]}
    - {size: experts, from: [n_routed_experts, num_local_experts, num_experts, moe_num_experts], or: "*num_routed"}
    - {size: routes, from: experts, or: [experts + n_shared_experts, experts + zero_expert_num]}
    - {size: vocab, from: [vocab_size, n_vocab, decoder_vocab_size],
       or: ["*_vocab_size", vocab_size + additional_vocab_size]}
    - {size: hidden, from: [hidden_size, d_model, n_embd, n_embed, embed_dim, dim, emb_dim, decoder_hidden_size],
       or: true_hidden_size}
    - {size: embedding_width, from: hidden, or: ["*embedding_size", word_embed_proj_dim, embedding_rank]}
    - {size: expert_width, from: hidden, or: ["*latent_size", "*latent_dim", "*expert*hidden_size", moe_hidden_size]}
    - {size: heads, from: [num_attention_heads, n_head, n_heads, num_heads, "*coder*_attention_heads"],
       or: ["*_attention_heads", "*heads_per_layer"]}
    - {size: kv_heads, from: [num_key_value_heads, num_kv_heads, n_kv_heads, n_head_kv, "*coder_num_key_value_heads"],
       else: heads, or: ["*_key_value_heads", "*_kv_heads", multi_query_group_num]}
    - {size: kv_heads, when: multi_query, or: 1}
    - {size: head_dim, from: [head_dim, d_kv, kv_channels], else: hidden / heads, or: ["*_head_dim", "*head_size"]}
    - {size: attention_width, from: heads * head_dim, or: linear_num_heads * linear_head_dim}
    # Some queries come with a gate.
    - {size: query_width, from: attention_width,
       or: [2 * attention_width, heads * qk_nope_head_dim + heads * qk_rope_head_dim]}
    - {size: query_rank, from: q_lora_rank}
    - {size: kv_width, from: kv_heads * head_dim}
    - {size: kv_width, when: layer_types = linear_attention, or: attention_width}
    - {size: cross_width, from: attention_width, or: kv_width}
    - {size: qkv_width, from: attention_width + 2 * kv_width}
    - {size: query_norm, from: head_dim, or: [attention_width, q_lora_rank]}
    - {size: key_norm, from: head_dim, or: kv_width}
    - {size: mlp, from: [intermediate_size, ffn_dim, "*coder_ffn_dim", d_ff, dff, n_inner, ffn_hidden_size, mlp_dim],
       or: ["*intermediate_size*", "*_ffn_dim", "*_ffn_hidden_size", hidden * mlp_ratio, hidden * expansion_ratio]}
    - {size: mlp, when: dim, from: hidden_dim}
    - {size: expert_mlp, from: [moe_intermediate_size, mlp]}
    - {size: gpt_mlp, from: [mlp, 4 * hidden]}
    - {size: gated_mlp, from: mlp, or: 2 * mlp}
    - {size: shared_mlp, from: expert_mlp, or: [expert_mlp * *shared_experts, "*share*_dim", "*share*_size"]}
    - {size: positions, from: [max_position_embeddings, n_positions], or: max_position_embeddings + 2}
    - {size: labels, from: [id2label.length, num_labels], else: 2}

    # Code that is not the library's may pad the vocabulary, ignore head_dim, and count a gated MLP's width either way.
    - {size: vocab, when: auto_map, padded: true}
    - {size: vocab, unless: model_type, padded: true}
    - {size: head_dim, when: auto_map, or: hidden / heads}
    - {size: mlp, when: auto_map, or: [2 * *intermediate_size, intermediate_size / 2, 2 * ffn_hidden_size]}
    - {size: labels, when: auto_map, unknown: true}
    - {size: kv_heads, when: auto_map, or: "*key_value_heads*"}

    # Families that give a usual key or name another meaning.
    - {size: layers, when: model_type = dory mask2former oneformer, unknown: true}
    - {size: experts, when: model_type = ernie4_5_vl_moe*, unknown: true}
    - {size: hidden, when: [model_type = qwen2_vl*, spatial_patch_size], unless: embed_dim, unknown: true}
    - {size: vocab, when: model_type = mllama* moshi* kyutai* csm*, padded: true}
    - {size: vocab, when: model_type = imagegpt ovis2, unknown: true}
    - {size: embedding_width, when: model_type = reformer csm* ovis2, unknown: true}
    - {size: head_dim, when: model_type = blt* esmc helium pixtral mistral_large4 stablelm, or: hidden / heads}
    - {size: head_dim, when: model_type = convbert mobilebert axk2, unknown: true}
    - {size: query_rank, when: model_type = axk2, unknown: true}
    - {size: head_dim, when: linear_attn_config, unknown: true}
    - {size: head_dim, when: expand_k, unknown: true}
    - {size: kv_width, when: attn_type_list, or: attention_width}
    - {size: kv_heads, when: type_vocab_size, or: heads}
    - {size: mlp, when: model_type = moshi* kyutai* deimv2, or: "*ffn_dim / 2"}
    - {size: mlp, when: model_type = glm*, or: out_hidden_size}

  roles:
    - {role: embedding, outside: true, shape: [vocab, embedding_width],
       names: [embed_tokens, wte, embed_in, word_embeddings, embeddings, shared, tok_embeddings, tokens_embed,
               embeddings.word_embeddings,
               embeddings.tok_embeddings, embeddings.token_embedding]}
    - {role: head, outside: true, shape: [vocab, embedding_width],
       names: [lm_head, embed_out, vocab_projector, lm_head.decoder, cls.predictions.decoder]}
    - {role: classifier, outside: true, names: [score, classifier, classifier.out_proj, classification_head.out_proj],
       when: architectures = *ForSequenceClassification *ForTokenClassification *ForImageClassification,
       shape: [labels, any]}
    - {role: positions, outside: true, names: [wpe, embeddings.position_embeddings], shape: [positions, any]}
    - {role: token_types, outside: true, names: embeddings.token_type_embeddings, shape: [type_vocab_size, any]}
    - {role: embedding_norm, outside: true, shape: [embedding_width],
       names: [embeddings.LayerNorm, embeddings.norm, word_embeddings_layernorm, layernorm_embedding]}
    - {role: head_input, outside: true, names: [cls.predictions.transform.dense, lm_head.dense],
       shape: [embedding_width, hidden]}
    - {role: head_norm, outside: true, names: [cls.predictions.transform.LayerNorm, lm_head.layer_norm],
       shape: [embedding_width]}
    - {role: pooler, outside: true, names: pooler.dense, shape: [any, hidden]}
    - {role: final_norm, outside: true, shape: [hidden],
       names: [norm, ln_f, final_layer_norm, final_layernorm, norm_f, final_norm]}

    - {role: input_norm, names: [input_layernorm, ln_1], shape: [hidden]}
    - {role: norm, shape: [hidden],
       names: [post_attention_layernorm, pre_feedforward_layernorm, post_feedforward_layernorm, ln_2,
               self_attn_layer_norm, encoder_attn_layer_norm, final_layer_norm,
               layer_norm1, layer_norm2, layernorm_before, layernorm_after,
               norm, attention_norm, ffn_norm, output.LayerNorm, attention.output.LayerNorm, attention.LayerNorm,
               sa_layer_norm, output_layer_norm, layer.0.layer_norm, layer.1.layer_norm, layer.2.layer_norm]}
    # The first layer's input may come normalized.
    - {role: norm, names: attn_norm, shape: [hidden], optional: true}

    - {role: query, in: &attention [self_attn, attn, attention, self_attention, attention.self, attention.attention,
                                    attn.attention, attention.attn, layer.0.SelfAttention],
       names: [q_proj, query, q, wq, q_lin], shape: [query_width, hidden]}
    - {role: key, in: *attention, names: [k_proj, key, k, wk, k_lin], shape: [kv_width, hidden], optional: true}
    - {role: value, in: *attention, names: [v_proj, value, v, wv, v_lin], shape: [kv_width, hidden], optional: true}
    - {role: qkv, in: *attention, names: [qkv_proj, query_key_value, qkv, Wqkv, c_attn, W_pack, wqkv],
       shape: [qkv_width, hidden], transposed: true}
    - {role: attention_output, in: *attention, names: [o_proj, out_proj, dense, o, wo, Wo, out_lin, c_proj, proj],
       shape: [hidden, attention_width]}
    - {role: attention_output, names: attention.output.dense, shape: [hidden, attention_width]}
    - {role: cross_query, names: [encoder_attn.q_proj, layer.1.EncDecAttention.q], shape: [attention_width, hidden]}
    - {role: cross_key, in: [encoder_attn, layer.1.EncDecAttention], names: [k_proj, v_proj, k, v],
       shape: [cross_width, any]}
    - {role: cross_output, names: [encoder_attn.out_proj, layer.1.EncDecAttention.o], shape: [hidden, attention_width]}
    - {role: query_norm, in: *attention, names: [q_norm, q_layernorm], shape: [query_norm]}
    - {role: key_norm, in: *attention, names: [k_norm, k_layernorm], shape: [key_norm], optional: true}
    - {role: latent_query, names: self_attn.q_a_proj, shape: [q_lora_rank, hidden]}
    - {role: query_expansion, names: self_attn.q_b_proj, shape: [query_width, query_rank]}
    - {role: latent_key, names: self_attn.kv_a_proj_with_mqa, shape: [kv_lora_rank + qk_rope_head_dim, hidden]}
    - {role: key_expansion, names: self_attn.kv_b_proj,
       shape: [heads * qk_nope_head_dim + heads * v_head_dim, kv_lora_rank]}

    - {role: mixer_input, in: &mixer [mixer, mamba, linear_attn], names: [in_proj, in_proj_qkv, in_proj_qkvz],
       shape: [any, hidden]}
    - {role: mixer_output, in: *mixer, names: out_proj, shape: [hidden, any]}

    - {role: mlp_gate, in: &mlp [mlp, feed_forward, ffn], names: gate_proj, shape: [mlp, hidden]}
    - {role: mlp_input, in: *mlp, names: [up_proj, linear_fc1, lin1, intermediate_dense], shape: [mlp, hidden]}
    - {role: mlp_input, names: [fc1, mlp.fc1, intermediate.dense, mlp.Wi], shape: [gated_mlp, hidden]}
    - {role: mlp_input, in: *mlp, names: gate_up_proj, shape: [2 * mlp, hidden]}
    - {role: mlp_input, in: mlp, names: [c_fc, dense_h_to_4h, fc_in], shape: [gpt_mlp, hidden], transposed: true}
    - {role: mlp_output, in: *mlp, names: [down_proj, linear_fc2, lin2, output_dense], shape: [hidden, mlp]}
    - {role: mlp_output, names: [fc2, mlp.fc2, output.dense, mlp.Wo], shape: [hidden, mlp]}
    - {role: mlp_output, in: mlp, names: [c_proj, dense_4h_to_h, fc_out], shape: [hidden, gpt_mlp], transposed: true}
    - {role: mlp_input, names: feed_forward.w1, shape: [any, hidden]}
    - {role: mlp_gate, names: feed_forward.w3, shape: [any, hidden]}
    - {role: mlp_output, names: feed_forward.w2, shape: [hidden, any]}
    - {role: mlp_input, in: &t5 [layer.1.DenseReluDense, layer.2.DenseReluDense], names: [wi, wi_1], shape: [mlp, hidden]}
    - {role: mlp_gate, in: *t5, names: wi_0, shape: [mlp, hidden]}
    - {role: mlp_output, in: *t5, names: wo, shape: [hidden, mlp]}

    - {role: router,
       names: [mlp.gate, mlp.router, block_sparse_moe.gate, block_sparse_moe.router.layer, feed_forward.router],
       shape: [routes, hidden], transposed: true}
    - {role: expert_gate, in: &expert [mlp.experts.*, block_sparse_moe.experts.*, feed_forward.experts.*,
               mixer.experts.*], names: [gate_proj, w1],
       shape: [expert_mlp, expert_width]}
    - {role: expert_input, in: *expert, names: [up_proj, w3], shape: [expert_mlp, expert_width]}
    - {role: expert_output, in: *expert, names: [down_proj, w2], shape: [expert_width, expert_mlp]}
    - {role: expert_input, shape: [experts, 2 * expert_mlp, expert_width], transposed: true,
       names: [mlp.experts.gate_up_proj, feed_forward.experts.gate_up_proj, block_sparse_moe.input_linear]}
    - {role: expert_output, shape: [experts, expert_width, expert_mlp], transposed: true,
       names: [mlp.experts.down_proj, feed_forward.experts.down_proj, block_sparse_moe.output_linear]}
    - {role: shared_gate, in: &shared [mlp.shared_experts, mlp.shared_expert, mlp.shared_mlp, feed_forward.shared_expert],
       names: gate_proj, shape: [shared_mlp, hidden]}
    - {role: shared_input, in: *shared, names: up_proj, shape: [shared_mlp, hidden]}
    - {role: shared_output, in: *shared, names: down_proj, shape: [hidden, shared_mlp]}

    - {role: mlp_output, when: model_type = kimi_k25*, names: mlp.fc1, shape: [hidden, mlp]}

  needs:
    # Where they are tied, a loader takes either for both.
    - {role: [embedding, head], when: &generates architectures = *ForCausalLM *LMHeadModel *ForConditionalGeneration}
    - {role: [embedding, head], when: eos_token_id, unless: num_mel_bins}
    - {role: [embedding, head], given: token_types}
    - {role: embedding, given: head, when: tie_word_embeddings = false}
    - {role: head, given: embedding, when: [tie_word_embeddings = false, *generates],
       unless: [share_embedding, model_type = higgs_audio* pi0*]}
    # What these classes have unless their config says otherwise.
    - {role: head, unless: tie_word_embeddings,
       when: &usual architectures = LlamaForCausalLM MistralForCausalLM MixtralForCausalLM Qwen2ForCausalLM
                                    Qwen3ForCausalLM}
    - {role: query.bias, when: model_type = qwen2, unless: auto_map}
    - {role: classifier, when: architectures = *ForSequenceClassification *ForTokenClassification}
    - {role: final_norm, given: input_norm, when: &causal architectures = *ForCausalLM *LMHeadModel,
       unless: model_type = openai-gpt blt}
    - {role: final_norm, when: [*causal, model_type = olmo2 olmo3 *mamba* exaone4 apertus], unless: auto_map}
    - {role: positions, when: model_type = gpt2 gpt_neo gpt_bigcode bert roberta xlm-roberta distilbert,
       unless: auto_map}
    - {role: embedding_norm, when: model_type = bert roberta xlm-roberta distilbert modernbert bloom bart mbart,
       unless: auto_map}
    - {role: token_types, when: &bert model_type = bert roberta xlm-roberta, unless: auto_map}
    - {role: final_norm.bias, given: input_norm.bias, when: *causal}
    - {role: [query, query_expansion], given: [key, key_expansion], per_module: true}
    - {role: key, given: value, per_module: true}
    - {role: value, given: key, per_module: true, unless: attention_k_eq_v}
    - {role: attention_output, given: [query, qkv, key_expansion], per_module: true, unless: model_type = squeezebert}
    - {role: mlp_input, given: mlp_gate, per_module: true, unless: [expand_k, model_type = timesfm]}
    - {role: mlp_output, given: mlp_gate, per_module: true}
    - {role: mixer_output, given: mixer_input, per_module: true}
    - {role: mixer_input, given: mixer_output, per_module: true}
    - {role: shared_input, given: shared_output, per_module: true}
    - {role: shared_output, given: shared_input, per_module: true}
    - {role: expert_input, given: expert_output, per_module: true}
    - {role: expert_output, given: expert_input, per_module: true}
    - {role: router, given: expert_output, per_module: true}
    - {role: [key, latent_key], given: query, unless: num_kv_shared_layers}
    - {role: [query, qkv, query_expansion, mixer_input], given: [attention_output, mlp_output, expert_output],
       unless: model_type = fnet}
    - {role: [mlp_output, expert_output], given: [attention_output, mlp_input]}
    - {role: [mlp_input, mlp_gate], given: mlp_output}
    - {role: [query.bias, key.bias, value.bias, qkv.bias, attention_output.bias, latent_key.bias], when: attention_bias,
       unless: model_type = mistral mixtral phi3 gemma4_vision}
    - {role: [query.bias, key.bias, value.bias, qkv.bias], when: qkv_bias}
    - {role: [mlp_gate.bias, mlp_input.bias, mlp_output.bias], when: mlp_bias,
       unless: model_type = mistral mixtral phi3 qwen* gemma* deepseek_v32 glm_moe_dsa dots3*}

  companions:
    - {in: self_attn, names: [q_norm, k_norm], unless: [auto_map, num_kv_shared_layers]}
    - {in: self_attn, names: [q_layernorm, k_layernorm], unless: auto_map}
    - {in: self_attn, names: [q_proj, k_proj], given: v_proj, unless: auto_map}
    - {in: self_attn, names: [q_a_proj, q_a_layernorm, q_b_proj], unless: auto_map}
    - {in: self_attn, names: [kv_a_proj_with_mqa, kv_a_layernorm, kv_b_proj], unless: auto_map}
    - {in: encoder_attn, names: [q_proj, k_proj, v_proj], unless: auto_map}
    - {names: [encoder_attn.out_proj, encoder_attn_layer_norm], unless: auto_map}
    - {names: [self_attn_layer_norm, final_layer_norm], unless: auto_map}
    - {names: [layer_norm1, layer_norm2], unless: auto_map}
    - {names: [layernorm_before, layernorm_after], unless: auto_map}
    - {names: [attention_norm, ffn_norm], unless: auto_map}
    - {in: &gated [mlp, feed_forward, mlp.experts.*, feed_forward.experts.*], names: [gate_proj, up_proj, down_proj],
       given: [gate_proj, up_proj], when: hidden_act = silu, unless: auto_map}
    - {in: [feed_forward, block_sparse_moe.experts.*], names: [w1, w2, w3], when: hidden_act = silu, unless: auto_map}
    - {in: [mlp.experts, feed_forward.experts], names: [gate_up_proj, down_proj], given: gate_up_proj, unless: auto_map}
    - {in: mlp.experts, names: [gate_up_proj_bias, down_proj_bias], unless: auto_map}
    - {in: mlp.gate, names: weight, given: [e_score_correction_bias, expert_bias]}
    - {in: [mixer, mamba], names: [in_proj, out_proj, conv1d, A_log, D], given: [A_log, D], unless: auto_map}
    - {in: [mixer, mamba], names: [x_proj, dt_proj], unless: auto_map}
    - {in: linear_attn, names: [A_log, dt_bias], unless: auto_map}
    - {in: linear_attn, names: [in_proj_qkvz, in_proj_ba, conv1d, norm], given: [in_proj_qkvz, in_proj_ba],
       unless: auto_map}
    - {in: linear_attn, names: [in_proj_qkv, in_proj_z, in_proj_a, in_proj_b, conv1d, norm],
       given: [in_proj_qkv, in_proj_z], unless: auto_map}

    # Other families go without these by design.
    - {names: [input_layernorm, post_attention_layernorm],
       given: [self_attn.o_proj, input_layernorm, post_attention_layernorm],
       when: model_type = llama llama4* mistral mixtral qwen2* qwen3* gemma gemma2 gemma3* deepseek_v2 deepseek_v3* glm4*
                          phi3 granite granitemoe* gpt_oss gpt_neox bloom starcoder2 smollm3 olmoe, unless: auto_map}
    - {names: [pre_feedforward_layernorm, post_feedforward_layernorm], given: self_attn.o_proj,
       when: model_type = gemma2 gemma3*, unless: auto_map}
    - {names: [post_attention_layernorm, post_feedforward_layernorm], when: model_type = olmo2 olmo3, unless: auto_map}
    - {names: [ln_1, ln_2], when: model_type = gpt2 gpt_neo gpt_bigcode, unless: auto_map}
    - {names: [attention.output.LayerNorm, output.LayerNorm], given: output.dense,
       when: *bert, unless: auto_map}
    - {in: self_attn, names: [q_norm, k_norm], given: o_proj, when: model_type = qwen3* gemma3* olmo2 olmo3 olmoe,
       unless: auto_map}
    - {in: self_attn, names: sinks, given: o_proj, when: model_type = gpt_oss}
    - {in: *gated, names: gate_proj, given: up_proj, when: model_type = gemma*, unless: auto_map}
    - {in: [mlp.shared_expert, mlp.shared_experts, feed_forward.shared_expert], names: [gate_proj, up_proj, down_proj],
       when: model_type = qwen* deepseek* glm4* llama4*, unless: auto_map}
    - {in: mlp, names: [shared_expert, shared_expert_gate], when: model_type = qwen*, unless: auto_map}
    - {in: mlp, names: shared_experts, given: experts,
       when: [n_shared_experts, model_type = deepseek_v2 deepseek_v3* glm4*]}
    - {in: mlp.gate, names: e_score_correction_bias, given: weight, when: model_type = deepseek_v3* glm4_moe*,
       unless: auto_map}
    - {in: mlp.gate, names: e_score_correction_bias, given: weight,
       when: [model_type = deepseek_v3*, topk_method = noaux_tc]}

  branches:
    - {words: [vision, visual, image, vit], when: [vision_config, architectures = *ForConditionalGeneration],
       unless: [is_encoder_decoder, quantization]}  # MLX converts the text model alone
    - {words: [projector, merger], unless: [auto_map, quantization],
       when: [model_type = llava llava_next llava_onevision gemma3 paligemma mistral3 llama4 qwen2_vl qwen2_5_vl
                           qwen3_vl,
              architectures = *ForConditionalGeneration]}
    - {words: [decoder], when: [is_encoder_decoder, *generates]}
    - {words: [encoder], when: [is_encoder_decoder, architectures = *ForConditionalGeneration]}

  # These declare a tie that they do not make.
  untied: architectures = BigBirdPegasusForCausalLM LukeForMaskedLM Pop2Piano*
  skip:
    - model_type = clvp                    # its names lead to the wrong sections
    - block_configs                        # each layer was searched for by itself, and may be empty
    - architectures = Llava*ForCausalLM    # the first LLaVA's code leaves default sections behind, which it never reads

  tokenizer:
    # A processor replaces these before the embedding sees them.
    - placeholders: ["*image*_token_i*", "*video*_token_i*", "*audio*_token_i*", "*vision*_token_i*"]
    # Tokens for a speech model come from a closed alphabet, and a second table may hold the added ones.
    - skip: [sampling_rate, ctc_loss_reduction, additional_vocab_size]

  wrappers:
    - {names: [_orig_mod, _fsdp_wrapped_module, _checkpoint_wrapped_module]}
    - {names: [module, _forward_module, state_dict, model_state_dict], leading: true}
    # PEFT's, which code that is not the library's may build in.
    - {names: base_model.model, leading: true, unless: auto_map}
    - {names: base_layer, unless: auto_map}
    - {names: model.language_model, leading: true, when: *usual, unless: auto_map}
    # A training script's own class around the model.
    - {around: [lm_head, model.embed_tokens, transformer.wte], except: [model, language_model], when: *causal,
       unless: auto_map}
