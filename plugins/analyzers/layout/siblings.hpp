// Finds a layer or an expert that is like most of its siblings, but for tensors that it lacks or for a width.
#pragma once

#include <fmt/core.h>

#include <lens/text.hpp>
#include <lens/vocabulary/tags.hpp>
#include <optional>

#include "lib/numbering/numbering.hpp"
#include "model.hpp"
#include "report.hpp"

namespace lens::layout {
namespace siblings {

// Items with the same names and shapes. A hybrid model has several kinds, and stages that widen have one each.
struct Kind {
  const Item* example;
  std::vector<std::uint64_t> numbers;
};

// A layer's experts are compared with each other, and tables have sizes of their own.
inline bool is_measured(std::string_view name, const Member& weight) {
  return has_width(weight) && weight.bucket() != bucket::embedding && weight.bucket() != bucket::other &&
         name.find('*') == name.npos;
}

// The most common first.
inline std::vector<Kind> kinds_in(const List& list) {
  std::vector<Kind> kinds;
  std::map<std::string, std::size_t> places;
  std::optional<std::size_t> last;  // the kind of the previous item
  for (const auto& [number, item] : list.items) {
    if (item.has_lost_tensor || !item.is_like_previous) last.reset();
    if (item.has_lost_tensor) continue;
    if (!last) {
      std::string signature;
      for (const auto& [name, weight] : item.weights)
        signature.append(name).append(is_measured(name, *weight) ? bracketed(weight->shape()) : " ");
      last = places.try_emplace(std::move(signature), kinds.size()).first->second;
      if (last == kinds.size()) kinds.push_back({&item, {}});
    }
    kinds[*last].numbers.push_back(number);
  }
  std::ranges::stable_sort(kinds, std::greater(), [](const Kind& kind) { return kind.numbers.size(); });
  return kinds;
}

// Of names, as the keys of `Weights`.
using Rests = std::vector<std::string_view>;

struct Deviation {
  const Kind* usual;
  Rests lacking = {};
  Rests added = {};
  Rests resized = {};

