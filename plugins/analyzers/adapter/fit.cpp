#include "fit.hpp"

#include <lens/vocabulary/tags.hpp>
#include <numeric>

namespace lens::adapter {
namespace {

constexpr const char* name_the_base = "Use the base that the adapter was trained on.";
constexpr Cause wrong_width{rule_id::config_mismatch, "base-shape", "Loading stops with a size mismatch.",
                            name_the_base};
constexpr Cause other_vocabulary{
    rule_id::config_mismatch, "base-vocabulary", "Loading stops with a size mismatch.",
    "If tokens were added for training, call resize_token_embeddings on the base first, and save the tokenizer "
    "beside the adapter. Otherwise use the base that the adapter was trained on."};
constexpr Cause not_in_base{rule_id::config_mismatch, "base-module", "Loaders drop such pairs, or stop.",
                            name_the_base};
constexpr Cause other_class{
    rule_id::unloadable_names, "base-names", "PEFT does not find such tensors.",
    "The adapter was trained on the bare model or on a wrapper around it. Load it onto that, or rename its tensors."};
constexpr Cause lost_pair{
    rule_id::missing_tensor, "pair", "PEFT only warns, and leaves such modules untrained.",
    "Use the base and the config that the adapter was trained with. If these are, save it again."};
constexpr Cause lost_copy{rule_id::missing_tensor, "saved-module", "PEFT stops with a KeyError.", save_again};

std::uint64_t row_size(std::span<const std::uint64_t> shape) {
  return std::accumulate(shape.begin() + 1, shape.end(), std::uint64_t{1}, std::multiplies());
}

// "Llama" of "LlamaForCausalLM"
std::string_view model_of(std::string_view type) {
  return type.substr(0, std::min({type.find("For", 1), type.find("LMHead"), type.find("Model")}));
}

class Fit {
 public:
  Fit(const Adapter& adapter, Base& base, Report& report)
      : contents_(adapter.contents),
        settings_(adapter.settings),
        token_count_(adapter.token_count),
        base_(base),
        report_(report) {
    if (settings_ == nullptr) return;
    task_ = settings_->config["task_type"].text();
    repeats_layers_ = settings_->is_set("layer_replication");
    const std::string_view own_class = settings_->config["auto_mapping"]["base_model_class"].text();
    const std::vector<Json>& classes = base.config["architectures"].members();
    const std::string_view base_class = classes.empty() ? "" : classes.front().text();
    const std::string_view own = model_of(own_class), other = model_of(base_class);
    is_other_model_ = !own.starts_with(other) && !other.starts_with(own) &&
                      settings_->config["auto_mapping"]["parent_library"].text().starts_with("transformers.");
    is_same_class_ = !own_class.empty() && own_class == base_class;
    is_causal_ = (is_same_class_ || task_ == "CAUSAL_LM") &&
                 (base_class.ends_with("CausalLM") || base_class.ends_with("LMHeadModel"));
    is_same_class_ |= is_causal_ || task_ == "SEQ_2_SEQ_LM";
    const Json& text = base.config["text_config"] ? base.config["text_config"] : base.config;
    layer_count_ = text["num_hidden_layers"].integer().value_or(0);
    shared_layer_count_ = text["num_kv_shared_layers"].integer().value_or(0);
  }

  std::string check() {
    for (const Pair& pair : contents_.pairs) check_pair(pair);
    for (const Replacement& replacement : contents_.replacements) check_replacement(replacement);
    if (settings_ != nullptr) check_token_rows();
    if (settings_ != nullptr && held_ > 0 && !has_misfit() && !report_.has(not_targeted)) find_lost();
    if (held_ > 0) report_.checked(fmt::format("{} against the base's shapes", counted(held_, "pair")));
    if (!new_modules_.empty()) {
      report_.not_checked(fmt::format("{}, which the base lacks and a loader may add",
                                      listed(std::vector(new_modules_.begin(), new_modules_.end()))));
    }
    if (!renaming_.empty()) report_.not_checked(renaming_);
    if (is_resized_) report_.not_checked("that the base is resized to the adapter's tokenizer before it is loaded");
    if (has_misfit()) return "";
    if (!undecided_.empty())
      return fmt::format("for {}, such as {}", counted(undecided_.size(), "pair"), undecided_.front());
    return held_ > 0 || has_broken_pair_ ? "" : "since none of its pairs is for a module of the base";
  }

