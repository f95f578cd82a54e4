#include "duplicates.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <lens/text.hpp>
#include <lens/vocabulary/tags.hpp>
#include <map>
#include <unordered_set>

#include "lib/alignment/names.hpp"
#include "lib/numbering/numbering.hpp"

namespace lens::content {
namespace {

using alignment::natural_less;
using numbering::without_numbers;

bool by_name(const Tensor& a, const Tensor& b) { return natural_less(a.name(), b.name()); }

// Such copies may also rename what they hold, as `ema.shadow_params.3` does. Settings keep what a model was built with.
bool is_named_as_a_copy(const Tensor& tensor) {
  for (std::string_view rest = tensor.name(); !rest.empty();) {
    const std::size_t end = std::min(rest.find_first_of("._/"), rest.size());
    if (has_word("ema EMA swa shadow master averaged target targ tgt old config hparams", rest.substr(0, end)))
      return true;
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return false;
}

// What stays of a name under any prefix: all from its first numbered segment, and at least its module and itself.
std::string_view local_name(const Tensor& tensor) {
  const std::string_view name = tensor.name();
  const std::size_t last_dot = name.rfind('.');
  if (last_dot == std::string_view::npos || last_dot == 0) return name;
  // A number in the first segment tells models apart, as in `model_1`, unless the role shows that it counts layers.
  const std::size_t first_dot = name.find('.');
  const std::size_t from = first_dot < last_dot && tensor.role().starts_with(name.substr(0, first_dot)) ? first_dot : 0;
  return name.substr(name.rfind('.', std::min(name.find_first_of("0123456789", from), last_dot - 1)) + 1);
}

// Whether one of the names is the tensor's own, less some prefix.
bool extends_one_of(const std::unordered_set<std::string_view>& names, const Tensor& tensor) {
  const std::string_view name = tensor.name();
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    if (names.contains(name.substr(dot + 1))) return true;
  }
  return false;
}

// Whether one of the names is the tensor's own, less one inner module: a block and its part both hold the same layer.
bool nests_one_of(const std::unordered_set<std::string_view>& names, const Tensor& tensor) {
  const std::string_view name = tensor.name();
  for (std::size_t dot = name.find('.'), next = 0; dot != std::string_view::npos; dot = next) {
    next = name.find('.', dot + 1);
    if (next == std::string_view::npos || numbering::number(name.substr(dot + 1, next - dot - 1))) continue;
    if (names.contains(fmt::format("{}{}", name.substr(0, dot), name.substr(next)))) return true;
  }
  return false;
}

// Leaves one of each group that is the same weight, stored more than once on purpose.
void drop_intended_copies(EqualTensors& equal) {
  if (!std::ranges::all_of(equal, is_named_as_a_copy)) std::erase_if(equal, is_named_as_a_copy);
  // Formats without shared storage hold a tied embedding once for each use.
  const auto is_table = [](const Tensor& tensor) { return tensor.bucket() == bucket::embedding; };
  if (std::ranges::any_of(equal, is_table)) {
    std::erase_if(equal, [&](const Tensor& tensor) {
      return tensor.layer() == unknown || tensor.component() == component::head ||
             tensor.component() == component::embedding;
    });
  }
  // A layer that predicts a further token has its own copy of the head.
  const auto is_head = [](const Tensor& tensor) { return tensor.component() == component::head; };
  if (std::ranges::any_of(equal, [&](const Tensor& tensor) { return is_head(tensor) && tensor.layer() == unknown; })) {
    std::erase_if(equal, [&](const Tensor& tensor) { return is_head(tensor) && tensor.layer() != unknown; });
  }
  std::unordered_set<std::string_view> names;
  for (const Tensor& tensor : equal) names.insert(tensor.name());
  std::erase_if(equal,
                [&](const Tensor& tensor) { return extends_one_of(names, tensor) || nests_one_of(names, tensor); });
  std::ranges::sort(equal, by_name);
  std::unordered_set<std::string_view> seen;
  std::erase_if(equal, [&](const Tensor& tensor) { return !seen.insert(local_name(tensor)).second; });
}

bool is_matrix(const Tensor& tensor) {
  return tensor.rank() >= 2 && (tensor.bucket() == bucket::kernel || tensor.bucket() == bucket::adapter);
}

// The rest is only listed beside other evidence. Biases that are added to one sum get the same gradients for ever, and
// parameters such as Mamba's `A_log` start from a formula.
bool is_evidence(const EqualTensors& equal) {
  const Tensor& first = equal.front();
  if (is_matrix(first)) return true;
  if (first.bucket() == bucket::other) {
    return first.rank() >= 2 && (first.layer() == unknown || first.component() == component::expert);
  }
  return first.bucket() != bucket::embedding && std::ranges::any_of(equal, [&](const Tensor& other) {
           return other.layer() != first.layer() && other.role() == first.role();
         });
}

// The names of equal tensors as `stem + part + tail`, cut at dots: "model.layers.", {"2", "3"}, ".mlp.weight".
struct SplitNames {
  std::string_view stem;
  std::vector<std::string_view> parts;
};

SplitNames split_names(const EqualTensors& equal) {
  const std::string_view first = equal.front().name();
  std::size_t stem = first.size();
  std::size_t tail = first.size();
  std::size_t shortest = first.size();
  for (const Tensor& tensor : equal) {
    const std::string_view name = tensor.name();
    const auto ahead = std::mismatch(first.begin(), first.end(), name.begin(), name.end()).first - first.begin();
    const auto behind = std::mismatch(first.rbegin(), first.rend(), name.rbegin(), name.rend()).first - first.rbegin();
    stem = std::min(stem, static_cast<std::size_t>(ahead));
    tail = std::min(tail, static_cast<std::size_t>(behind));
    shortest = std::min(shortest, name.size());
  }
  stem = first.substr(0, stem).rfind('.') + 1;
  tail = std::min(tail, shortest - stem);
  tail = first.size() - std::min(first.find('.', first.size() - tail), first.size());
  SplitNames names{first.substr(0, stem), {}};
  for (const Tensor& tensor : equal)
    names.parts.push_back(tensor.name().substr(stem, tensor.name().size() - stem - tail));
  return names;
}

// Modules that hold the same tensors, such as two layers.
struct Copy {
  SplitNames modules;
  std::vector<const EqualTensors*> sets;

