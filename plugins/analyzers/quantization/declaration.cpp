#include "declaration.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>

namespace lens::quantization {
namespace {

constexpr std::size_t max_groups = 64;

using Reader = void (*)(const Json& config, const Settings& base, Declaration& declaration);

struct Method {
  std::string_view name;
  std::string_view layouts;
  std::array<std::string_view, 3> skip_keys;  // the usual one first
  Syntax syntax;
  Reader read;
};

struct Algorithm {
  std::string_view name;
  std::string_view layouts;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool has_group_size = false;
};

// ModelOpt's `quant_algo`.
constexpr std::array<Algorithm, 12> algorithms{{
    {"FP8", "fp8"},
    {"FP8_PER_CHANNEL_PER_TOKEN", "fp8", 1, whole_axis},
    {"FP8_PB_WO", "fp8"},
    {"MXFP8", "fp8"},
    {"NVFP4", "nvfp4", 1, 16, true},
    {"NVFP4_AWQ", "nvfp4", 1, 16, true},
    {"W4A16_NVFP4", "nvfp4", 1, 16, true},
    {"MXFP4", "mxfp4", 1, 32},
    {"W4A8_MXFP4_FP8", "mxfp4", 1, 32},
    {"W4A16_AWQ", "int4", 1, 0, true},
    {"W4A8_AWQ", "int4", 1, 0, true},
    {"W8A8_SQ_PER_CHANNEL", "int8"},
}};

bool is_set(const Json& flag) { return flag.flag().value_or(false); }

// Equal settings share a group, so that a config with an entry for each layer has few.
Group& group_for(const Settings& settings, Declaration& declaration) {
  std::vector<Group>& groups = declaration.groups;
  const auto known = std::ranges::find(groups, settings, &Group::settings);
  if (known != groups.end()) return *known;
  return groups.size() > max_groups ? groups.back() : groups.emplace_back(Group{settings});
}

void read_bits(const Json& config, std::string_view key, Settings& settings) {
  const std::int64_t bits = config[key].integer().value_or(0);
  if (bits < 1 || bits > 32) return;
  settings.bits = bits;
  settings.width = fmt::format("{} {}", key, bits);
}

void read_group_size(const Json& config, std::string_view key, Settings& settings) {
  const std::int64_t size = config[key].integer().value_or(0);
  if (size < 1 && size != whole_axis) return;
  settings.rows = 1;
  settings.columns = size;
  settings.block = fmt::format("{} {}", key, size);
}

void read_block(const Json& config, std::string_view key, Settings& settings) {
  const std::vector<Json>& pair = config[key].members();
  if (pair.size() != 2 || pair[0].integer().value_or(0) < 1 || pair[1].integer().value_or(0) < 1) return;
  settings.rows = pair[0].integer().value_or(0);
  settings.columns = pair[1].integer().value_or(0);
  settings.block = fmt::format("{} [{}, {}]", key, settings.rows, settings.columns);
}

Settings with_qweight_keys(const Json& config, Settings settings) {
  for (const char* key : {"w_bit", "bits"}) read_bits(config, key, settings);
  for (const char* key : {"q_group_size", "group_size"}) read_group_size(config, key, settings);
  if (config["desc_act"]) {
    settings.needed.bits.reset(static_cast<std::size_t>(Part::group_index));
    settings.needed.add(Part::group_index,
                        is_set(config["desc_act"]) && settings.packing == "gptq" && settings.columns > 0);
  }
  return settings;
}

void read_qweight(const Json& config, const Settings& base, Declaration& declaration) {
  Settings usual = base;
  usual.packing = declaration.method;
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    const std::string format = lowered(config[key].text());
    const bool is_format = !format.empty() && (declaration.method == "awq" || std::string_view(key) != "version");
    if (is_format && !has_word("gptq gptq_v2 gemm", format)) usual.packing = "";
  }
  if (is_set(config["is_marlin_format"]) || config["backend"].text() == "llm-awq") usual.packing = "";
  usual.needed.add(Part::zero_points, !usual.packing.empty() && config["zero_point"].flag().value_or(true));
  usual = with_qweight_keys(config, usual);
  group_for(usual, declaration).takes_all = true;
  declaration.has_overrides = true;
  if (declaration.method == "gptq" && declaration.skipped.empty()) declaration.skip_key = "dynamic";
  declaration.keeps_head_plain = declaration.method == "gptq" && !is_set(config["lm_head"]);