 private:
  // A list of layers in which the adapter has pairs.
  struct Stack {
    std::string_view name;  // in the loaded model
    std::uint64_t layer_count = 0;
    bool is_renamed = false;       // inside its layers
    bool keeps_old_names = false;  // that `module_renames` would change
  };

  [[nodiscard]] bool has_misfit() const { return report_.has(wrong_width) || report_.has(not_in_base); }

  // A tied head or embedding is stored once, under another name.
  const Module* find_tied(std::string_view path, bool is_embedding, std::uint64_t width, std::uint64_t rows) const {
    if (is_other_model_ || layer_path(path) || base_.embeddings.empty()) return nullptr;
    for (const Module* embedding : base_.embeddings) {
      if (std::ranges::count(embedding->shapes, Shape{rows, width}) > 0) return embedding;
    }
    return is_embedding || leaf_of(path) == "lm_head" ? base_.embeddings.front() : nullptr;
  }

  void check_pair(const Pair& pair) {
    const Module* module = base_.find(pair.path);
    if (module == nullptr && repeats_layers_) module = base_.find_sibling(pair.path);
    if (module != nullptr) record(pair, *module);
    has_broken_pair_ |= !pair.has_shapes() && settings_ != nullptr;
    if (!pair.has_shapes() || !pair.first->is_selected()) return;
    const std::uint64_t in = row_size(pair.down->shape()), out = pair.up->shape()[0];
    // Of a tied head, the base may hold the bias alone.
    if (module == nullptr || (module->weight == nullptr && module->shapes.empty())) {
      const Module* tied =
          pair.is_embedding ? find_tied(pair.path, true, out, in) : find_tied(pair.path, false, in, out);
      if (tied != nullptr) module = tied;
    }
    if (module == nullptr) return explain_absence(pair);
    if (module->shapes.empty())
      return undecided_.push_back(pair.path + ": the base stores it in a form whose widths lens cannot tell");
    ++held_;
    const std::vector<std::string> parameters =
        settings_ != nullptr ? parameters_of(pair, settings_->targets) : std::vector<std::string>();
    for (const Shape& shape : module->shapes) {
      const bool is_stacked = shape.size() == 3 && pair.down->rank() == 2;
      // GPT-2's Conv1D and embeddings are stored as [in, out].
      const auto fits = [&](std::uint64_t rows, std::uint64_t columns) {
        return (rows == out && columns == in) || (rows == in && columns == out);
      };
      if (is_stacked && fits(shape[1], shape[2])) return check_expert_count(pair, parameters, shape[0]);
      if (shape.size() == 2 ? fits(shape[0], shape[1]) : fits_convolution(pair, shape)) return;
    }
    const Shape needed = pair.is_embedding ? Shape{in, out} : Shape{out, in};
    report_shape(*pair.first, *module, needed, module->shapes.front(),
                 fmt::format("The pair of {} maps {} to {} values", pair.path, in, out));
  }

  static bool fits_convolution(const Pair& pair, const Shape& shape) {
    const std::uint64_t groups = pair.down->shape()[0] / std::max<std::uint64_t>(pair.up->shape()[1], 1);
    return shape[0] == pair.up->shape()[0] && row_size(shape) * groups == row_size(pair.down->shape());
  }

  void check_expert_count(const Pair& pair, const std::vector<std::string>& parameters, std::uint64_t count) {
    const std::uint64_t stored = pair.down->shape()[0];
    const auto explains = [&](const std::string& path) {
      const auto rank = settings_->ranks.of(path);
      // PEFT doubles the rank where it fuses two targets itself.
      return !rank || stored == count * rank->value ||
             (!settings_->is_set("target_parameters") && stored == 2 * count * rank->value);
    };
    if (parameters.empty() || std::ranges::any_of(parameters, explains) || report_.has(wrong_rank)) return;
    report_.add(wrong_width, *pair.down,
                fmt::format("The pair of {} has rank {} in all, but the base has {} and r is {}", pair.path, stored,
                            counted(count, "expert"), settings_->ranks.of(parameters.front())->value));
  }

