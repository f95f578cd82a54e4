#include "vocabulary.hpp"

#include <algorithm>
#include <unordered_map>

namespace lens::buckets {
namespace {

using enum Sense;

struct Entry {
  Sense sense;
  std::string_view phrases;
};

// A phrase matches consecutive words anywhere in a segment. One that begins with `=` must be the whole segment,
// apart from numbers at its end.
constexpr Entry entries[] = {
    {weight, "weight weights kernel qweight =w =original"},
    {bias, "bias biases =b"},
    {gain, "=scale =gamma =g =gain norm_scale"},
    {shift, "=beta =offset =shift"},
    {magnitude, "=weight_g"},
    {layer_scale, "layer_scale layerscale =gamma =ls =lambda"},
    {gate, "=gate"},
    {not_a_kernel,
     "=a_log =ssm_a time_decay time_faaaa scale_shift_table =modulation =attn_sinks lerp time_mix_first "
     "=time_mix_decay"},
    {outputs_last, "kernel"},
    {learned,
     "w wq wk wv kernels param params parameter parameters coef coefs coefficients intercept =theta temperature =temp "
     "=tau"},
    {token,
     "cls_token mask_token dist_token distillation_token reg_token register_tokens storage_tokens query_tokens "
     "detection_tokens class_token class_embedding masked_spec_embed mask_emb =cls"},

    {norm,
     "norm norms layernorm layernorms layrnorm rmsnorm groupnorm batchnorm instancenorm normalization ln bn gn "
     "grn lnorm enorm hnorm prenorm postnorm"},
    {batch_norm, "batch_normalization batch_norm batchnorm bn"},
    {optional_gain, "=layer_normalization =group_normalization"},
    {spectral, "=spectral_normalization"},
    {activation, "prelu act activation relu re_lu"},
    {projection, "proj projection projector linear dense fc lin conv mapping qkv query key value head"},
    {embedding,
     "embed embeds embedding embeddings emb embs embd wte wpe codebook =shared relative_attention_bias "
     "attn_rel_b bias_table rel_pos token_types pos_encoding position_encoding"},
    {position, "pos position positions positional posembed wpe token_type token_types"},
    {attention,
     "attn attention attentions selfattention crossattention mha att xattn qkv q_proj k_proj v_proj o_proj "
     "to_q to_k to_v to_out"},
    {mlp, "mlp ffn ff ffw feed_forward feedforward dense_relu_dense moe channel_mix"},
    {mlp_part, "pwconv =intermediate =fc =linear =w =wi =wo up_proj down_proj gate_proj"},
    {expert, "expert experts exps shexp"},
    {router, "router gate_inp expert_gate exp_probs =wg"},
    {conv, "conv convs convolution dwconv depthwise pointwise"},
    {head,
     "head heads lmhead classifier predictions =cls =score logits embed_out unembed qa_outputs "
     "vocab_projector class_embed bbox_embed bbox_predictor output_projection =regressor"},
    {output, "=output =output_layer =proj_out =final_layer =fc =out =fc_out =out_layer"},
    {wrapper,
     "=base_layer =default =original_module =modules_to_save =parametrizations =packed_params =module "
     "=checkpoint_wrapped_module =fsdp_wrapped_module =orig_mod =vars"},
    {zero_start,
     "zero_conv zero_convs zero_linear controlnet_down_blocks controlnet_mid_block controlnet_blocks "
     "controlnet_single_blocks controlnet_x_embedder middle_block_out modulation adaln ada_ln img_mod "
     "txt_mod grn adapter_up lora_e lokr_w_1 hada_w_2 oft_blocks"},
    // Names that only occur in models whose RMS norms compute x * (1 + scale).
    {offset_norms, "gemma pre_feedforward_layernorm pre_ffw_norm temporal_pre_norm in_proj_qkvz"},

    {adapter,
     "lora_a lora_b lora_e lora_up lora_down lora_mid lora_embedding lora_magnitude dora_scale hada_w hada_t "
     "lokr ia_3_l oft_blocks adapter_up adapter_down"},
    {lora, "lora"},
    // For an embedding, PEFT starts A at zero and B at random.
    {lora_up, "lora_b lora_up lora_embedding_a"},
    {up, "=up"},
    {down, "=down"},
    {alpha, "=alpha =lora_alpha"},

    {packed, "qweight weight_packed qzeros"},
    {blocks, "blocks"},
    {quant_scale,
     "weight_scale scale_inv scale_weight scale_input =input_scale global_scale quant_scale absmax "
     "quant_map =scb =weight_shape =weight_format =scaled_fp =amax"},
    {cache_scale, "=k_scale =v_scale =q_scale =kv_scale =prob_scale =output_scale"},
    {scale, "scale scales zeros =biases"},
    {zero_point, "zero_point zero_points zeropoint qzeros weight_zeros g_idx"},
    {quant_record, "quant_state comfy_quant"},

    {buffer,
     "inv_freq freqs rope_factors position_ids cos_cached sin_cached cos_cache sin_cache =pe =weight_u =u =vector_u "
     "extra_state alphas_cumprod =betas =sigmas mel_filters relative_coords_table cluster_size embed_avg "
     "=float_tensor =weight_integer =weight_scaling_factor"},
    {statistic,
     "running_mean running_var running_variance moving_mean moving_var moving_variance batch_stats "
     "num_batches_tracked"},
    {moment_of_batch, "=mean =var =variance"},
    {variance, "running_var running_variance moving_var moving_variance =var =variance"},
    {mask, "mask masks tril triu masked_bias causal_bias =attn_bias =attention_bias"},
    {bookkeeping,
     "rng rngs random_state step steps epoch iter iteration iterations count counter updates loss losses "
     "lr score scaler scheduler schedulers callbacks loops metrics =decay ema_decay"},
    {best, "best worst kth_value"},
    {best_list, "best_k_models best_scores best_metrics"},
    {bound, "=min_val =max_val =min_vals =max_vals"},
    // fairseq's sinusoidal tables, and their ports, keep one uninitialized float to learn their device from.
    {never_set, "=float_tensor"},
    // Modules whose weights are a formula or a table of reference values.
    {transform, "stft istft dft idft atomref atom_ref"},
    // The end of a tensor's own name: noise that is drawn anew, state between calls, and a profiler's counts.
    {unlearned, "epsilon cache queue dummy dummy_input =hidden_state obs =total_ops =total_params"},

    {logbook,
     "history histories hist =log logs logbook train_log training_log metrics curve curves =records =losses =logger "
     "=meters"},
    {measure,
     "loss losses metric acc accs accuracy accuracies auc ppl perplexity f_1 recall psnr ssim bleu iou miou wer mae "
     "mse rmse reward rewards val_error train_error test_error val_score val_scores current_score grad_norm "
     "grad_norms"},
    {series, "scores returns errors"},
    {data_split, "train training val valid validation test eval"},
    {summary, "mean std var variance cov covariance"},
    {summaries, "stats statistics"},
    {logarithm, "log"},
    {limit, "low high lower upper lb ub min max minimum maximum bound bounds boundaries limit limits"},

    {optimizer, "optimizer optimizers optimiser optim optims opt_state opt_states param_groups param_states"},
    {maybe_optimizer, "opt =state =states"},
    {slot,
     "exp_avg exp_inf momentum_buffer square_avg acc_delta grad_avg =fp_32_param fp_32_groups 32_flat_groups "
     "32_from_fp"},
    {maybe_slot, "=mu =nu =trace =sum =v_row =v_col =row_var =col_var =variance =momentum sum_of_squares"},
    {second_moment,
     "exp_avg_sq exp_inf square_avg acc_delta =nu =sum =v_row =v_col =row_var =col_var =variance "
     "sum_of_squares"},
    {step, "=step =count"},
    {target, "=target"},

    {stack,
     "layers layer h blocks block blk blks resblocks resblock encoderblock decoderblock denselayer resnets "
     "attentions encoders decoders"},
    {sublayers, "layer block"},
    {jobs,
     "stage stages net to_out downsample shortcut mlp ff ffn modulation in_layers out_layers emb_layers mlp_block "
     "moe_block"},
};

std::unordered_map<std::string_view, Senses> index_entries() {
  std::unordered_map<std::string_view, Senses> index;
  for (auto [sense, phrases] : entries) {
    while (!phrases.empty()) {
      const std::string_view phrase = phrases.substr(0, phrases.find(' '));
      index[phrase].add(sense);
      phrases.remove_prefix(std::min(phrase.size() + 1, phrases.size()));
    }
  }
  return index;
}

}  // namespace

Senses senses_of(std::string_view phrase) {
  static const auto index = index_entries();
  const auto found = index.find(phrase);
  return found == index.end() ? Senses{} : found->second;
}

}  // namespace lens::buckets
