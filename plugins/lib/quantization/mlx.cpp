#include "mlx.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "decoding.hpp"

namespace lens::quantization::mlx {
namespace {

using json_walk::Json;

// The first of each mode is its default.
const std::vector<Settings>& known_settings() {
  static const std::vector<Settings> all = [] {
    std::vector<Settings> list{{"mxfp4", 4, 32}, {"nvfp4", 4, 16}, {"mxfp8", 8, 32}};
    for (const int bits : {4, 2, 3, 5, 6, 8}) {
      for (const int group_size : {64, 32, 128}) list.push_back({"affine", bits, group_size});
    }
    return list;
  }();
  return all;
}

Settings settings_in(const Json& entry) {
  const std::string_view mode = entry["mode"] ? entry["mode"].text() : "affine";
  const auto found = std::ranges::find(known_settings(), mode, &Settings::mode);
  const Settings usual = found != known_settings().end() ? *found : Settings{};
  return {mode, entry["bits"].integer().value_or(usual.bits), entry["group_size"].integer().value_or(usual.group_size)};
}

}  // namespace

std::string description(const Settings& settings) {
  constexpr std::size_t max_mode_bytes = 40;
  return fmt::format("mode '{}', bits {} and group_size {}", settings.mode.substr(0, max_mode_bytes), settings.bits,
                     settings.group_size);
}

bool is_known(const Settings& settings) {
  return std::ranges::any_of(known_settings(), [&](const Settings& known) {
    return known.mode == settings.mode && known.bits == settings.bits && known.group_size == settings.group_size;
  });
}

bool have_same_rows(const Tensor& codes, const Tensor& scales) {
  return codes.rank() >= 2 && scales.rank() == codes.rank() && codes.element_count() > 0 &&
         std::ranges::equal(codes.shape().first(codes.rank() - 1), scales.shape().first(codes.rank() - 1));
}

bool fits(const Settings& settings, const Tensor& codes, const Tensor& scales) {
  const bool has_byte_scales = scales.dtype_name() == "U8";
  if (settings.mode == "affine" ? has_byte_scales || !is_float(scales.dtype()) : !has_byte_scales) return false;
  const auto group_words = static_cast<std::uint64_t>(settings.bits * settings.group_size / 32);
  return have_same_rows(codes, scales) && codes.row_length() % group_words == 0 &&
         codes.row_length() / group_words == scales.row_length();
}

std::vector<Settings> settings_that_fit(const Tensor& codes, const Tensor& scales) {
  std::vector<Settings> found = known_settings();
  std::erase_if(found, [&](const Settings& settings) { return !fits(settings, codes, scales); });
  return found;
}

Config::Config(const Json& root) {
  for (const Json* place :
       {&root["quantization"], &root["text_config"]["quantization"], &root["quantization_config"]}) {
    const bool is_another_method = place == &root["quantization_config"] && (*place)["quant_method"];
    if (declared_ == nullptr && (*place)["bits"] && (*place)["group_size"] && !is_another_method) declared_ = place;
  }
  if (declared_ == nullptr) return;
  usual_ = settings_in(*declared_);
  for (const Json& member : declared_->members()) {
    if (member.flag() || !member.members().empty()) entries_[member.key()] = &member;
  }
}

const Json* Config::entry(std::string_view module) const {
  const auto found = entries_.find(module);
  return found != entries_.end() ? found->second : nullptr;
}

Settings Config::settings(std::string_view module) const {
  for (; !module.empty(); module.remove_prefix(std::min(module.find('.'), module.size() - 1) + 1)) {
    if (const Json* own = entry(module)) return own->flag() ? usual_ : settings_in(*own);
  }
  return usual_;
}

}  // namespace lens::quantization::mlx
