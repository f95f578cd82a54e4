#include "declared.hpp"

#include <fmt/core.h>

#include <lens/vocabulary/metadata.hpp>

#include "fit.hpp"
#include "lib/numbering/numbering.hpp"
#include "lib/quantization/parts.hpp"
#include "mlx.hpp"

namespace lens::quantization {
namespace {

// Linear layers in every architecture that uses the name. Loaders pass over a subclass, such as Falcon's "dense".
constexpr std::string_view projections =
    "q_proj k_proj v_proj o_proj qkv_proj gate_proj up_proj down_proj gate_up_proj query key value q k v fc1 fc2";

// The length of "model.layers.3" in a module's name, or 0.
std::size_t end_of_layer(std::string_view module) {
  for (std::size_t at = 0; at < module.size();) {
    const std::size_t end = std::min(module.find('.', at), module.size());
    if (numbering::number(module.substr(at, end - at))) return end;
    at = end + 1;
  }
  return 0;
}

std::string_view list_of(std::string_view module) { return prefix_of(module.substr(0, end_of_layer(module))); }

// A plain cast to FP8 is not.
bool is_quantized(const Weight& weight) { return !weight.layout().empty() && weight.shows_codes(); }

class Judge {
 public:
  Judge(const Model& model, const Json& config, const Declaration& declaration, Faults& faults)
      : declaration_(declaration),
        faults_(faults),
        has_model_type_(!config["model_type"].text().empty()),
        has_towers_(config["vision_config"] || config["audio_config"]) {
    const Json& text = config["text_config"]["num_hidden_layers"] ? config["text_config"] : config;
    const auto layers = static_cast<std::uint64_t>(text["num_hidden_layers"].integer().value_or(-1));
    for (const Weight* weight : model.weights) {
      has_lost_weight_ |= weight->has_lost_part;
      // Loaders drop the layers that predict further tokens, so quantizers leave them as they are.
      const bool is_spare = (weight->first->layer() != unknown && weight->first->layer() >= layers) ||
                            weight->module.find("mtp") != std::string_view::npos;
      if (!weight->has_lost_part && !is_spare) weights_.push_back(weight);
    }
  }

  DemandsByWeight judge_quantized() {
    DemandsByWeight demands;
    std::vector<std::pair<const Weight*, Fault>> misfits;
    for (const Weight* weight : weights_) {
      if (weight->values == nullptr) demands[weight] = {};
      if (weight->values == nullptr || weight->is_plain() || weight->has_unknown_part) continue;
      if (!is_quantized(*weight) && (!may_be_codes(*weight->values) || !is_covered(*weight, Match::maybe))) continue;
      const std::vector<const Settings*> candidates = settings_of(*weight);
      if (candidates.empty()) continue;
      demands[weight] = demands_of(*weight, candidates);
      if (!is_quantized(*weight)) continue;
      if (has_model_type_) judge_skipped(*weight);
      if (std::optional<Fault> fault = least_misfit(*weight, candidates))
        misfits.emplace_back(weight, std::move(*fault));
      else
        ++fitting_;
    }
    // Without a model_type the loader is unknown, and it may have settings of its own for some modules.
    for (auto& [weight, fault] : misfits) {
      if (has_model_type_ || fitting_ == 0 || fault.key == cause::odd_part) faults_.add(*weight, std::move(fault));
    }
    return demands;
  }

