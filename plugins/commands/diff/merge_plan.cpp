#include "merge_plan.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "lib/adapters/base.hpp"
#include "lib/adapters/experts.hpp"
#include "lib/adapters/lora.hpp"
#include "unloaded.hpp"

namespace lens::diff {
namespace {

using adapter::Module;

// One checkpoint's tensors, by the paths of its modules.
struct Model {
  Model(const Input& input, const Settings& settings)
      : members(input.weights()),
        modules(pointers(), "", adapter::document_at(input.documents(), document_name::config, ""),
                settings.module_renames) {}

  [[nodiscard]] std::vector<const Member*> pointers() const {
    std::vector<const Member*> weights;
    for (const Member& member : members) {
      if (adapter::is_model_tensor(member) && member.bucket() != bucket::adapter) weights.push_back(&member);
    }
    return weights;
  }

  const Member* find(std::string_view path, std::string_view leaf) {
    const Module* module = modules.find(path);
    if (module == nullptr) return nullptr;
    const auto found = module->tensors.find(leaf);
    return found != module->tensors.end() ? found->second : leaf == "weight" ? module->weight : nullptr;
  }

  // The tokens' embedding, if the head may be tied to it.
  [[nodiscard]] const Member* tied_embedding() const {
    const bool may_be_tied = modules.config["tie_word_embeddings"].flag().value_or(true);
    return may_be_tied && !modules.embeddings.empty() ? modules.embeddings.front()->weight : nullptr;
  }

  std::vector<Member> members;
  adapter::Base modules;
};

// By list of layers, whether its matrices are [in, out], as GPT-2's are. Biases show it where they are not square.
std::map<std::string_view, std::set<bool>> orientations_of(const adapter::Base& base) {
  std::map<std::string_view, std::set<bool>> found;
  for (const auto& [path, module] : base.modules) {
    const auto layer = adapter::layer_path(path);
    const auto bias = module.tensors.find("bias");
    if (!layer || module.weight == nullptr || module.weight->rank() != 2 || bias == module.tensors.end()) continue;
    const bool fits_rows = bias->second->element_count() == module.weight->shape()[0];
    if (fits_rows != (bias->second->element_count() == module.weight->shape()[1]))
      found[layer->stack].insert(!fits_rows);
  }
  return found;
}

class Planner {
 public:
  Planner(const alignment::Inputs& inputs, const Input& adapter, const Settings& settings, Outcome& outcome)
      : inputs_(inputs),
        lora_(adapter),
        ratio_(settings.adapter_scale),
        base_(inputs.base, settings),
        merged_(inputs.other, settings),
        orientations_(orientations_of(base_.modules)),
        outcome_(outcome),
        entries_(outcome.entries) {}

  MergePlan plan() {
    pass_over_unloaded();
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      if (entries_[i].base) by_base_.emplace(entries_[i].base->index, i);
      if (entries_[i].other) by_merged_.emplace(entries_[i].other->index, i);
      if (entries_[i].other) by_tie_.emplace(entries_[i].other->tie, i);
    }
    untie_head();
    for (const adapter::Replacement& replacement : lora_.contents().replacements) add_replacement(replacement);
    for (const adapter::Pair& pair : lora_.contents().pairs) {
      if (!pair.first->is_excluded()) add_pair(pair);
    }
    for (const Member* rows : lora_.contents().token_rows) add_token_rows(*rows);
    if (!is_seen_) throw lora_.refusal("--include and --exclude leave nothing that it changes");
    return std::move(plan_);
  }

 private:
  void pass_over_unloaded() {
    std::set<std::uint64_t> adapted;
    for (const adapter::Pair& pair : lora_.contents().pairs) {
      if (const Member* weight = base_.find(pair.path, "weight")) adapted.insert(weight->index());
    }
    const Unloaded unloaded(base_.modules.config, merged_.modules.config, entries_);
    std::erase_if(entries_, [&](const Entry& entry) {
      if (entry.status != Status::removed || adapted.contains(entry.base->index) || !unloaded.has(entry)) return false;
      outcome_.merge->unloaded.push_back(entry.name());
      inputs_.base.select(entry.base->index, false);
      return true;
    });
  }