  void report_shape(const Member& tensor, const Module& module, const Shape& needed, const Shape& stored,
                    std::string_view need) {
    const bool is_table = std::ranges::count(base_.embeddings, &module) > 0 ||
                          (module.weight != nullptr && module.weight->component() == component::head);
    const bool differs_in_rows = is_table && !needed.empty() && needed.size() == stored.size() &&
                                 std::equal(needed.begin() + 1, needed.end(), stored.begin() + 1) &&
                                 !base_.embeddings.empty() && stored[0] == base_.embeddings.front()->shapes.front()[0];
    // AutoPeftModel and the usual recipes resize the base to the tokenizer that was saved with the adapter.
    if (differs_in_rows && stored[0] < token_count_ && token_count_ <= needed[0]) {
      is_resized_ = true;
      return;
    }
    report_.add(differs_in_rows && !report_.has(wrong_width) ? other_vocabulary : wrong_width, tensor,
                fmt::format("{}, but the base's {} is {}", need, module.path, bracketed(stored)));
  }

  // The name alone does not decide, since transformers renames, splits and fuses modules on loading.
  void explain_absence(const Pair& pair) {
    const std::uint64_t in = pair.down->shape()[1];
    const bool is_in_a_layer = family_of(pair.path) != pair.path || layer_path(pair.path) || !pair.is_peft;
    const Module* sibling = base_.find_sibling(pair.path);
    // Layers that share their weights are stored once, so only the lack of a whole layer or expert counts.
    if (sibling != nullptr && !base_.has_block_of(renumbered(sibling->path, pair.path).value_or(sibling->path))) {
      report_.add(not_in_base, *pair.first,
                  fmt::format("The base has {} but no {}, which has a pair", sibling->path, pair.path));
    } else if (!is_in_a_layer) {
      new_modules_.insert(pair.path);
    } else if (is_other_model_) {
      report_.add(not_in_base, *pair.first,
                  fmt::format("auto_mapping names another architecture, and the base has no {}", pair.path));
    } else if (is_causal_ && layer_path(pair.path) &&
               !base_.stack_names.contains(leaf_of(layer_path(pair.path)->stack))) {
      report_.add(
          not_in_base, *pair.first,
          fmt::format("The base has no layers named {}, where the adapter has pairs", layer_path(pair.path)->stack));
    } else if (settings_ != nullptr && !base_.widths.empty() && !base_.has_unknown_shapes &&
               !base_.widths.contains(in) && !base_.widths.contains(pair.up->shape()[0])) {
      report_.add(not_in_base, *pair.first,
                  fmt::format("The base has no {}, nor any matrix of its width, {}", pair.path, in));
    } else {
      undecided_.push_back(pair.path +
                           ": the base has no module of that name. It is another architecture, or its loader "
                           "renames modules in a way that 'module_renames' in the config does not list");
    }
  }

  void record(const Pair& pair, const Module& module) {
    adapted_.insert(&module);
    const bool is_first = families_.try_emplace(family_of(module.path), &pair).second;
    // A file may lack the class's first segment. An adapter has it exactly once.
    const bool lacks_first =
        without_first(module.path) == pair.path && layer_path(pair.path) && !base_.config["text_config"];
    const bool repeats_first = pair.path.starts_with("model.model.") && without_first(pair.path) == module.path;
    if (is_causal_ && (lacks_first || repeats_first)) {
      report_.add(other_class, *pair.first, fmt::format("The base's {} is {} in the adapter", module.path, pair.path));
    } else if (renaming_.empty() && !repeats_layers_ && !flattened(pair.path).ends_with(flattened(module.path)) &&
               !module.path.ends_with(pair.path)) {
      renaming_ = fmt::format("that the loader renames the base's {} to {}", module.path, pair.path);
    }
    const auto own = layer_path(pair.path), theirs = layer_path(module.path);
    if (!own || !theirs) return;
    Stack& stack = stacks_.try_emplace(theirs->stack, Stack{own->stack}).first->second;
    stack.layer_count = std::max(stack.layer_count, theirs->layer + 1);
    stack.is_renamed |= own->rest != theirs->rest;
    if (is_first) stack.keeps_old_names |= base_.has_old_name(pair.path);
  }

