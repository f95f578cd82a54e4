# What `lens diff` reports: one finding for each cause, with all of its tensors.
rules:
  tensor-changed:
    reported: true
    commands: [diff]
    summary: Values differ by more than the tolerance, and no known cause explains it
    explanation: >-
      Some element has |base - other| > atol + rtol * |other|, or the tensor's relative L2 is above `max_rel_l2`.
      Training changes nearly every element a little. A few large mismatches point to damage, and a relative L2 near
      1.4 to unrelated weights, such as a mixed-up layer.
    false_alarms: A conversion that computes with the weights, such as a merge, needs a wider tolerance than the default.
    advice: If the two should be equal, start with the largest change. For rounding noise, raise --atol or --rtol.
    size: change_size
    severity: error

  tensor-reshaped:
    reported: true
    commands: [diff]
    summary: A tensor has another shape, and is no transposition
    explanation: Its values cannot be compared. A padded vocabulary, a fused projection or one rank's shard looks like this.
    advice: "If the layouts differ on purpose, describe them under `diff: transforms:` in a config."
    severity: error

  tensor-removed:
    reported: true
    commands: [diff]
    summary: A tensor of the base is missing from the other checkpoint
    explanation: No tensor of the other has its name or its content, and it is not tied to one that is there.
    false_alarms: An export leaves out optimizer and RNG state, and a fine-tune may replace the head.
    advice: >-
      Map other names under `diff: rename:`, or with --config lens:gguf for a GGUF file. Leave out what is meant to go
      with --exclude or --skip-optimizer.
    severity: error

  tensor-added:
    reported: true
    commands: [diff]
    summary: The other checkpoint has a tensor that the base lacks
    explanation: No tensor of the base has its name or its content, and it is not tied to one that is there.
    false_alarms: A new head or adapter, or buffers that only one version of a library saves.
    advice: "Map other names under `diff: rename:`. Leave out what is meant to be new with --exclude."
    severity: error

  tensor-renamed:
    reported: true
    commands: [diff]
    summary: A tensor has the same content under another name
    explanation: >-
      A tensor that only the base has and one that only the other has agree in dtype, shape and the hash of their bits.
      That does not show that the new name is the right one.
    false_alarms: Constant tensors, such as biases of zeros, can be equal by chance.
    advice: Check the new names, or accept them with --allow renamed.
    severity: warning

  tensor-swapped:
    reported: true
    commands: [diff]
    summary: A tensor holds the values that belong to another
    explanation: >-
      It equals another tensor of the base. Or it was renamed, and its new name breaks the order of the layers, goes to
      another kind of tensor in the other layers, or has the words of another tensor of its shape. Such a model loads,
      and is wrong.
    false_alarms: Two libraries that number the same blocks in opposite directions.
    advice: "Check the converter's table of names. If it is right, map the names under `diff: rename:`."
    severity: error

  tensor-permuted:
    reported: true
    commands: [diff]
    summary: A tensor has the same rows or columns in another order
    explanation: >-
      Fused matrices, such as q, k, v or gate and up, are laid out part by part, or interleaved by rank or by head. In
      the wrong order a model loads, and is wrong.
    advice: If the code that will run the weights expects this order, pass --allow permuted.
    severity: error

  merge-mismatch:
    reported: true
    commands: [diff]
    summary: With --adapter, the merged model is not the base plus the adapter, for a known reason
    explanation: >-
      lens replays the merge, and allows each element the rounding of its dtype. The adapter was never merged, merged
      twice, with another scale or onto another base. Or the merge is right, but rounding left less than a fifth of the
      update, so the model is almost the base.
    false_alarms: A merge with a weight that --adapter-scale does not give, or of several adapters.
    advice: Merge again, from the base and the adapter that belong together.
    severity: error

  empty-merge:
    reported: true
    commands: [diff]
    summary: With --adapter, the update is zero, so a merged model cannot be told from its base
    explanation: One half of each pair starts at zero. The adapter was saved before training, or was frozen during it.
    advice: Check that the trained adapter is the one that was saved.
    severity: warning

  tensor-cast:
    reported: true
    commands: [diff]
    summary: A tensor was rounded to another dtype, by more than the tolerance
    explanation: Every element of one side is the other side's, rounded to the nearest value of its dtype.
    advice: If that is intended, pass --allow cast.
    size: rel_l2
    severity: error

  tensor-transposed:
    reported: true
    commands: [diff]
    summary: A tensor has the same values with its axes in another order
    explanation: >-
      Frameworks disagree on the order of a kernel's axes. A square matrix in the wrong order loads without complaint.
    advice: If that is intended, pass --allow transposed.
    severity: error

  rotary-order:
    reported: true
    commands: [diff]
    summary: Each head's rows went from interleaved pairs to two halves, or back
    explanation: >-
      Implementations of rotary embeddings disagree on which two rows of a head rotate together, so query and key
      weights are permuted between them.
    advice: If that is intended, pass --allow rotary-order.
    severity: error

  tensor-offset:
    reported: true
    commands: [diff]
    summary: One constant was added to every element of a tensor
    explanation: The same constant fits every element, as exactly as the rounding of the two dtypes permits.
    advice: If that is intended, pass --allow offset.
    size: change_size
    severity: error

  tensor-scaled:
    reported: true
    commands: [diff]
    summary: Every element of a tensor was multiplied by one constant
    explanation: The same factor fits every element, as exactly as the rounding of the two dtypes permits.
    advice: If that is intended, pass --allow scaled.
    size: rel_l2
    severity: error

  dtype-changed:
    reported: true
    commands: [diff]
    summary: A tensor has another dtype, and its values were not read
    explanation: Under --headers-only, nothing shows whether the values survived the change.
    advice: Run without --headers-only to compare the values, or pass --allow cast.
    severity: warning

  config-changed:
    reported: true
    commands: [diff]
    summary: A setting that alters the model's outputs differs from the base's
    explanation: >-
      The two have other values in config.json, adapter_config.json or a GGUF header, so even equal weights give other
      outputs. A converter or an older library often drops rope settings, or changes the activation or an epsilon.
    false_alarms: A key that the model's code does not read, or reads only in training.
    advice: "Copy the base's value, unless the change is intended. List keys that do not matter under `diff: keys: ignore:`."
    severity: warning