  [[nodiscard]] std::size_t size() const { return lacking.size() + added.size() + resized.size(); }
};

inline Deviation deviation_from(const Kind& usual, const Item& item) {
  Deviation deviation{&usual};
  for (const auto& [name, weight] : usual.example->weights) {
    const auto own = item.weights.find(name);
    if (own == item.weights.end()) {
      deviation.lacking.push_back(name);
    } else if (is_measured(name, *weight) && is_measured(name, *own->second) &&
               !std::ranges::equal(weight->shape(), own->second->shape())) {
      deviation.resized.push_back(name);
    }
  }
  for (const auto& [name, weight] : item.weights) {
    if (!usual.example->weights.contains(name)) deviation.added.push_back(name);
  }
  return deviation;
}

// From the nearest of the kinds that are more common.
inline std::optional<Deviation> least_deviation(const std::vector<Kind>& kinds, const Kind& odd) {
  constexpr std::size_t most_compared = 4;
  std::optional<Deviation> least;
  for (const Kind& usual : std::span(kinds).first(std::min(kinds.size(), most_compared))) {
    // The second test keeps the work linear, where few large items stand beside many small ones.
    if (usual.numbers.size() <= odd.numbers.size()) break;
    if (usual.example->weights.size() > 64 * odd.example->weights.size()) continue;
    Deviation deviation = deviation_from(usual, *odd.example);
    if (!least || deviation.size() < least->size()) least = std::move(deviation);
  }
  return least;
}

inline std::ptrdiff_t matrices_among(const Item& item, const Rests& names) {
  return std::ranges::count_if(names, [&](std::string_view name) { return is_matrix(*item.weights.at(name)); });
}

// Damage strikes anywhere, and seldom many layers alike. A design picks the first few, the last few, or every nth.
inline bool follows_a_plan(const List& list, const std::vector<std::uint64_t>& numbers) {
  if (list.holds_experts || numbers.size() < 2) return false;
  if (numbers.size() > 3) return true;
  const std::uint64_t step = numbers[1] - numbers[0];
  for (std::size_t i = 1; i < numbers.size(); ++i) {
    if (numbers[i] - numbers[i - 1] != step) return false;
  }
  const bool from_start = numbers.front() - list.first() < step;
  const bool to_end = list.last() - numbers.back() < step;
  return step == 1 ? from_start || to_end : (from_start && to_end) || numbers.size() > 2;
}

inline bool is_an_end(const List& list, std::uint64_t number) {
  return !list.holds_experts && (number == list.first() || number == list.last());
}

// Blocks at the ends often do without some modules. Only a transformer's layers are known to need all of theirs,
// apart from the keys and values that a last layer can take from an earlier one.
inline bool does_without_modules(const Item& usual, const Item& item, const Deviation& deviation, bool is_last) {
  const auto attends = [](const auto& entry) { return entry.second->component() == component::attention; };
  const bool is_transformer = std::ranges::any_of(usual.weights, attends);
  const auto is_key = [](std::string_view name) { return mentions(name, {".k_", ".key", "_k."}); };
  const auto is_value = [](std::string_view name) { return mentions(name, {".v_", ".value", "_v."}); };
  const bool shares =
      is_last && std::ranges::any_of(deviation.lacking, is_key) && std::ranges::any_of(deviation.lacking, is_value);
  return std::ranges::all_of(deviation.lacking, [&](std::string_view name) {
    const std::string_view module = name.substr(0, name.rfind('.') + 1);
    const auto rest = item.weights.lower_bound(module);
    if (rest != item.weights.end() && rest->first.starts_with(module)) return false;
    return !is_transformer || (shares && (is_key(name) || is_value(name)));
  });
}

inline bool lacks_for_no_reason(const List& list, const Kind& odd, const Deviation& deviation) {
  if (deviation.lacking.empty() || !deviation.resized.empty()) return false;
  const Item& usual = *deviation.usual->example;
  const bool lacks_matrix = matrices_among(usual, deviation.lacking) > 0;
  // What it has instead makes it another kind of layer. A table of its own, such as T5's relative bias, does not.
  const auto is_table = [&](std::string_view name) {
    return odd.example->weights.at(name)->bucket() == bucket::embedding;
  };
  if (!std::ranges::all_of(deviation.added, is_table)) return false;
  if (odd.numbers.size() > 1 || !is_an_end(list, odd.numbers.front())) return true;
  if (does_without_modules(usual, *odd.example, deviation, odd.numbers.front() == list.last())) return false;
  // The first layer's input may come normalized, and the last layer has no successor to resample for.
  if (odd.numbers.front() == list.first()) {
    return list.first() <= 1 && (lacks_matrix || std::ranges::any_of(deviation.lacking, [&](std::string_view name) {
                                   return usual.weights.at(name)->bucket() == bucket::bias;
                                 }));
  }
  return list.first() <= 1 && !std::ranges::all_of(deviation.lacking, [](std::string_view name) {
           return mentions(name, {"sampl", "merg", "pool"});
         });
}

// Whether each stands between two of the usual kind, or has one as its only neighbour.
inline bool interrupts(const List& list, const Kind& odd, const Kind& usual) {
  const auto is_usual = [&](const auto entry) { return std::ranges::binary_search(usual.numbers, entry->first); };
  return std::ranges::all_of(odd.numbers, [&](std::uint64_t number) {
    const auto own = list.items.find(number);
    return (own == list.items.begin() || is_usual(std::prev(own))) &&
           (std::next(own) == list.items.end() || is_usual(std::next(own)));
  });
}

// A width that changes on purpose does so in the matrix that makes it and in the one that takes it.
inline bool differs_for_no_reason(const List& list, const Kind& odd, const Deviation& deviation) {
  if (deviation.resized.empty() || !deviation.lacking.empty()) return false;
  const auto& weights = odd.example->weights;
  const auto matrices = matrices_among(*odd.example, deviation.resized);
  const auto has_matrix = [](const auto& entry) { return is_matrix(*entry.second); };
  // A norm that is a layer by itself follows the width of the layers around it.
  if (std::ranges::none_of(weights, has_matrix)) return interrupts(list, odd, *deviation.usual);
  const bool is_run = !list.holds_experts && odd.numbers.size() > 1 &&
                      odd.numbers.back() - odd.numbers.front() + 1 == odd.numbers.size();
  if (matrices == 0) return matrices_among(*odd.example, deviation.added) == 0;
  // The middle one of three layers may be every second one.
  if (matrices > 1 || is_run || !deviation.added.empty() || deviation.usual->numbers.size() < 3) return false;
  const auto is_filter = [&](std::string_view name) { return weights.at(name)->rank() > 2; };
  if (std::ranges::any_of(deviation.resized, is_filter)) return false;
  // The partner of a lone matrix lies in the next layer, and at either end it may lie outside the list.
  const auto linear = std::ranges::count_if(
      weights, [](const auto& entry) { return is_matrix(*entry.second) && entry.second->rank() == 2; });
  return linear >= (is_an_end(list, odd.numbers.front()) ? 4 : 2);
}

// No design leaves out of one layer a bias alone, or a module that the table knows every layer to have.
inline bool lacks_for_certain(const Stack& stack, const Kind& odd, const Deviation& deviation) {
  const auto& weights = odd.example->weights;
  const auto is_certain = [&](std::string_view name) {
    const Use* use = stack.use_of(*deviation.usual->example->weights.at(name));
    if (name.ends_with(".bias") && weights.contains(std::string(name.substr(0, name.rfind('.'))) + ".weight"))
      return true;
    return use != nullptr && use->leaf != Use::Leaf::other && std::ranges::none_of(use->roles, &Role::is_optional);
  };
  return odd.numbers.size() == 1 && !deviation.lacking.empty() && deviation.added.empty() &&
         deviation.resized.empty() && std::ranges::all_of(deviation.lacking, is_certain);
}

inline void add_lacking(Report& report, const List& list, std::uint64_t number, const Deviation& deviation) {
  std::vector<std::string> names;
  for (const std::string_view name : deviation.lacking) {
    report.tensors.push_back(list.name(number).append(name));
    names.emplace_back(name.substr(name.starts_with('.') ? 1 : 0));
  }
  report.faults.push_back(fmt::format("{} lacks {}, which {} other {}s have", list.name(number), listed(names),
                                      deviation.usual->numbers.size(), list.noun()));
}

inline void add_resized(Report& report, const List& list, std::uint64_t number, const Deviation& deviation,
                        const std::set<std::string, std::less<>>& reported) {
  for (const std::string_view name : deviation.resized) {
    const Member& weight = *list.items.at(number).weights.at(name);
    if (reported.contains(weight.name())) continue;
    report.tensors.emplace_back(weight.name());
    report.faults.push_back(fmt::format(
        "{} has the shape {}, against {} in {} other {}s", weight.name(), bracketed(weight.shape()),
        bracketed(deviation.usual->example->weights.at(name)->shape()), deviation.usual->numbers.size(), list.noun()));
  }
}

}  // namespace siblings

// Passes over a shape that the config has shown to be wrong already.
inline void find_odd_siblings(const List& list, const Models& models, Evidence& evidence) {
  const auto [model, stack] = models.around(list);
  const std::vector<siblings::Kind> kinds = siblings::kinds_in(list);

  for (const siblings::Kind& odd : kinds) {
    const auto deviation = siblings::least_deviation(kinds, odd);
    if (!deviation || siblings::follows_a_plan(list, odd.numbers)) continue;
    // A model with code of its own may have any layers.
    const bool is_described = stack != nullptr && model->names_its_type() && !model->json["auto_map"];
    const bool is_certain = is_described && !list.holds_experts && siblings::lacks_for_certain(*stack, odd, *deviation);
    const bool is_lacking = is_certain || siblings::lacks_for_no_reason(list, odd, *deviation);
    if (!is_lacking && !siblings::differs_for_no_reason(list, odd, *deviation)) continue;
    for (const std::uint64_t number : odd.numbers) {
      // A layer that the config sets apart may differ.
      const auto is_alike = [&, &own = stack](std::uint64_t usual) { return own->are_alike(number, usual); };
      const bool is_usual =
          is_described && (list.holds_experts || std::ranges::any_of(deviation->usual->numbers, is_alike));
      if (is_described && !is_usual && !is_certain) continue;
      // llama.cpp does without many tensors.
      const bool is_proven = is_described && model->is_gguf() ? is_certain && is_usual : is_certain || is_usual;
      if (is_lacking) {
        siblings::add_lacking(evidence.of(is_proven).lost, list, number, *deviation);
      } else {
        siblings::add_resized(evidence.of(is_proven).resized, list, number, *deviation, evidence.misshapen);
      }
    }
  }
}

}  // namespace lens::layout
