// Representative names of each family of models.
#include <doctest/doctest.h>

#include "checkpoint.hpp"

TEST_CASE("Llama") {
  check_table(R"(
    model.embed_tokens.weight 99x8 -> embedding embedding
    model.layers.0.self_attn.q_proj.weight 8x8 -> kernel attention
    model.layers.0.self_attn.q_norm.weight 8 -> norm_scale norm
    model.layers.0.self_attn.rotary_emb.inv_freq 4 -> buffer attention
    model.layers.0.mlp.gate_proj.weight 32x8 -> kernel mlp
    model.layers.0.mlp.up_proj.bias 32 -> bias mlp
    model.layers.0.post_attention_layernorm.weight 8 -> norm_scale norm
    lm_head.weight 99x8 -> kernel head
    layers.0.feed_forward.w1.weight 32x8 -> kernel mlp
    output.weight 99x8 -> kernel head
  )");
}

TEST_CASE("Gemma stores RMS norms as offsets from 1") {
  check_table(R"(
    model.layers.0.pre_feedforward_layernorm.weight 8 -> norm_scale norm centered-scale
    model.norm.weight 8 -> norm_scale norm centered-scale
    vision_tower.post_layernorm.weight 8 -> norm_scale norm
    vision_tower.post_layernorm.bias 8 -> norm_shift norm
  )");
}

TEST_CASE("GPT-2 and GPT-NeoX") {
  check_table(R"(
    wte.weight 99x8 -> embedding embedding
    wpe.weight 16x8 -> embedding embedding zero-start
    h.0.ln_1.bias 8 -> norm_shift norm
    h.0.attn.bias 1x1x16x16 -> buffer attention mask
    h.0.attn.masked_bias - -> buffer attention mask
    h.0.attn.c_attn.bias 24 -> bias attention
    h.0.mlp.c_proj.weight 32x8 -> kernel mlp
    gpt_neox.embed_in.weight 99x8 -> embedding embedding
    gpt_neox.layers.0.attention.bias 1x1x16x16 BOOL -> buffer attention mask
    embed_out.weight 99x8 -> kernel head
  )");
}

TEST_CASE("BERT, DistilBERT, T5 and BART") {
  check_table(R"(
    bert.embeddings.position_ids 1x16 I64 -> buffer embedding
    bert.embeddings.token_type_embeddings.weight 2x8 -> embedding embedding zero-start
    bert.embeddings.LayerNorm.gamma 8 -> norm_scale norm
    bert.embeddings.LayerNorm.beta 8 -> norm_shift norm
    bert.encoder.layer.0.attention.output.dense.weight 8x8 -> kernel attention
    bert.encoder.layer.0.intermediate.dense.weight 32x8 -> kernel mlp
    bert.encoder.layer.0.output.dense.weight 8x32 -> kernel mlp
    cls.predictions.bias 99 -> bias head
    transformer.layer.0.ffn.lin1.weight 32x8 -> kernel mlp
    shared.weight 99x8 -> embedding embedding
    encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight 32x4 -> embedding embedding
    encoder.block.0.layer.1.DenseReluDense.wi_0.weight 32x8 -> kernel mlp
    model.decoder.layers.0.fc1.weight 32x8 -> kernel mlp
    final_logits_bias 1x99 -> bias head
  )");
}

TEST_CASE("vision models") {
  check_table(R"(
    cls_token 1x1x8 -> embedding embedding zero-start
    pos_embed 1x17x8 -> embedding embedding zero-start
    embeddings.mask_token 1x8 -> embedding embedding zero-start
    patch_embed.proj.weight 8x3x4x4 -> kernel conv
    patch_embed.proj.bias 8 -> bias conv
    blocks.0.ls1.gamma 8 -> other other zero-start
    encoder.layer.0.layer_scale1.lambda1 8 -> other other zero-start
    layer1.0.downsample.0.weight 8x4x1x1 -> kernel conv
    layer1.0.downsample.1.weight 8 -> norm_scale norm
    layer1.0.downsample.1.running_var 8 -> buffer norm variance
    layer1.0.downsample.1.num_batches_tracked - I64 -> buffer norm
    fc.weight 10x8 -> kernel head
    visual_projection.weight 4x8 -> kernel other
    logit_scale - -> other other
  )");
}