# The keys of a model's config. Any key that is not listed here is a setting.
diff:
  keys:
    ignore: [
      # Who saved it, where and how
      "_*", "*_version", "*.js_config", "*name_or_path", "*_path", "*_dir", "*_url", "*_file", name, model_name, revision,
      architectures, auto_map, auto_mapping, custom_pipelines, transformers_weights, pretrained_cfg, "unsloth*",
      "*_config.model_type", dtype, torch_dtype, "*quantization_config", quantization, compression_config,
      # What may be secret
      "*secret*", "*password*", "*passwd*", "*api_key*", "*apikey*", "*credential*", token, hf_token, "*access_token",
      "*auth_token",
      # How it is run
      use_cache, cache_implementation, "*attn_implementation", "use_flash_att*", "return_dict*", output_attentions,
      output_hidden_states, output_scores, output_past, output_router_logits, torchscript, use_bfloat16, tf_legacy_loss,
      "chunk_size_*", pretraining_tp, num_logits_to_keep, "base_model_*_plan", inference_mode, task_type,
      # Training
      "*dropout", "*dropout_p*", "*dropout_rate", "dropout_*", "*pdrop", "*layerdrop", "*drop_rate", "drop_path*",
      "*droppath", drop_connect_rate, "*initializer*", "init_*", "*_init", "*_init_*", "*gradient_checkpointing*",
      "*_loss", "*_loss_*", "loss_*", "*_cost", label_smoothing, "mask_time_*", "mask_feature_*", apply_spec_augment,
      "*jitter_noise", ctc_zero_infinity, seed, loftq_config, eva_config, corda_config,
      # Labels
      id2label, label2id, label_names, problem_type, finetuning_task, tokenizer_class, processor_class,
      # Generation
      "*bos_token_id", "*eos_token_id", pad_token_id, sep_token_id, decoder_start_token_id, task_specific_params, prefix,
      max_length, min_length, max_new_tokens, do_sample, early_stopping, "num_beam*", num_return_sequences, temperature,
      top_p, typical_p, "*_penalty", "*no_repeat_ngram_size", bad_words_ids, "*suppress_tokens", forced_decoder_ids,
      remove_invalid_values, top_k,
      # GGUF
      "general.**", "tokenizer.**", "split.**", "quantize.**",
    ]
    keep: [
      general.architecture, tokenizer.ggml.model, tokenizer.ggml.pre, tokenizer.ggml.add_bos_token, _class_name,
      token_dropout, lambda_init,
    ]
    derived: [
      rope_scaling, rope_parameters, "*_config", "*head_dim", "*_size", "*_sizes", "*_dim", "num_*", n_inner, "*_types",
      hidden_activation, out_features, out_indices,
    ]
    unordered: [target_modules, target_parameters, exclude_modules, modules_to_save, layers_to_transform]
    moved:
      - {from: '(^|\.)(rotary_emb_base|global_rope_theta)$', to: '\1rope_theta'}
      - {from: '(^|\.)(rope_local_base_freq|local_rope_theta)$', to: '\1sliding_attention.rope_theta'}
      - {from: '(^|\.)rotary_pct$', to: '\1partial_rotary_factor'}
      - {from: '(^|\.)rope_parameters\.full_attention\.', to: '\1rope_parameters.'}
      - {from: '(^|\.)rope_parameters\.type$', to: '\1rope_type'}
      - {from: '(^|\.)rope_parameters\.', to: '\1'}
      - {from: '(^|\.)rope_scaling\.type$', to: '\1rope_type'}
      - {from: '(^|\.)rope_scaling\.', to: '\1'}
      - {from: '(^|\.)scale_decoder_outputs$', to: '\1tie_word_embeddings'}
      - {from: '^text_config\.', to: ''}
    defaults:
      - {match: [rope_type, "rope_*.type"], is: [default, mrope, axial]}
      - {match: ["rope_*.**.factor", rope.scaling.factor], is: [1]}
      - {match: [rope_theta, rope_parameters.rope_theta], is: [10000], nested: false}
      - {match: [tie_word_embeddings], is: [true], nested: false}
      - {match: [sliding_window, "*_softcapping", clip_qkv], nested: false}
      - {match: [use_rslora, use_dora, fan_in_fan_out], is: [false]}
      - {match: ["rank_pattern.**", "alpha_pattern.**"]}
      - {match: rope.freq_base, is: [10000]}
      - {match: rope.scaling.type, is: [none]}
      - {match: ["*.attention.sliding_window", "*.*_softcapping"], is: [0], nested: false}