  void check_replacement(const Replacement& replacement) {
    const Member& tensor = *replacement.tensor;
    const std::string_view path = parent_of(replacement.path), leaf = leaf_of(replacement.path);
    if (settings_ == nullptr) return;
    const Shape needed(tensor.shape().begin(), tensor.shape().end());
    const Module* module = base_.find(path);
    const bool is_tied = module == nullptr && needed.size() == 2;
    if (is_tied) module = find_tied(path, tensor.bucket() == bucket::embedding, needed[1], needed[0]);
    const auto found = module != nullptr ? module->tensors.find(leaf) : decltype(module->tensors.find(leaf))();
    if (module == nullptr || found == module->tensors.end()) {
      new_modules_.emplace(path);
      return;
    }
    if (!is_tied || leaf_of(path) != "lm_head") replaced_.insert(found->second);
    const Shape stored(found->second->shape().begin(), found->second->shape().end());
    if (tensor.has_true_shape() && found->second->has_true_shape() && needed != stored)
      report_shape(tensor, *module, needed, stored, fmt::format("{} is {}", replacement.path, bracketed(needed)));
  }

  void check_token_rows() {
    std::int64_t last = 0;
    for (const Json& index : settings_->config["trainable_token_indices"].members())
      last = std::max(last, index.integer().value_or(0));
    if (contents_.token_rows.empty() || base_.embeddings.empty()) return;
    const Module& table = *base_.embeddings.front();
    const Shape& stored = table.shapes.front();
    const auto rows = static_cast<std::uint64_t>(last) + 1;
    if (rows <= stored[0]) return;
    report_shape(*contents_.token_rows.front(), table, {std::max(rows, token_count_), stored[1]}, stored,
                 fmt::format("trainable_token_indices has {}", last));
  }

  // Its path in the model that the adapter was trained on, if that is sure to have it. A file also holds towers,
  // heads and layers that a loader's class does not build.
  [[nodiscard]] std::optional<std::string> loaded_path(const Module& module) const {
    const auto layer = layer_path(module.path);
    const auto stack = layer ? stacks_.find(layer->stack) : stacks_.end();
    if (stack != stacks_.end() && layer_count_ > 0) {
      const auto count = static_cast<std::uint64_t>(layer_count_);
      if (stack->second.layer_count <= count && layer->layer >= count) return std::nullopt;
      if (layer->layer + shared_layer_count_ >= count && has_word("k_proj v_proj", leaf_of(module.path)))
        return std::nullopt;
    }
    if (const auto family = families_.find(family_of(module.path)); family != families_.end())
      return renumbered(family->second->path, module.path);
    if (module.path.find(".experts.") != std::string::npos || !undecided_.empty()) return std::nullopt;

    if (stack != stacks_.end()) {
      const Stack& known = stack->second;
      if (known.is_renamed || (!known.keeps_old_names && base_.has_old_name(module.path))) return std::nullopt;
      return std::string(known.name).append(layer->rest);
    }
    const bool is_sure = is_same_class_ && has_same_paths_ && module.path.find("mtp") == std::string::npos;
    return is_sure ? std::optional(module.path) : std::nullopt;
  }

  [[nodiscard]] bool needs_pair(const Module& module, const std::string& path, const Pair* sibling) const {
    const Targets& targets = settings_->targets;
    if (sibling != nullptr && !parameters_of(*sibling, targets).empty())
      return !targets.parameters_in(path).empty() && !module.shapes.empty();
    if (module.weight == nullptr || module.weight->is_alias() || targets.rejection(path) != nullptr) return false;
    // Only the model's code says which of its matrices are Linear.
    return !targets.is_all_linear() || sibling != nullptr ||
           (module.weight->rank() == 2 && module.weight->bucket() == bucket::kernel && layer_path(path) &&
            has_word("attention mlp", module.weight->component()));
  }