TEST_CASE("speech models and Mamba") {
  check_table(R"(
    encoder.conv1.weight 8x4x3 -> kernel conv
    encoder.pos_conv_embed.conv.weight_g 1x1x16 -> other conv
    encoder.pos_conv_embed.conv.weight_v 8x4x16 -> kernel conv
    pos_conv_embed.conv.parametrizations.weight.original0 1x1x16 -> other conv
    pos_conv_embed.conv.parametrizations.weight.original1 8x4x16 -> kernel conv
    backbone.layers.0.mixer.A_log 8x4 -> other other
    backbone.layers.0.mixer.conv1d.weight 8x1x4 -> kernel conv
  )");
}

TEST_CASE("diffusion models") {
  check_table(R"(
    time_embedding.linear_1.weight 8x8 -> kernel embedding
    down_blocks.0.attentions.0.transformer_blocks.0.ff.net.2.weight 8x32 -> kernel mlp
    model.diffusion_model.input_blocks.1.0.in_layers.0.weight 8 -> norm_scale norm
    control_model.zero_convs.0.0.weight 8x8x1x1 -> kernel conv zero-start
    double_blocks.0.img_attn.norm.key_norm.scale 8 -> norm_scale norm
    double_blocks.0.img_mod.lin.weight 48x8 -> kernel other zero-start
    blocks.0.adaLN_modulation.1.weight 48x8 -> kernel other zero-start
    transformer_blocks.0.norm1.linear.weight 48x8 -> kernel norm zero-start
    transformer_blocks.0.norm1.linear.bias 48 -> bias norm
  )");
}

TEST_CASE("mixtures of experts") {
  check_table(R"(
    layers.0.block_sparse_moe.gate.weight 4x8 -> kernel router
    layers.0.block_sparse_moe.experts.3.w1.weight 32x8 -> kernel expert
    layers.1.mlp.gate.weight 64x8 -> kernel router
    layers.1.mlp.gate.e_score_correction_bias 64 -> bias router
    layers.1.mlp.shared_experts.gate_proj.weight 32x8 -> kernel expert
    layers.2.mlp.router.weight 4x8 -> kernel router
    layers.2.mlp.experts.gate_up_proj 4x8x64 -> kernel expert
    layers.2.mlp.experts.gate_up_proj_bias 4x64 -> bias expert
  )");
}

TEST_CASE("a dense MLP's gate is no router") {
  check_table(R"(
    layers.0.mlp.gate.weight 32x8 -> kernel mlp
  )");
}

TEST_CASE("Megatron with stacked layers") {
  check_table(R"(
    decoder.layers.self_attention.linear_qkv.weight 4x24x8 -> kernel attention
    decoder.layers.self_attention.linear_qkv.layer_norm_weight 4x8 -> norm_scale norm
    decoder.layers.self_attention.linear_qkv.bias 4x24 -> bias attention
    decoder.layers.pre_mlp_layernorm.weight 4x8 -> norm_scale norm
    output_layer.weight 99x8 -> kernel head
  )");
}

TEST_CASE("GGUF, Flax and Keras") {
  check_table(R"(
    token_embd.weight 99x8 -> embedding embedding
    rope_freqs.weight 4 -> buffer other
    blk.0.attn_output.weight 8x8 -> kernel attention
    blk.0.ffn_norm.weight 8 -> norm_scale norm
    blk.0.ffn_gate_inp.weight 4x8 -> kernel router
    blk.0.ffn_up_exps.weight 4x32x8 -> kernel expert
    params/Embed_0/embedding 99x8 -> embedding embedding
    params/MultiHeadDotProductAttention_0/query/kernel 8x2x4 -> kernel attention
    params/LayerNorm_0/scale 8 -> norm_scale norm
    batch_stats/BatchNorm_0/var 8 -> buffer norm variance
    layers.dense.vars.0 8x4 -> kernel other
    layers.dense.vars.1 4 -> bias other
    layers.batch_normalization.vars.1 4 -> norm_shift norm
    layers.batch_normalization.vars.3 4 -> buffer norm variance
  )");
}

TEST_CASE("siblings decide where names say nothing") {
  check_table(R"(
    0.weight 8x4 -> kernel other
    0.bias 8 -> bias other
    1.weight 8 -> norm_scale norm
    1.bias 8 -> norm_shift norm
    2.weight 1 -> other other
    prelu.weight 8 -> other other
    rnn.weight_hh_l0 32x8 -> kernel other
    rnn.bias_hh_l0 32 -> bias other
  )");
}

TEST_CASE("words count, not substrings") {
  check_table(R"(
    normal_head.weight 3x8 -> kernel head
    membedded.weight 8x8 -> kernel other
    norm_proj.weight 8x8 -> kernel other
    mask_decoder.weight 8x8 -> kernel other
  )");
}
