// What a checkpoint says about its own quantization. Each source is read when it is first asked for, and once, so ask
// only about a tensor whose name or dtype already shows quantization.
#pragma once

#include <lens/sdk/scheme.hpp>
#include <map>
#include <unordered_map>

#include "lib/json_walk/json.hpp"
#include "mlx.hpp"

namespace lens::quantization {

using json_walk::Json;

// Results live as long as this object, and are absent where nothing is declared.
class Declarations {
 public:
  explicit Declarations(const Survey& checkpoint) : checkpoint_(&checkpoint) {}

  // `quantization_config` of the config.json beside a tensor, also under `text_config`.
  const Json& config(const Tensor& beside);
  // All of quantize_config.json, which GPTQ writes.
  const Json& quantize_config(const Tensor& beside);
  // What that config.json says to MLX.
  const mlx::Config& mlx_config(const Tensor& beside);
  // ModelOpt's `quant_algo` for the layer of this tensor, from config.json or hf_quant_config.json. May be empty.
  std::string_view modelopt_algorithm(const Tensor& weight);
  // ComfyUI's record for a layer, such as {"format": "nvfp4"}. `prefix` is the layer's name with its final dot.
  const Json& comfy(std::string_view prefix);
  // Whether the layer has such a record, even one that cannot be read. Reads nothing.
  bool is_comfy(std::string_view prefix);

 private:
  using Layers = std::unordered_map<std::string_view, const Json*>;

  const Json& file(const Tensor& beside, std::string_view name);
  const Json* entry_of(const Json& table, std::string_view prefix);
  const Json* comfy_metadata(std::string_view prefix);
  void read_comfy_tensors();

  const Survey* checkpoint_;
  std::map<const char*, Json> files_;  // by the address of their content
  std::map<const Json*, Layers> tables_;
  std::map<const Json*, mlx::Config> mlx_configs_;
  std::map<std::string, Json, std::less<>> metadata_;  // by component
  std::optional<std::map<std::uint64_t, Json>> comfy_tensors_;
};

// Whether a ComfyUI record says that the weight's columns were mixed by a Hadamard transform.
bool is_rotated(const Json& record);

}  // namespace lens::quantization
