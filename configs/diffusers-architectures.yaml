# The rows of architectures.yaml for the components of diffusers, which name a `_class_name`, and for timm's config.
version: 1
extends: [lens:architectures]

architectures:
  sizes:
    # In a UNet, these keys mean something else.
    - {size: all_heads, when: &transformer _class_name = *Transformer* *DiT* Flux* SD3* QwenImage*,
       from: num_attention_heads * attention_head_dim}
    - {size: all_kv_heads, from: all_heads, or: ["*key_value*heads * attention_head_dim", "*kv_heads * attention_head_dim"]}
    - {size: stream, from: all_heads, or: [hidden_size, hidden_dim]}
    - {size: context, from: cross_attention_dim, or: all_heads}
    - {size: decoder_width, from: block_out_channels.last, or: decoder_block_out_channels.last}
    - {size: single_transformer_blocks_count, from: num_single_layers}
    - {size: moments, from: 2 * latent_channels}

    # Families that give a usual key or name another meaning.
    - {size: all_heads, when: _class_name = Krea2*, unknown: true}
    - {size: embedding_width, when: _class_name = AceStep*, unknown: true}
    - {size: layers, when: _class_name = UVit*, unknown: true}
    - {size: hidden, when: _class_name = UVit*, unknown: true}

  roles:
    - {role: block_query, in: &attention [attn, attn1], names: to_q, when: *transformer, shape: [all_heads, stream]}
    - {role: block_key, in: *attention, names: to_k, when: *transformer, shape: [all_kv_heads, stream]}
    - {role: block_value, in: *attention, names: to_v, when: *transformer, shape: [all_kv_heads, stream]}
    - {role: block_output, in: *attention, names: to_out.0, when: *transformer, shape: [stream, all_heads]}
    - {role: context_input, in: attn2, names: [to_k, to_v], when: *transformer, shape: [any, context], optional: true}
    - {role: text_input, outside: true, names: context_embedder, when: *transformer, shape: [any, joint_attention_dim]}
    - {role: text_input, outside: true, names: caption_projection.linear_1, when: *transformer, shape: [any, caption_channels]}
    - {role: text_input, outside: true, names: condition_embedder.text_embedder.linear_1, when: *transformer,
       shape: [any, text_dim]}
    - {role: pooled_input, outside: true, names: time_text_embed.text_embedder.linear_1, when: *transformer,
       shape: [any, pooled_projection_dim]}
    - {role: latent_input, outside: true, names: [x_embedder, img_in], when: _class_name = Flux* QwenImageTransformer*,
       shape: [any, in_channels]}
    - {role: latent_input, outside: true, names: pos_embed.proj, when: _class_name = SD3* DiT* PixArt*,
       shape: [any, in_channels, patch_size, patch_size]}
    - {role: latent_input, outside: true, names: patch_embedding, when: _class_name = WanTransformer*,
       shape: [any, in_channels, any, any, any]}

    - {role: unet_input, outside: true, names: conv_in, shape: [block_out_channels.first, in_channels, any, any],
       when: _class_name = UNet2DModel UNet2DConditionModel UNet3DConditionModel UNetSpatio* UNetMotion* ControlNetModel}
    - {role: unet_output, outside: true, names: conv_out, shape: [out_channels, block_out_channels.first, any, any],
       when: &unet _class_name = UNet2DModel UNet2DConditionModel UNet3DConditionModel UNetSpatio* UNetMotion*}
    - {role: unet_middle, outside: true, names: mid_block.resnets.0.conv1, when: *unet,
       shape: [block_out_channels.last, block_out_channels.last, any, any]}
    - {role: unet_context, outside: true, in: mid_block.attentions.0.transformer_blocks.0.attn2, names: [to_k, to_v],
       when: _class_name = UNet2DConditionModel ControlNetModel, shape: [any, cross_attention_dim]}

    - {role: encoder_input, outside: true, names: encoder.conv_in, shape: [block_out_channels.first, in_channels, any, any],
       when: &vae _class_name = AutoencoderKL AutoencoderKLFlux2 VQModel}
    - {role: encoder_output, outside: true, names: encoder.conv_out, shape: [moments, block_out_channels.last, any, any],
       when: _class_name = AutoencoderKL AutoencoderKLFlux2}
    - {role: decoder_input, outside: true, names: decoder.conv_in, when: *vae,
       shape: [decoder_width, latent_channels, any, any]}
    - {role: decoder_output, outside: true, names: decoder.conv_out, when: *vae, shape: [out_channels, any, any, any]}

    - {role: timm_classifier, outside: true, names: [head, head.fc, head_dist, fc, classifier], when: pretrained_cfg,
       shape: [num_classes, any]}

  needs:
    - {role: block_query, given: block_key, per_module: true}
    - {role: block_key, given: block_value, per_module: true}
    - {role: block_value, given: block_key, per_module: true}
