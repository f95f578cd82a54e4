#include "contents.hpp"

#include <fmt/core.h>

#include <array>
#include <map>

namespace lens::adapter {
namespace {

struct Spelling {
  std::string_view text;
  const Member* Pair::*part;
  bool is_peft = false;
  bool is_module = true;  // ".weight" follows
};

constexpr std::array<Spelling, 11> spellings{{{"lora_A", &Pair::down, true},
                                              {"lora_B", &Pair::up, true},
                                              {"lora_embedding_A", &Pair::down, true, false},
                                              {"lora_embedding_B", &Pair::up, true, false},
                                              {"lora_magnitude_vector", &Pair::magnitude, true, false},
                                              {"lora_down", &Pair::down},
                                              {"lora_up", &Pair::up},
                                              {"lora.down", &Pair::down},
                                              {"lora.up", &Pair::up},
                                              {"lora_linear_layer.down", &Pair::down},
                                              {"lora_linear_layer.up", &Pair::up}}};

// kohya's prefixes, and the components of a pipeline that they stand for.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> components{{{"lora_unet_", "unet."},
                                                                                   {"lora_transformer_", "unet."},
                                                                                   {"lora_te_", "text_encoder."},
                                                                                   {"lora_te1_", "text_encoder."},
                                                                                   {"lora_te2_", "text_encoder_2."},
                                                                                   {"lora_te3_", "text_encoder_3."}}};

bool strip_end(std::string_view& name, std::string_view ending) {
  if (!name.ends_with(ending) || !name.substr(0, name.size() - ending.size()).ends_with('.')) return false;
  name.remove_suffix(ending.size() + 1);
  return true;
}

std::string without_segments(std::string_view path, std::string_view words) {
  Segments segments = segments_of(path);
  std::erase_if(segments, [&](std::string_view segment) { return has_word(words, segment); });
  return path_of(segments);
}

std::string with_component(std::string path) {
  for (const auto& [prefix, component] : components) {
    if (path.starts_with(prefix)) path.replace(0, prefix.size(), component);
  }
  return path;
}

class Sorter {
 public:
  Sorter(Contents& contents, bool is_custom) : contents_(contents), is_custom_(is_custom) {}

  void add(const Member& member) {
    if (!is_path(own_name(member))) return contents_.unknown.push_back(&member);
    fault_ = {&member, nullptr, ""};
    const std::string name = unwrapped(own_name(member));
    if (add_to_pair(member, name)) {
      if (fault_.key != nullptr) contents_.misnamed.push_back(fault_);
    } else if (name.find("trainable_tokens_delta") != name.npos) {
      contents_.token_rows.push_back(&member);
    } else if (name.find(".lora_") != name.npos && name.find(".lora_mid.") == name.npos) {
      contents_.unknown.push_back(&member);
    } else if (name.find(".original_module.") == name.npos) {
      add_replacement(member, name);
    }
  }

  // A copy under a wrong name does no harm beside the right one.
  void finish() {
    for (const auto& [path, fault] : misnamed_replacements_) {
      if (!well_named_.contains(path)) contents_.misnamed.push_back(fault);
    }
  }

 private:
  void blame(const char* key, std::string fault) {
    if (fault_.key == nullptr) fault_ = {fault_.tensor, key, std::move(fault)};
  }

  std::string unwrapped(std::string_view name) {
    Segments segments = segments_of(name);
    std::erase_if(segments, [&](std::string_view segment) {
      const bool is_wrapper = has_word("_orig_mod _fsdp_wrapped_module _checkpoint_wrapped_module", segment);
      if (is_wrapper) blame("wrapper", fmt::format("has '{}.' in it", segment));
      return is_wrapper;
    });
    std::string path = path_of(segments);
    const std::size_t start = path.find(peft_prefix);
    has_prefix_ = start != path.npos;
    if (start != 0) blame("prefix", fmt::format("does not start with '{}'", peft_prefix));
    if (has_prefix_) path.erase(0, start + peft_prefix.size());
    for (const std::string_view wrapper : {peft_prefix, std::string_view("module.")}) {
      if (is_custom_ || !path.starts_with(wrapper)) continue;
      blame("wrapper", fmt::format("has '{}' after its prefix", wrapper));
      path.erase(0, wrapper.size());
    }
    return path;
  }

  bool add_to_pair(const Member& member, std::string_view name) {
    const bool is_bias = strip_end(name, "bias");
    const bool is_module = is_bias || strip_end(name, "weight");
    for (const std::string_view adapter_name : {std::string_view(), leaf_of(name)}) {
      for (const Spelling& spelling : spellings) {
        std::string_view module = adapter_name.empty() ? name : parent_of(name);
        if (!strip_end(module, spelling.text)) continue;
        if ((spelling.is_module && !is_module) || (is_bias && spelling.part != &Pair::up)) return false;
        const bool is_other = !adapter_name.empty() && adapter_name != "default";
        contents_.keeps_default_name |= adapter_name == "default";
        contents_.has_other_names |= is_other;
        if (is_other) blame("adapter-name", fmt::format("keeps the adapter's name, '{}'", adapter_name));
        if (!spelling.is_peft) blame("spelling", fmt::format("has '{}' for lora_A or lora_B", spelling.text));
        Pair& pair = pair_of(module, is_other ? adapter_name : "", member);
        pair.*(is_bias ? &Pair::bias : spelling.part) = &member;
        pair.is_peft |= spelling.is_peft;
        pair.is_embedding |= spelling.text.starts_with("lora_embedding");
        return true;
      }
    }
    return false;
  }

  Pair& pair_of(std::string_view module, std::string_view adapter_name, const Member& member) {
    const auto [entry, is_new] =
        positions_.try_emplace(fmt::format("{} {}", module, adapter_name), contents_.pairs.size());
    if (!is_new) return contents_.pairs[entry->second];
    Pair& pair = contents_.pairs.emplace_back(Pair{with_component(without_segments(module, "base_layer")), &member});
    pair.is_nested = module.find(".base_layer") != module.npos;
    return pair;
  }

  void add_replacement(const Member& member, std::string_view name) {
    const bool is_wrapped = name.find(".modules_to_save.") != name.npos;
    if (is_wrapped) blame("adapter-name", "keeps 'modules_to_save.'");
    const std::string path = with_component(
        without_segments(name, is_wrapped ? "base_layer modules_to_save default" : "base_layer token_adapter"));
    contents_.replacements.push_back({path, &member});
    // Trainers put tensors of their own into the file, which PEFT passes over.
    if (fault_.key == nullptr) {
      well_named_.insert(path);
    } else if (has_prefix_) {
      misnamed_replacements_.emplace_back(path, fault_);
    }
  }

  Contents& contents_;
  bool is_custom_;
  Misnamed fault_ = {};  // of the tensor at hand
  bool has_prefix_ = false;
  std::map<std::string, std::size_t> positions_;
  std::set<std::string> well_named_;
  std::vector<std::pair<std::string, Misnamed>> misnamed_replacements_;
};

}  // namespace

bool Pair::has_shapes() const {
  const auto is_matrix = [](const Member* half) { return half != nullptr && !half->is_lost() && half->rank() >= 2; };
  return is_matrix(down) && is_matrix(up);
}

Contents::Contents(std::span<const Member* const> members, bool is_custom) {
  Sorter sorter(*this, is_custom);
  for (const Member* member : members) sorter.add(*member);
  sorter.finish();
}

std::string_view own_name(const Member& member) {
  return member.name().substr(member.name().starts_with(member.prefix()) ? member.prefix().size() : 0);
}

}  // namespace lens::adapter