  [[nodiscard]] bool has_evidence() const {
    return std::ranges::any_of(sets, [](const EqualTensors* equal) { return is_evidence(*equal); });
  }

  // Alike for copies that one mistake explains: the same modules in each layer, or whole modules at the same distances.
  [[nodiscard]] std::string cause() const {
    std::string key = without_numbers(modules.stem);
    const auto origin = numbering::number(modules.parts.front());
    const bool may_shift = origin && (sets.size() > 1 || sets.front()->front().component() == component::expert);
    for (const std::string_view part : modules.parts) {
      const auto position = may_shift ? numbering::number(part) : std::nullopt;
      key += position ? fmt::format("\n+{}", *position - *origin) : fmt::format("\n{}", part);
    }
    return key;
  }

  [[nodiscard]] std::string text() const {
    std::vector<std::string> names;
    for (std::size_t i = 0; i < modules.parts.size(); ++i) {
      names.push_back(sets.size() == 1 ? std::string((*sets.front())[i].name())
                                       : fmt::format("{}{}", modules.stem, modules.parts[i]));
    }
    const std::string original = names.front();
    names.erase(names.begin());
    return fmt::format("{} {} {}{}", listed(names), names.size() == 1 ? "equals" : "equal", original,
                       sets.size() == 1 ? "" : fmt::format(" in {} tensors", sets.size()));
  }
};

std::vector<Copy> copies_in(const std::vector<EqualTensors>& sets) {
  std::vector<Copy> copies;
  std::map<std::pair<std::string_view, std::vector<std::string_view>>, std::size_t> places;
  for (const EqualTensors& equal : sets) {
    SplitNames modules = split_names(equal);
    const auto [place, is_new] = places.try_emplace({modules.stem, modules.parts}, copies.size());
    if (is_new) copies.push_back({std::move(modules), {}});
    copies[place->second].sets.push_back(&equal);
  }
  std::erase_if(copies, [](const Copy& copy) { return !copy.has_evidence(); });
  return copies;
}

std::string_view likely_cause(const Copy& copy) {
  if (copy.sets.front()->front().component() == component::expert && copy.modules.stem.ends_with("experts.")) {
    return "One rank's experts may have been saved for others, or the experts were cloned and not trained since.";
  }
  if (copy.sets.size() > 1)
    return "A conversion or a merge may have repeated a layer, or it was cloned and not trained.";
  return "A conversion may have written one tensor under several names, and lost what belonged there.";
}

Finding finding_for(const std::vector<const Copy*>& copies) {
  constexpr std::size_t most_spelled_out = 3;
  Finding finding{.rule = rule_id::duplicate_tensor, .message = "Bit for bit, "};
  for (std::size_t i = 0; i < copies.size(); ++i) {
    if (i < most_spelled_out) finding.message += (i > 0 ? "; " : "") + copies[i]->text();
    for (const EqualTensors* equal : copies[i]->sets) {
      for (const Tensor& tensor : *equal) finding.tensors.emplace_back(tensor.name());
    }
  }
  if (copies.size() > most_spelled_out) {
    finding.message += fmt::format("; and {} more of this kind", copies.size() - most_spelled_out);
  }
  finding.message += fmt::format(". {}", likely_cause(*copies.front()));
  return finding;
}

}  // namespace

bool should_be_unique(const Tensor& tensor) {
  return !tensor.is_alias() && !tensor.has_tag(tag::mask) && !tensor.has_tag(tag::unnamed) &&
         bucket::holds_parameters(tensor.bucket());
}

std::vector<Finding> find_duplicates(std::vector<EqualTensors> sets) {
  for (EqualTensors& equal : sets) drop_intended_copies(equal);
  std::erase_if(sets, [](const EqualTensors& equal) { return equal.size() < 2; });
  std::ranges::sort(sets, [](const EqualTensors& a, const EqualTensors& b) { return by_name(a.front(), b.front()); });

  const std::vector<Copy> copies = copies_in(sets);
  std::vector<std::vector<const Copy*>> causes;
  std::map<std::string, std::size_t> places;
  for (const Copy& copy : copies) {
    const auto [place, is_new] = places.try_emplace(copy.cause(), causes.size());
    if (is_new) causes.emplace_back();
    causes[place->second].push_back(&copy);
  }
  std::vector<Finding> findings(causes.size());
  std::ranges::transform(causes, findings.begin(), finding_for);
  return findings;
}

}  // namespace lens::content