  // A base stores a tied head once, as its embedding. Saving one of the two in an adapter parts them.
  void untie_head() {
    const Member* embedding = base_.tied_embedding();
    if (embedding == nullptr) return;
    for (Entry& entry : entries_) {
      if (entry.status != Status::added || entry.component != component::head ||
          entry.other->shape != alignment::shape_of(*embedding))
        continue;
      set_base(entry, *embedding);
    }
  }

  static void set_base(Entry& entry, const Member& tensor) {
    const std::string name = entry.name();
    entry.base = Operand::of(tensor, tensor, name);
    entry.status = entry.status_by_headers();
  }

  // The entries that hold this tensor: several if it is tied, none if it is not selected.
  std::vector<std::size_t> entries_of(std::string_view path, std::string_view leaf, bool is_table) {
    const Member* tensor = merged_.find(path, leaf);
    if (tensor == nullptr) {
      if (const Member* own = base_.find(path, leaf)) {
        const auto found = by_base_.find(own->index());
        if (found == by_base_.end()) return {};
        is_seen_ = true;
        return entries_[found->second].other ? tied_to(entries_[found->second].other->tie) : std::vector<std::size_t>();
      }
      const bool may_be_tied = is_table && leaf == "weight" && !adapter::layer_path(path);
      tensor = may_be_tied ? merged_.tied_embedding() : nullptr;
    }
    if (tensor == nullptr) {
      throw lora_.refusal(
          fmt::format("it changes {}.{}, and neither model has that. Name the base that it was trained on, "
                      "add the module's stored name to `module_renames`, or leave its tensors out with --exclude",
                      path, leaf));
    }
    return entries_of(*tensor);
  }

  std::vector<std::size_t> entries_of(const Member& merged) {
    std::vector<std::size_t> found = tied_to(std::min<std::uint64_t>(merged.alias_of(), merged.index()));
    is_seen_ |= !found.empty();
    if (found.empty() && has_views())
      throw lora_.refusal(fmt::format("it changes {}, which is stored in another layout", merged.name()));
    return found;
  }

  [[nodiscard]] bool is_head(std::string_view path, const Shape& shape) const {
    const Member* embedding = merged_.tied_embedding();
    return leaf_of(path) == "lm_head" || (embedding != nullptr && alignment::shape_of(*embedding) == shape);
  }

  [[nodiscard]] bool has_views() const {
    return !by_merged_.empty() && by_merged_.rbegin()->first >= inputs_.other.tensor_count();
  }

  [[nodiscard]] std::vector<std::size_t> tied_to(std::uint64_t tie) const {
    std::vector<std::size_t> found;
    for (auto [at, end] = by_tie_.equal_range(tie); at != end; ++at) found.push_back(at->second);
    return found;
  }

  void add_replacement(const adapter::Replacement& replacement) {
    const Member& tensor = *replacement.tensor;
    if (tensor.is_excluded() || lora_.is_alpha(tensor)) return;
    const std::string_view path = adapter::parent_of(replacement.path);
    const bool is_table = tensor.bucket() == bucket::embedding || is_head(path, alignment::shape_of(tensor));
    const std::string_view leaf = leaf_of(replacement.path);
    // A head that was made for the training, and lost in the merge. Inside layers, the loader may have renamed it.
    if (!is_table && !adapter::layer_path(path) && merged_.find(path, leaf) == nullptr &&
        base_.find(path, leaf) == nullptr) {
      entries_.push_back({.base = Operand::of(tensor, tensor, replacement.path),
                          .bucket = std::string(tensor.bucket()),
                          .component = std::string(tensor.component()),
                          .status = Status::removed,
                          .explanation = Explanation{Cause::not_merged},
                          .is_replaced = true});
      is_seen_ = true;
      return;
    }
    for (const std::size_t i : entries_of(path, leaf, is_table)) {
      if (!entries_[i].is_replaced && entries_[i].base) plan_.replaced.emplace(i, *entries_[i].base);
      // Of two saved tensors that the merged model ties, only one can be there, so both are held against it.
      Entry& entry = entries_[i].is_replaced ? repeat(i, replacement.path) : entries_[i];
      set_base(entry, tensor);
      entry.is_replaced = true;
      if (&entry != &entries_[i]) return;
    }
  }