  void find_lost() {
    if (repeats_layers_) return report_.not_checked("which layers need a pair, since layer_replication is set");
    const Targets& targets = settings_->targets;
    const Member& any = *contents_.pairs.front().first;
    has_same_paths_ = new_modules_.empty() && std::ranges::all_of(families_, [](const auto& family) {
                        return family.first == family_of(family.second->path);
                      });
    std::vector<std::string> unsure;
    for (const auto& [stored_path, module] : base_.modules) {
      const auto family = families_.find(family_of(stored_path));
      const Pair* sibling = family != families_.end() ? family->second : nullptr;
      const std::optional<std::string> loaded = loaded_path(module);
      const std::string& path = loaded ? *loaded : stored_path;
      const bool lacks_pair =
          targets.obstacle().empty() && !adapted_.contains(&module) && needs_pair(module, path, sibling);
      if (lacks_pair && loaded) {
        report_.add_beside(lost_pair, sibling != nullptr ? *sibling->first : any,
                           fmt::format("target_modules selects the base's {}, which has no pair", path));
      }
      const auto is_lost = [&](const auto& entry) {
        return bucket::holds_parameters(entry.second->bucket()) && !replaced_.contains(entry.second) &&
               !entry.second->is_alias();
      };
      const auto lost =
          targets.saved().covers(path) ? std::ranges::find_if(module.tensors, is_lost) : module.tensors.end();
      if (lost != module.tensors.end() && loaded) {
        report_.add_beside(
            lost_copy, any,
            fmt::format("modules_to_save selects the base's {}, but its {} is not stored", path, lost->first));
      }
      if (!loaded && !module.is_single_expert && (lacks_pair || lost != module.tensors.end())) unsure.push_back(path);
    }
    find_lost_head(any);
    if (!unsure.empty()) {
      report_.not_checked(
          fmt::format("whether the loaded model has {}, for which the adapter holds nothing", joined_up_to(unsure, 1)));
    }
  }

  // The base has no tensor for a head that is tied, or that the task adds.
  void find_lost_head(const Member& any) {
    const auto is_head = [](std::string_view path) {
      return !layer_path(path) && (path.find("classif") != path.npos || path.find("score") != path.npos ||
                                   path.find("qa_outputs") != path.npos);
    };
    if (has_word("SEQ_CLS TOKEN_CLS QUESTION_ANS", task_) && contents_.replacements.empty() &&
        std::ranges::none_of(base_.modules, [&](const auto& entry) { return is_head(entry.first); }))
      report_.add_beside(lost_copy, any, fmt::format("task_type is {}, but no head is stored for it", task_));
    const auto is_lm_head = [](const auto& one) { return one.path.starts_with("lm_head"); };
    if (!is_causal_ || base_.find("lm_head") != nullptr || std::ranges::any_of(contents_.pairs, is_lm_head) ||
        std::ranges::any_of(contents_.replacements, is_lm_head))
      return;
    const Targets& targets = settings_->targets;
    if (targets.saved().has("lm_head")) {
      report_.add_beside(lost_copy, any,
                         "modules_to_save selects the base's tied lm_head, but its weight is not stored");
    } else if (!targets.is_all_linear() && targets.rejection("lm_head") == nullptr) {
      report_.not_checked("whether the loaded model has a tied lm_head, for which the adapter holds nothing");
    }
  }

  const Contents& contents_;
  const Settings* settings_;
  std::uint64_t token_count_;
  Base& base_;
  Report& report_;

  std::string_view task_;
  bool repeats_layers_ = false;
  bool is_other_model_ = false;
  bool is_same_class_ = false;  // the adapter was trained on the class that saved the base
  bool is_causal_ = false;      // and that is a causal language model
  bool has_same_paths_ = false;
  std::int64_t layer_count_ = 0;
  std::uint64_t shared_layer_count_ = 0;  // the last layers, which take keys and values from earlier ones

  std::size_t held_ = 0;
  bool has_broken_pair_ = false;
  bool is_resized_ = false;
  std::string renaming_;  // the first that was taken for granted
  std::vector<std::string> undecided_;
  std::set<std::string> new_modules_;
  std::set<const Module*> adapted_;
  std::set<const Member*> replaced_;
  std::map<std::string, const Pair*> families_;  // by the base's paths, as are the stacks
  std::map<std::string_view, Stack> stacks_;
};

}  // namespace

std::string check_fit(const Adapter& adapter, Base& base, Report& report) { return Fit(adapter, base, report).check(); }

}  // namespace lens::adapter