  void judge_plain() {
    std::unordered_set<std::string> roles;
    std::unordered_set<std::string_view> lists;
    bool has_codes = has_lost_weight_;
    for (const Weight* weight : weights_) {
      if (weight->values == nullptr ? (*weight)[Part::zero_points] == nullptr && (*weight)[Part::scale] == nullptr
                                    : weight->is_plain() || weight->values->bucket() == bucket::buffer)
        continue;
      has_codes |= weight->values == nullptr || weight->values->rank() > 1;
      if (!is_quantized(*weight)) continue;
      roles.insert(weight->role());
      lists.insert(list_of(weight->module));
    }
    const std::set<std::string, std::less<>> unclear = layers_under_other_names();
    for (const Weight* weight : weights_) {
      if (!weight->is_plain() || !is_linear(*weight)) continue;
      const bool stands_out = has_codes ? roles.contains(weight->role()) ||
                                              (is_main_projection(*weight) && lists.contains(list_of(weight->module)))
                                        : declaration_.takes_only_experts || is_projection(*weight);
      const std::string bare = bare_name(local_name(*weight));
      if (!stands_out || unclear.contains(bare.substr(0, end_of_layer(bare))) || !is_covered(*weight, Match::yes))
        continue;
      faults_.add(*weight, {cause::not_quantized,
                            fmt::format("{} is declared, and {} does not leave out {}, which is plain {}{}",
                                        settings_of(*weight).front()->method, declaration_.skip_key, weight->name(),
                                        weight->values->dtype_name(), has_codes ? "" : "; no weight is quantized")});
    }
  }

  [[nodiscard]] bool has_model_type() const { return has_model_type_; }
  [[nodiscard]] bool has_read_all_lists() const { return !budget_.was_short; }
  [[nodiscard]] std::size_t fitting() const { return fitting_; }

 private:
  static std::string_view local_name(const Weight& weight) {
    return weight.module.substr(std::min(weight.first->prefix().size(), weight.module.size()));
  }

  Match match(const ModuleList& list, const Weight& weight) { return list.match(local_name(weight), budget_); }

  // Routers, heads, embeddings and convolutions are often left plain without being listed.
  [[nodiscard]] bool is_linear(const Weight& weight) const {
    const Member& values = *weight.values;
    if (values.bucket() != bucket::kernel || values.layer() == unknown || values.is_alias()) return false;
    if (values.component() == component::expert && weight.is_fused) return true;
    if (declaration_.takes_only_experts || weight.is_fused || values.rank() != 2) return false;
    return has_word("attention mlp expert", values.component()) && !numbering::number(leaf_of(weight.module));
  }

  // Experts are not, since a loader that fuses them may leave them all plain.
  static bool is_projection(const Weight& weight) {
    return has_word(projections, leaf_of(weight.module)) && weight.values->component() != component::expert;
  }

  // Such as "layers.0.mlp.up_proj". Those of deeper modules may be kept in full precision by the model's own code.
  static bool is_main_projection(const Weight& weight) {
    return is_projection(weight) && std::ranges::count(weight.module.substr(end_of_layer(weight.module)), '.') == 2;
  }

  // Whether the loader expects codes for it.
  bool is_covered(const Weight& weight, Match at_least) {
    if (weight.values->bucket() == bucket::embedding || weight.values->rank() > 3) return false;
    if (at_least == Match::maybe && weight.values->layer() == unknown && leaf_of(weight.values->name()) != "weight")
      return false;
    if (match(declaration_.skipped, weight) != Match::no) return false;
    if (!declaration_.only.empty() && match(declaration_.only, weight) < at_least) return false;
    return std::ranges::any_of(declaration_.groups, [&](const Group& group) {
      return group.takes_all || match(group.targets, weight) >= at_least;
    });
  }

  std::vector<const Settings*> settings_of(const Weight& weight) {
    std::vector<const Settings*> named;
    std::vector<const Settings*> all;
    for (const Group& group : declaration_.groups) {
      const Match found = match(group.targets, weight);
      if (found == Match::yes) named.push_back(&group.settings);
      if (found != Match::no || group.takes_all) all.push_back(&group.settings);
    }
    // The budget may have run out since `is_covered` said yes, but then all groups match.
    return declaration_.has_overrides && !named.empty() && !has_towers_ ? named : all;
  }

