#include <doctest/doctest.h>

#include <iterator>
#include <random>

#include "checkpoint.hpp"

namespace {

bool are_peers(const std::string& first, const std::string& second) {
  const auto classes = classify({first, second});
  return classes[0].role == classes[1].role;
}

// Whether the names are peers that have 1 and 2 in place of the `#`.
bool counts_copies(std::string name) {
  const std::size_t place = name.find('#');
  const std::string first = name.replace(place, 1, "1") + " 8x8";
  return are_peers(first, name.replace(place, 1, "2") + " 8x8");
}

std::uint64_t layer_of(const std::string& name) { return classify({name + " 8x8"})[0].layer; }

}  // namespace

TEST_CASE("numbers that count copies are wildcards") {
  for (const std::string name :
       {"model.layers.#.mlp.up_proj.weight", "params/layers_#/mlp/kernel", "h.#.attn.c_attn.weight",
        "blk.#.attn_q.weight", "layers.0.mlp.experts.#.w1.weight", "encoder.block.#.layer.0.SelfAttention.q.weight",
        "lora_unet_down_blocks_0_attentions_#_proj_in.lora_up.weight", "layer1.#.conv1.weight", "trunk.#.attn.q.weight",
        "layers.2.blocks.#.attn.qkv.weight", "layers.2.blocks.#.gamma", "#.weight",
        "optimizer.state.layers.#.fc.weight.exp_avg"}) {
    CHECK_MESSAGE(counts_copies(name), name);
  }
}

TEST_CASE("numbers that name a job are kept") {
  for (const std::string name :
       {"block.0.layer.#.layer_norm.weight", "layers.0.fc#.weight", "layers.0.experts.0.w#.weight", "h.0.ln_#.weight",
        "blocks.0.ff.net.#.weight", "blocks.0.attn.to_out.#.weight", "layer1.0.downsample.#.weight",
        "layer#.0.conv1.weight", "input_blocks.1.0.in_layers.#.weight", "blocks.0.attn#.to_q.weight",
        "lora_unet_blocks_0_ff_net_#.lora_up.weight", "blocks.0.mlp.layers.#.weight", "models.#.layers.0.fc.weight",
        "optimizer.state.#.exp_avg", "ema.shadow_params.#", "params.Dense_#.kernel"}) {
    CHECK_MESSAGE(!counts_copies(name), name);
  }
}

TEST_CASE("peers share their shape and class of dtype") {
  CHECK(are_peers("h.0.fc.weight 8x8 BF16", "h.1.fc.weight 8x8 F32"));
  CHECK(!are_peers("h.0.fc.weight 8x8 BF16", "h.1.fc.weight 8x8 F8_E4M3"));
  CHECK(!are_peers("h.0.fc.weight 8x8", "h.1.fc.weight 8x4"));
}

TEST_CASE("convolutions are peers across stages, whatever their channels") {
  CHECK(are_peers("layer1.0.conv1.weight 8x8x3x3", "layer4.1.conv1.weight 64x32x3x3"));
  CHECK(are_peers("layer1.0.bn2.weight 8", "layer4.1.bn2.weight 64"));
  CHECK(!are_peers("layer1.0.conv1.weight 8x8x3x3", "layer4.1.conv1.weight 8x8x1x1"));
  CHECK(!are_peers("layer1.0.conv1.weight 8x8x3x3", "layer4.1.conv2.weight 8x8x3x3"));
}

TEST_CASE("a sequence's biases are not peers of its norm shifts") {
  const auto classes = classify({"0.weight 8x8", "0.bias 8", "1.weight 8", "1.bias 8"});
  CHECK(classes[1].role != classes[3].role);
}

TEST_CASE("layer is the depth") {
  CHECK(layer_of("models.1.layers.12.mlp.experts.7.w1.weight") == 12);
  CHECK(layer_of("encoder.block.5.layer.1.DenseReluDense.wo.weight") == 5);
  CHECK(layer_of("lora_te_encoder_layers_11_mlp_fc1.lora_up.weight") == 11);
  CHECK(layer_of("blk.7.ffn_gate_exps.weight") == 7);
  CHECK(layer_of("params.decoder.layers_7.mlp.wi_0.kernel") == 7);
  CHECK(layer_of("params.decoder.layers_7.MoeBlock_0.wi_1") == 7);
  CHECK(layer_of("Transformer.encoderblock_7.MlpBlock_3.Dense_0.kernel") == 7);
  CHECK(layer_of("params.decoder.layers.mlp.wi_0.kernel") == lens::unknown);
  CHECK(layer_of("lm_head.weight") == lens::unknown);
  CHECK(layer_of("4.weight") == lens::unknown);
  CHECK(layer_of("layers.99999999999999999999999.fc.weight") == lens::unknown);
}

TEST_CASE("any name gets a class") {
  const char* const parts[] = {".",      ".",    "/",     "_",      "0",    "17",   "layers", "weight",    "\xff",
                               "lora_B", "vars", "value", "output", "Norm", "gate", "opt",    "optimizer", "nu"};
  std::mt19937 random(1);
  std::vector<std::string> descriptions;
  for (const std::size_t length : {1, 2, 3, 5, 9, 2000}) {
    for (std::size_t made = 0; made < 4000; made += length) {
      std::string name;
      for (std::size_t i = 0; i < length; ++i) name += parts[random() % std::size(parts)];
      descriptions.push_back(name + (random() % 2 == 0 ? " 4x4" : " -"));
    }
  }
  descriptions.emplace_back();
  for (const lens::Class& found : classify(descriptions)) REQUIRE(found.role.find(found.bucket) != std::string::npos);
}
