// Representative names of each family of models.
#include <doctest/doctest.h>

#include "checkpoint.hpp"

TEST_CASE("Llama") {
  check_table(R"(
    model.embed_tokens.weight 99x8 -> embedding embedding
    model.layers.0.self_attn.q_proj.weight 8x8 -> kernel attention branch-input
    model.layers.0.self_attn.q_norm.weight 8 -> norm_scale norm
    model.layers.0.self_attn.rotary_emb.inv_freq 4 -> buffer attention
    model.layers.0.mlp.gate_proj.weight 32x8 -> kernel mlp branch-input
    model.layers.0.mlp.up_proj.bias 32 -> bias mlp branch-input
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
    h.0.attn.c_attn.bias 24 -> bias attention branch-input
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
    model.decoder.layers.0.fc1.weight 32x8 -> kernel mlp branch-input
    final_logits_bias 1x99 -> bias head score-table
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
    layers.1.mlp.shared_experts.gate_proj.weight 32x8 -> kernel expert branch-input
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
    decoder.layers.self_attention.linear_qkv.weight 4x24x8 -> kernel attention branch-input
    decoder.layers.self_attention.linear_qkv.layer_norm_weight 4x8 -> norm_scale norm branch-input
    decoder.layers.self_attention.linear_qkv.bias 4x24 -> bias attention branch-input
    decoder.layers.pre_mlp_layernorm.weight 4x8 -> norm_scale norm
    output_layer.weight 99x8 -> kernel head
  )");
}

TEST_CASE("GGUF") {
  check_table(R"(
    token_embd.weight 99x8 -> embedding embedding
    token_embd_norm.weight 8 -> norm_scale norm
    position_embd.weight 16x8 -> embedding embedding zero-start
    rope_freqs.weight 4 -> buffer other
    rope_factors_long.weight 4 -> buffer other
    blk.0.attn_norm.weight 8 -> norm_scale norm
    blk.0.attn_norm.bias 8 -> norm_shift norm
    blk.0.attn_q.weight 8x8 -> kernel attention
    blk.0.attn_q.bias 8 -> bias attention
    blk.0.attn_q_norm.weight 4 -> norm_scale norm
    blk.0.attn_k_b.weight 2x8x4 -> kernel attention
    blk.0.attn_sinks.weight 2 -> other attention
    blk.0.attn_output.weight 8x8 -> kernel attention
    blk.0.ffn_norm.weight 8 -> norm_scale norm
    blk.0.ffn_gate.weight 32x8 -> kernel mlp
    blk.0.ffn_down.weight 8x32 -> kernel mlp
    blk.1.ffn_gate_inp.weight 4x8 -> kernel router
    blk.1.ffn_gate_inp_shexp.weight 8 -> kernel router
    blk.1.exp_probs_b.bias 4 -> bias router
    blk.1.ffn_gate_exps.weight 4x32x8 -> kernel expert
    blk.1.ffn_gate_exps.bias 4x32 -> bias expert
    blk.1.ffn_up_shexp.weight 32x8 -> kernel expert
    blk.2.ssm_a 16x4 -> other other
    blk.2.ssm_d 16 -> other other unknown-kind
    blk.3.time_mix_lerp_k.weight 1x1x8 -> other other
    output_norm.weight 8 -> norm_scale norm
    output.weight 99x8 -> kernel head
  )");
}

TEST_CASE("Flax, MaxText and optax") {
  check_table(R"(
    params/Embed_0/embedding 99x8 -> embedding embedding
    params/MultiHeadDotProductAttention_0/query/kernel 8x2x4 -> kernel attention
    params/MultiHeadDotProductAttention_0/query/bias 2x4 -> bias attention
    params/LayerNorm_0/scale 8 -> norm_scale norm
    params/LayerNorm_0/bias 8 -> norm_shift norm
    params/Conv_0/kernel 3x3x8x8 -> kernel conv
    batch_stats/BatchNorm_0/var 8 -> buffer norm variance
    params.token_embedder.embedding 99x8 -> embedding embedding
    params.decoder.layers.pre_self_attention_layer_norm.scale 8x6 -> norm_scale norm
    params.decoder.layers.self_attention.query.kernel 8x6x2x4 -> kernel attention branch-input
    params.decoder.layers.self_attention.out.kernel 2x6x4x8 -> kernel attention
    params.decoder.layers.mlp.wi_0.kernel 8x6x32 -> kernel mlp
    params.decoder.layers_1.mlp.wo.kernel 32x8 -> kernel mlp
    params.decoder.layers_2.MoeBlock_0.gate.kernel 8x4 -> kernel router
    params.decoder.layers_2.MoeBlock_0.wi_0 4x8x32 -> kernel expert
    params.decoder.layers_3.mlp.gate.kernel 8x32 -> kernel mlp
    params.decoder.decoder_norm.scale 8 -> norm_scale norm
    params.decoder.logits_dense.kernel 8x99 -> kernel head
    blocks.0.linear1.kernel.value 8x32 -> kernel mlp
    opt_state.0.count - I32 -> optimizer other
    opt_state.0.mu.params.decoder.decoder_norm.scale 8 -> optimizer other
    opt_state.1.inner_state.0.nu.params.token_embedder.embedding 99x8 -> optimizer other variance
    step - I32 -> buffer other
  )");
}

TEST_CASE("Keras's numbered weights") {
  check_table(R"(
    layers.dense.vars.0 8x4 -> kernel other
    layers.dense.vars.1 4 -> bias other
    layers.dense_1.vars.0 8x4 I8 -> kernel other
    layers.dense_1.vars.1 4 -> bias other
    layers.dense_1.vars.2 4 -> quant_scale other
    layers.einsum_dense.vars.0 8x2x4 -> kernel other
    layers.einsum_dense.vars.1 2x4 -> bias other
    layers.gru.cell.vars.0 8x12 -> kernel other
    layers.gru.cell.vars.1 4x12 -> kernel other
    layers.gru.cell.vars.2 2x12 -> bias other
    layers.batch_normalization.vars.0 4 -> norm_scale norm
    layers.batch_normalization.vars.1 4 -> norm_shift norm
    layers.batch_normalization.vars.2 4 -> buffer norm
    layers.batch_normalization.vars.3 4 -> buffer norm variance
    layers.batch_normalization_1.vars.0 4 -> norm_shift norm
    layers.batch_normalization_1.vars.1 4 -> buffer norm
    layers.batch_normalization_1.vars.2 4 -> buffer norm variance
    layers.layer_normalization.vars.0 4 -> norm_scale norm zero-start
    layers.rms_normalization.vars.0 4 -> norm_scale norm
    layers.layer_scale.vars.0 4 -> other other zero-start
    layers.position_embedding.vars.0 1x9x4 -> embedding embedding zero-start
    layers.dropout.seed_generator.vars.0 2 U32 -> buffer other
    layers.lost_one.vars.1 4 -> other other
    optimizer.vars.2 8x4 -> optimizer other
  )");
}

TEST_CASE("Keras 2") {
  check_table(R"(
    model_weights.dense.dense.kernel:0 8x4 -> kernel other
    model_weights.dense.dense.bias:0 4 -> bias other
    model_weights.bn1.bn1.gamma:0 4 -> norm_scale norm
    model_weights.bn1.bn1.beta:0 4 -> norm_shift norm
    model_weights.bn1.bn1.moving_variance:0 4 -> buffer norm variance
    optimizer_weights.Adam.dense.kernel.m:0 8x4 -> optimizer other
    optimizer_weights.Adam.dense.kernel.v:0 8x4 -> optimizer other variance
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