  // Absent if any of the settings fit.
  static std::optional<Fault> least_misfit(const Weight& weight, const std::vector<const Settings*>& candidates) {
    std::optional<Fault> least;
    for (const Settings* settings : candidates) {
      std::optional<Fault> fault = misfit(weight, *settings);
      if (!fault) return std::nullopt;
      if (!least || least->key == cause::method) least = std::move(fault);
    }
    return least;
  }

  [[nodiscard]] Demands demands_of(const Weight& weight, const std::vector<const Settings*>& candidates) const {
    Demands demands{.method = declaration_.method};
    demands.needed.bits.set();
    for (const Settings* settings : candidates) {
      demands.needed.bits &= settings->needed.bits;
      demands.optional.bits |= settings->optional.bits;
    }
    const Member& codes = *weight.values;
    if (!is_quantized(weight) || codes.bucket() == bucket::embedding) demands.needed = {};
    // Tables of integers, such as positions, are no codes.
    demands.needed.add(Part::scale, leaf_of(codes.name()) == "weight" || codes.dtype_name().starts_with("F8_") ||
                                        codes.bucket() == bucket::kernel);
    return demands;
  }

  void judge_skipped(const Weight& weight) {
    const auto report = [&](const std::string& reason) {
      faults_.add(weight, {cause::not_skipped, fmt::format("{}, so the loader expects it plain, but {} is quantized",
                                                           reason, weight.name())});
    };
    if (declaration_.keeps_head_plain && local_name(weight) == "lm_head")
      report("lm_head is not true in the quantization config");
    const std::string_view name = local_name(weight);
    // The loader renames the modules of a model with towers, and for most methods not their entries in the list.
    if (has_towers_ && !name.starts_with("model.language_model.") && !has_word("fp8 modelopt", declaration_.method))
      return;
    // It matches fused experts by the name of them all.
    const std::size_t experts = name.find(".experts.");
    const bool is_fused = experts != std::string_view::npos && declaration_.method.ends_with("fp8");
    const bool is_overridden = std::ranges::any_of(declaration_.groups, [&](const Group& group) {
      return declaration_.has_overrides && match(group.targets, weight) != Match::no;
    });
    if (!is_overridden &&
        declaration_.skipped.match(is_fused ? name.substr(0, experts + 8) : name, budget_) == Match::yes)
      report(fmt::format("{} lists {}", declaration_.skip_key, weight.module));
    if (!declaration_.only.empty() && weight.values->layer() != unknown && experts == std::string_view::npos &&
        match(declaration_.only, weight) == Match::no)
      report(fmt::format("modules_in_block_to_quantize does not list {}", weight.module));
  }

  // Those for which the skip list has an entry that names nothing stored, such as the fused "qkv_proj".
  [[nodiscard]] std::set<std::string, std::less<>> layers_under_other_names() const {
    std::set<std::string, std::less<>> layers;
    if (declaration_.skipped.numbered().empty()) return layers;
    std::set<std::string> stored;
    for (const Weight* weight : weights_) stored.insert(bare_name(local_name(*weight)) + '.');
    for (const std::string& entry : declaration_.skipped.numbered()) {
      const auto next = stored.lower_bound(entry + '.');
      if (next == stored.end() || !next->starts_with(entry + '.')) layers.insert(entry.substr(0, end_of_layer(entry)));
    }
    return layers;
  }