  for (const char* key : {"dynamic", "extra_config"}) {
    for (const Json& entry : config[key].members()) {
      const std::string_view name = entry.key();
      if (name.starts_with("-:") || entry["bits"].integer() >= 16 || entry.flag() == false) {
        declaration.skipped.add(name.substr(name.starts_with("-:") ? 2 : 0), Syntax::regex);
        declaration.skip_key = key;
      } else {
        group_for(with_qweight_keys(entry, usual), declaration)
            .targets.add(name.substr(name.starts_with("+:") ? 2 : 0), Syntax::regex);
      }
    }
  }
  for (const Json& step : config["modules_in_block_to_quantize"].members()) {
    declaration.only.add(step.text(), Syntax::transformers);
    for (const Json& entry : step.members()) declaration.only.add(entry.text(), Syntax::transformers);
  }
}

void read_fp8(const Json& config, const Settings& base, Declaration& declaration) {
  Settings settings = base;
  read_block(config, "weight_block_size", settings);
  settings.needed.add(Part::input_scale, config["activation_scheme"].text() == "static");
  group_for(settings, declaration).takes_all = true;
}

void read_mxfp4(const Json& /*config*/, const Settings& base, Declaration& declaration) {
  group_for(base, declaration).takes_all = true;
  declaration.takes_only_experts = true;
}

void read_bitsandbytes(const Json& config, const Settings& /*base*/, Declaration& declaration) {
  if (is_set(config["load_in_4bit"])) {
    group_for({"bitsandbytes-4bit", "load_in_4bit true"}, declaration).takes_all = true;
  } else if (is_set(config["load_in_8bit"])) {
    group_for({"bitsandbytes-8bit", "load_in_8bit true"}, declaration).takes_all = true;
    declaration.allows_plain |= is_set(config["llm_int8_has_fp16_weight"]);
  }
}

Settings compressed_settings(const Json& group, std::string_view format, Settings settings) {
  const Json& weights = group["weights"];
  read_bits(weights, "num_bits", settings);
  const bool is_float = weights["type"].text() == "float";
  settings.layouts = is_float ? (settings.bits == 4 ? "nvfp4 mxfp4" : "fp8") : "packed-int int8";
  settings.method += fmt::format(" with type '{}' and num_bits {}", is_float ? "float" : "int", settings.bits);
  if (!is_float && has_word("pack-quantized int-quantized", format)) {
    settings.layouts = format == "pack-quantized" ? "packed-int" : "int8";
    settings.method += fmt::format(" in the format '{}'", format);
  }
  const std::string_view strategy = weights["strategy"].text();
  if (has_word("tensor channel", strategy)) {
    settings.rows = strategy == "tensor" ? whole_axis : 1;
    settings.columns = whole_axis;
    settings.block = fmt::format("strategy '{}'", strategy);
  } else if (strategy == "block") {
    read_block(weights, "block_structure", settings);
  } else {
    read_group_size(weights, "group_size", settings);
  }
  const bool is_reordered = weights["actorder"].text() == "group" || is_set(weights["actorder"]);
  (weights["symmetric"].flag() == false ? settings.needed : settings.optional).add(Part::zero_points);
  (is_reordered ? settings.needed : settings.optional).add(Part::group_index);
  settings.needed.add(Part::shape, settings.layouts == "packed-int");
  // With "local", only the scales of the groups are dynamic.
  const Json& dynamic = group["input_activations"]["dynamic"];
  settings.needed.add(Part::input_scale, dynamic.flag() == false || dynamic.text() == "local");
  return settings;
}

void read_compressed(const Json& config, const Settings& base, Declaration& declaration) {
  const std::string_view status = config["quantization_status"].text();
  declaration.allows_plain |= config["format"].text() == "dense" || (!status.empty() && status != "compressed");
  const std::vector<Json>& groups = config["config_groups"].members();
  const std::string_view only_format = groups.size() == 1 ? config["format"].text() : "";
  for (const Json& entry : groups) {
    if (!entry["weights"]["num_bits"].integer()) continue;
    const std::string_view format = entry["format"] ? entry["format"].text() : only_format;
    Group& group = group_for(compressed_settings(entry, format, base), declaration);
    for (const Json& target : entry["targets"].members()) {
      const std::string_view name = target.text();
      const bool is_class = !name.empty() && name.front() >= 'A' && name.front() <= 'Z';
      group.takes_all |= name == "Linear";
      // Nothing stored says which modules have another class, so it may be any.
      if (name != "Linear") group.targets.add(is_class ? "*" : name, Syntax::prefixed);
    }
    if (!entry["targets"]) group.targets.add("*", Syntax::prefixed);
  }
}

std::optional<Settings> modelopt_settings(const Json& config) {
  const std::string name = lowered(config["quant_algo"].text());
  const auto* known = std::ranges::find(algorithms, name, [](const Algorithm& one) { return lowered(one.name); });
  if (known == algorithms.end()) return std::nullopt;
  const std::string text = fmt::format("quant_algo '{}'", known->name);
  Settings settings{known->layouts, text, "", text, 0, known->rows, known->columns};
  if (known->has_group_size) read_group_size(config, "group_size", settings);
  return settings;
}

void read_modelopt(const Json& config, const Settings& /*base*/, Declaration& declaration) {
  if (const std::optional<Settings> settings = modelopt_settings(config)) {
    group_for(*settings, declaration).takes_all = true;
    return;
  }
  for (const Json& layer : config["quantized_layers"].members()) {
    if (const std::optional<Settings> settings = modelopt_settings(layer))
      group_for(*settings, declaration).targets.add(layer.key(), Syntax::wildcards);
  }
}

constexpr std::array<std::string_view, 3> usual_keys{"modules_to_not_convert", "ignored_layers", "ignore"};

// An FP8 model may keep its experts in four bits.
constexpr std::array<Method, 9> methods{{
    {"gptq", "qweight", usual_keys, Syntax::wildcards, read_qweight},
    {"awq", "qweight", usual_keys, Syntax::transformers, read_qweight},
    {"fp8", "fp8 mxfp4", usual_keys, Syntax::transformers, read_fp8},
    {"mxfp8", "fp8 mxfp4", usual_keys, Syntax::transformers, read_fp8},
    {"fbgemm_fp8", "fp8", usual_keys, Syntax::transformers, read_fp8},
    {"mxfp4", "mxfp4-blocks mxfp4", usual_keys, Syntax::transformers, read_mxfp4},
    {"bitsandbytes", "", {"llm_int8_skip_modules"}, Syntax::transformers, read_bitsandbytes},
    {"compressed-tensors", "", {"ignore"}, Syntax::prefixed, read_compressed},
    {"modelopt", "", {"exclude_modules", "ignore", "modules_to_not_convert"}, Syntax::wildcards, read_modelopt},
}};

// Early versions of GPTQ and AWQ name no method in their own files.
std::string method_of(const Json& config, bool is_own_file) {
  if (is_set(config["load_in_4bit"]) || is_set(config["load_in_8bit"])) return "bitsandbytes";
  std::string name = lowered(config["quant_method"].text());
  if (name.starts_with("modelopt") || (name.empty() && config["quant_algo"])) return "modelopt";
  if (!name.empty() || !is_own_file) return name;
  return config["w_bit"] ? "awq" : config["bits"] ? "gptq" : "";
}

}  // namespace

std::optional<Declaration> declaration_in(const Json& config, bool is_own_file) {
  const auto* method = std::ranges::find(methods, method_of(config, is_own_file), &Method::name);
  if (method == methods.end()) return std::nullopt;
  Declaration declaration{.method = method->name,
                          .skip_key = std::string(method->skip_keys.front()),
                          .allows_plain = is_set(config["dequantize"])};
  for (const std::string_view key : method->skip_keys) {
    if (key.empty() || !config[key]) continue;
    if (!config[key].members().empty()) declaration.skip_key = key;
    declaration.skipped.add(config[key].text(), method->syntax);
    for (const Json& entry : config[key].members()) declaration.skipped.add(entry.text(), method->syntax);
  }
  method->read(config, {method->layouts, fmt::format("quant_method '{}'", method->name)}, declaration);
  if (declaration.groups.empty() || declaration.groups.size() > max_groups) return std::nullopt;
  declaration.skipped.compile();
  declaration.only.compile();
  for (Group& group : declaration.groups) group.targets.compile();
  return declaration;
}

}  // namespace lens::quantization