  Entry& repeat(std::size_t position, const std::string& name) {
    Entry again = entries_[position];
    again.base->name = name;
    by_tie_.emplace(again.other->tie, entries_.size());
    return entries_.emplace_back(std::move(again));
  }

  // Whether the values of this entry can be replayed.
  bool is_open(const Entry& entry) const {
    if (!entry.obstacle.empty()) return false;
    if (!entry.has_both() || entry.status == Status::reshaped) return false;
    const Member merged = inputs_.other.member(entry.other->index);
    if (!merged.scheme().empty() || !merged.is_floating() || merged.has_tag(tag::packed)) {
      throw lora_.refusal(
          fmt::format("{} is quantized in the merged model. Check the merge before it is quantized, "
                      "and then that step with `lens quant`",
                      entry.name()));
    }
    return true;
  }

  void add_pair(const adapter::Pair& pair) {
    lora_.require_whole(pair);
    const Shape matrix = pair.matrix_shape();
    const std::vector<std::string> parameters = lora_.parameters_of(pair);
    for (const std::string& parameter : parameters) {
      if (add_experts(pair, parameter)) return;
      const Member* tensor = merged_.find(pair.path, leaf_of(parameter));
      if (tensor == nullptr || alignment::shape_of(*tensor) != matrix) continue;
      return add_matrix(pair, leaf_of(parameter), term_of(pair, parameter, 1));
    }
    if (!parameters.empty())
      throw lora_.refusal(fmt::format("lens cannot tell which of the stored tensors the pair of {} is for", pair.path));
    const Term term = term_of(pair, pair.path, 1);
    add_matrix(pair, "weight", term);
    if (pair.bias == nullptr) return;
    for (const std::size_t i : entries_of(pair.path, "bias", false)) {
      if (!is_open(entries_[i]) || entries_[i].base->shape != Shape{matrix[0]}) continue;
      plan_.recipes[i].terms.push_back({pair.bias->index(), unknown, term.alpha, 1, term.scale});
    }
  }

  [[nodiscard]] Term term_of(const adapter::Pair& pair, std::string_view path, std::uint64_t expert_count) const {
    const std::uint64_t rank = pair.down->shape()[0] / expert_count;
    const adapter::Lora::Scale scale = lora_.scale_of(path, rank);
    return {.down = pair.down->index(),
            .up = pair.up->index(),
            .alpha = scale.alpha != nullptr ? scale.alpha->index() : unknown,
            .rank = rank,
            .scale = scale.value * ratio_,
            .expert_count = expert_count};
  }

  void add_matrix(const adapter::Pair& pair, std::string_view leaf, Term term) {
    const Shape matrix = pair.matrix_shape();
    const std::uint64_t out = matrix[0], in = matrix[1];
    for (const std::size_t i : entries_of(pair.path, leaf, pair.is_embedding || is_head(pair.path, matrix))) {
      if (!is_open(entries_[i])) continue;
      const Shape& shape = entries_[i].base->shape;
      const Shape flat =
          shape.size() < 2 || shape[0] == 0 ? shape : Shape{shape[0], alignment::element_count(shape) / shape[0]};
      term.is_transposed =
          pair.is_embedding || (shape.size() == 2 && (in == out ? is_stored_transposed(entries_[i]) : shape[0] != out));
      if (flat != (term.is_transposed ? Shape{in, out} : matrix)) {
        plan_.misfits.emplace(i, fmt::format("its pair maps {} to {} values, but it is {}", in, out, bracketed(shape)));
        continue;
      }
      add_term(i, term, pair.magnitude);
    }
  }