  const Declaration& declaration_;
  Faults& faults_;
  std::vector<const Weight*> weights_;
  Budget budget_;
  std::size_t fitting_ = 0;
  bool has_model_type_;
  bool has_towers_;
  bool has_lost_weight_ = false;
};

const Json& embedded_in(const Json& config) {
  if (config["quantization_config"]) return config["quantization_config"];
  const Json& nested = config["text_config"]["quantization_config"];
  return nested ? nested : config["compression_config"];
}

// Such as the "quantization_bit" that a model's own code reads.
bool speaks_of_quantization(const Json& config, int depth = 0) {
  return std::ranges::any_of(config.members(), [&](const Json& setting) {
    if (!setting || setting.key().starts_with('_')) return false;
    if (setting.key() == "quantization_config") return bool(setting["quant_method"]) || bool(setting["quant_algo"]);
    return setting.key().find("quant") != std::string_view::npos || setting.key() == "compression_config" ||
           (depth < 2 && speaks_of_quantization(setting, depth + 1));
  });
}

void judge_undeclared(const Model& model, const Json& config, Faults& faults) {
  for (const Weight* weight : model.weights) {
    if (weight->has_lost_part || !is_quantized(*weight) || (*weight)[Part::record] != nullptr) continue;
    faults.add(*weight,
               {cause::undeclared, fmt::format("{}, so the loader expects plain weights, but {} is quantized",
                                               config["quantization_config"] ? "quantization_config has no quant_method"
                                                                             : "the config has no quantization_config",
                                               weight->name())});
  }
}

}  // namespace

Judgement judge_declared(const Model& model, Checkpoint& checkpoint, Faults& faults) {
  const auto find = [&](std::string_view name) {
    const auto found = model.documents.find(name);
    return found != model.documents.end() ? &found->second : nullptr;
  };
  const Document* main = find(document_name::config);
  const Document* modelopt = find(document_name::hf_quant_config);
  const Document* own_file = modelopt != nullptr ? modelopt : find(document_name::quantize_config);
  const Json config = main != nullptr ? Json::parse(main->json) : Json();
  // MLX may keep the declaration of the model that it started from.
  if (const mlx::Config declared(config); main != nullptr && (declared || std::ranges::any_of(model.weights, is_mlx))) {
    const bool may_lack_key = config["model_type"].text().empty() || speaks_of_quantization(config);
    if (declared || !may_lack_key) return judge_mlx(model, *main, declared, checkpoint, faults);
  }
  const Json& embedded = embedded_in(config);
  const bool is_embedded =
      embedded["quant_method"] || embedded["quant_algo"] || embedded["load_in_4bit"] || embedded["load_in_8bit"];
  const Document* source = is_embedded || own_file == nullptr ? main : own_file;
  if (source == nullptr) return {};
  if (!is_embedded && own_file == nullptr) {
    if (!config["model_type"].text().empty() && !config["auto_map"] && !speaks_of_quantization(config)) {
      judge_undeclared(model, config, faults);
    } else if (std::ranges::any_of(model.weights, &Weight::shows_codes)) {
      checkpoint.add_coverage(*source, false, "how the weights are quantized: it has no quant_method");
    }
    return {source->file, {}};
  }

  const Json own = is_embedded ? Json() : Json::parse(source->json);
  const std::optional<Declaration> declaration = declaration_in(is_embedded           ? embedded
                                                                : own["quantization"] ? own["quantization"]
                                                                                      : own,
                                                                !is_embedded);
  // ModelOpt may keep the declaration of the model that it started from.
  if (!declaration || (modelopt != nullptr && declaration->method != "modelopt")) {
    checkpoint.add_coverage(*source, false,
                            "quantization: its method or settings are unknown, or two methods are declared");
    return {};
  }
  Judge judge(model, config, *declaration, faults);
  DemandsByWeight demands = judge.judge_quantized();
  const bool judges_plain = judge.has_model_type() && !declaration->allows_plain;
  if (judges_plain && !faults.causes.contains(cause::method)) judge.judge_plain();
  if (judge.fitting() > 0) {
    checkpoint.add_coverage(
        *source, true,
        fmt::format("the {} settings against {}", declaration->method, counted(judge.fitting(), "weight")));
  }
  if (!judges_plain || !judge.has_read_all_lists()) {
    const char* reason = !judge.has_model_type() ? "the config has no model_type"
                         : !judges_plain         ? "its loader takes plain weights too"
                                                 : "a list of modules is too long or uses lookaround";
    checkpoint.add_coverage(*source, false, fmt::format("which modules are quantized: {}", reason));
  }
  return {source->file, std::move(demands)};
}

}  // namespace lens::quantization
