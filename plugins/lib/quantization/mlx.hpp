// What MLX's scheme and the check of its config share. A layer is a U32 `weight`, `scales`, and `biases` if affine.
#pragma once

#include <lens/sdk/tensor.hpp>
#include <unordered_map>

#include "lib/json_walk/json.hpp"

namespace lens::quantization::mlx {

struct Settings {
  std::string_view mode;
  std::int64_t bits;
  std::int64_t group_size;
};

// "mode 'affine', bits 4 and group_size 64"
std::string description(const Settings& settings);

// Whether MLX has them, as far as this version of lens knows.
bool is_known(const Settings& settings);

// Whether each row of codes has a row of scales, as in every mode.
bool have_same_rows(const Tensor& codes, const Tensor& scales);

// Whether known settings give these shapes, and this kind of scales.
bool fits(const Settings& settings, const Tensor& codes, const Tensor& scales);

// Shapes tell only the product of bits and group size, so there may be several.
std::vector<Settings> settings_that_fit(const Tensor& codes, const Tensor& scales);

// The key `quantization` of a config.json, which must outlive this.
class Config {
 public:
  explicit Config(const json_walk::Json& root);

  explicit operator bool() const { return declared_ != nullptr; }

  // The module's own entry: settings, true or false. Null if it has none.
  [[nodiscard]] const json_walk::Json* entry(std::string_view module) const;
  // Only if something is declared. The entry's name may lack a wrapper that the module has, such as "language_model.".
  [[nodiscard]] Settings settings(std::string_view module) const;

 private:
  const json_walk::Json* declared_ = nullptr;
  Settings usual_{};
  std::unordered_map<std::string_view, const json_walk::Json*> entries_;
};

}  // namespace lens::quantization::mlx