  void add_term(std::size_t position, const Term& term, const Member* magnitude = nullptr) {
    Recipe& recipe = plan_.recipes[position];
    if (!recipe.terms.empty() &&
        (magnitude != nullptr || recipe.magnitudes != unknown || term.is_stack || recipe.terms.front().is_stack))
      throw lora_.refusal(
          fmt::format("it has two pairs for {}, which do not simply add up", entries_[position].name()));
    recipe.terms.push_back(term);
    if (magnitude != nullptr) recipe.magnitudes = magnitude->index();
  }

  // False unless the pair is for this parameter of fused experts.
  bool add_experts(const adapter::Pair& pair, const std::string& parameter) {
    const std::vector<adapter::ExpertTensor> found = adapter::expert_tensors(merged_.modules, pair, leaf_of(parameter));
    for (const adapter::ExpertTensor& stored : found) {
      Term term = term_of(pair, parameter, stored.expert_count);
      term.is_transposed = stored.is_transposed;
      term.is_stack = stored.expert == unknown;
      term.expert = term.is_stack ? 0 : stored.expert;
      term.first_row = stored.first_row;
      for (const std::size_t i : entries_of(*stored.tensor)) {
        if (is_open(entries_[i])) add_term(i, term);
      }
    }
    return !found.empty();
  }

  // PEFT saves one flag, that of the last layer which it adapted.
  [[nodiscard]] bool is_stored_transposed(const Entry& entry) const {
    const auto layer = adapter::layer_path(entry.base->stored_name);
    const auto found = layer ? orientations_.find(layer->stack) : orientations_.end();
    if (found != orientations_.end() && found->second.size() == 1) return *found->second.begin();
    return lora_.is_set("fan_in_fan_out") && (layer || orientations_.empty());
  }

  void add_token_rows(const Member& rows) {
    const auto [path, tokens] = lora_.tokens_of(rows);
    for (const std::size_t i : entries_of(path, "weight", true)) {
      if (!is_open(entries_[i])) continue;
      const Shape& shape = entries_[i].base->shape;
      if (shape.size() != 2 || rows.shape()[1] != shape[1] || std::ranges::max(tokens) >= shape[0]) {
        plan_.misfits.emplace(i, fmt::format("it is {}, and has no place for the adapter's tokens", bracketed(shape)));
        continue;
      }
      plan_.recipes[i].token_rows = rows.index();
      plan_.recipes[i].tokens = tokens;
    }
  }

  const alignment::Inputs& inputs_;
  adapter::Lora lora_;
  double ratio_;
  Model base_;
  Model merged_;
  std::map<std::string_view, std::set<bool>> orientations_;
  Outcome& outcome_;
  std::vector<Entry>& entries_;
  std::map<std::uint64_t, std::size_t> by_base_, by_merged_;
  std::multimap<std::uint64_t, std::size_t> by_tie_;
  MergePlan plan_;
  bool is_seen_ = false;  // any tensor that the adapter changes
};

}  // namespace

MergePlan plan_merge(const alignment::Inputs& inputs, const Input& adapter, const Settings& settings,
                     Outcome& outcome) {
  MergePlan plan = Planner(inputs, adapter, settings, outcome).plan();
  for (auto& [position, recipe] : plan.recipes) {
    std::set<std::uint64_t> tensors{recipe.magnitudes, recipe.token_rows};
    for (const Term& term : recipe.terms) tensors.insert({term.down, term.up, term.alpha});
    tensors.erase(unknown);
    for (const std::uint64_t tensor : tensors) recipe.sizes[tensor] = adapter.member(tensor).element_count();
  }
  // Comparing a tensor selects it again.
  for (const Member& tensor : adapter.weights()) adapter.select(tensor.index(), false);
  for (const auto& [position, own] : plan.replaced) inputs.base.select(own.index, false);
  return plan;
}

}  // namespace lens::diff
