// What checkpoints hold besides a model's own weights.
#include <doctest/doctest.h>

#include "checkpoint.hpp"

TEST_CASE("adapters") {
  check_table(R"(
    base_model.model.layers.0.self_attn.q_proj.lora_A.weight 2x8 -> adapter attention
    base_model.model.layers.0.self_attn.q_proj.lora_B.default.weight 8x2 -> adapter attention zero-start lora-up
    base_model.model.layers.0.self_attn.q_proj.lora_magnitude_vector 8 -> adapter attention branch-input
    base_model.model.layers.0.self_attn.q_proj.base_layer.weight 8x8 -> kernel attention
    embed_tokens.lora_embedding_A 2x99 -> adapter embedding zero-start lora-up
    embed_tokens.lora_embedding_B 8x2 -> adapter embedding
    lora_te_layers_0_mlp_fc1.lora_down.weight 2x8 -> adapter mlp
    lora_te_layers_0_mlp_fc1.lora_up.weight 8x2 -> adapter mlp zero-start lora-up
    lora_te_layers_0_mlp_fc1.alpha - -> adapter mlp
    attn1.processor.to_q_lora.up.weight 8x2 -> adapter attention zero-start lora-up
    lora_model.layers.0.mlp.up.weight 32x8 -> kernel mlp
  )");
}

TEST_CASE("quantized weights") {
  check_table(R"(
    fp8.weight 8x8 F8_E4M3 -> kernel other codes
    cast.weight 8x8 F8_E4M3 -> kernel other
    fp8.weight_scale_inv 1x1 -> quant_scale other
    fp8.input_scale - -> quant_scale other
    nvfp4.weight 8x8 U8 -> kernel other packed
    nvfp4.weight_scale 8x1 F8_E4M3 -> quant_scale other
    nvfp4.weight_scale_2 - -> quant_scale other
    gptq.qweight 1x8 I32 -> kernel other packed
    gptq.qzeros 1x1 I32 -> quant_scale other zero-start packed
    gptq.scales 1x8 F16 -> quant_scale other
    gptq.g_idx 8 I32 -> quant_scale other zero-start
    gptq.bias 8 -> bias other
    nf4.weight 16x1 BF16 -> kernel other packed
    nf4.weight.absmax 1 -> quant_scale other
    nf4.weight.quant_map 16 -> quant_scale other
    nf4.weight.quant_state.bitsandbytes__nf4 80 U8 -> quant_scale other packed
    int8.weight 8x8 I8 -> kernel other
    int8.SCB 8 -> quant_scale other
    mlp.experts.down_proj_blocks 4x8x1x16 U8 -> kernel expert packed
    mlp.experts.down_proj_scales 4x8x1 U8 -> quant_scale expert packed
    mlp.mlp1_weight.blocks 4x8x1x16 U8 -> kernel mlp packed
    mlp.mlp1_weight.scales 4x8x1 U8 -> quant_scale mlp packed
    self_attn.k_scale - -> quant_scale attention
    norm.scale 8 -> norm_scale norm
  )");
}

TEST_CASE("optimizer state") {
  check_table(R"(
    optimizer.state.0.exp_avg 8x8 -> optimizer other
    optimizer.state.0.exp_avg_sq 8x8 -> optimizer other variance
    optimizer_states.0.state.3.momentum_buffer 8 -> optimizer other
    state.0.step - -> optimizer other
    state.0.sum 8 -> optimizer other variance
    opt.state.fc.weight.step - -> optimizer other
    opt.state.fc.weight.max_exp_avg_sq 8x8 -> optimizer other variance
    optimizer.state.exp_avg.variance.weight 8x8 -> optimizer other
    last_optimizer_state.state.0.step - -> optimizer other
    optimizer_state_dict.single_partition_of_fp32_groups.0 64 -> optimizer other
    opt_state.0.mu.nu.kernel 8x8 -> optimizer other
    opt_state.0.nu.Dense_0.kernel 8x8 -> optimizer other variance
    opt.0.nu.Dense_0.kernel 8x8 -> optimizer other variance
  )");
}

TEST_CASE("modules that only sound like optimizers") {
  check_table(R"(
    opt.decoder.layers.0.fc1.weight 32x8 -> kernel mlp branch-input
    state.0.weight 8x8 -> kernel other
    state.mu.weight 8x8 -> kernel other
    state.params.Dense_0.kernel 8x8 -> kernel other
    optimizer.target.Dense_0.kernel 8x8 -> kernel other
  )");
}

TEST_CASE("bookkeeping") {
  check_table(R"(
    rng.torch 5056 U8 -> buffer other
    loss - -> buffer other sentinel logged
    grad_norm - -> buffer other sentinel logged
    best_score - -> buffer other sentinel
    callbacks.ModelCheckpoint.kth_value - -> buffer other sentinel
    callbacks.ModelCheckpoint.current_score - -> buffer other sentinel logged
    observer.min_val 8 -> buffer other sentinel
    decoder.embed_positions._float_tensor 1 -> buffer embedding sentinel
    best_model.out.weight 1x8 -> kernel head
    best_model.out.bias 1 -> bias head
    causal_mask 16x16 -> buffer other mask
  )");
}

TEST_CASE("logs, bounds and data") {
  check_table(R"(
    history.dice 30 -> buffer other sentinel logged
    run.val_acc 30 -> buffer other sentinel logged
    run.dice 30 -> buffer other sentinel logged
    run.center 8 -> other other unknown-kind
    history_encoder.proj.weight 8x8 -> kernel other
    loss.logit_scale - -> buffer other
    action_space.low 3 -> buffer other sentinel
    low_rank 8x2 -> kernel other unknown-kind
    feature_mean 80 -> buffer other
    log_std 4 -> other other
    weights.0 8x8 -> kernel other
    x_train 100x8 -> kernel other unknown-kind
  )");
}

TEST_CASE("empty tensors") {
  check_table(R"(
    a.weight 8x8 -> kernel other
    a.bias 0 -> buffer other
    b.weight 0 -> kernel other
    b.bias 0 -> bias other
    c.weight 0 -> buffer other
    c.output_mask 4 -> buffer other mask
  )");
}
