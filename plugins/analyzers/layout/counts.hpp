// Finds whole layers and experts that are missing or in excess, from gaps in their numbers and from the config.
#pragma once

#include <fmt/core.h>

#include <lens/text.hpp>
#include <lens/vocabulary/tags.hpp>
#include <set>

#include "lib/numbering/numbering.hpp"
#include "model.hpp"
#include "report.hpp"

namespace lens::layout {
namespace counts {

struct Run {
  std::uint64_t first;
  std::uint64_t end;
};

// How long a list should be, and who says so.
struct Expectation {
  std::uint64_t length;
  std::string source;
  bool is_proven = false;
  bool is_exact = false;  // the loader refuses any more
  std::string setting = {};
};

// Not a single Linear or convolution with its norm, between which an nn.Sequential also numbers activations and pools.
inline bool is_layer(const List& list, const Item& item) {
  const bool is_block =
      std::ranges::count_if(item.weights, [](const auto& entry) { return is_matrix(*entry.second); }) >= 2;
  const bool convolves = std::ranges::any_of(item.weights, [](const auto& entry) { return entry.second->rank() > 2; });
  const bool is_module = item.weights.begin()->first.rfind('.') == 0;
  return list.is_called_layers() ? is_block || (!convolves && !is_module) : is_block && !convolves;
}

// Whether the two go on from each other at the same width.
inline bool are_alike(const Item& a, const Item& b) {
  int balance = 0;
  for (const auto& [name, weight] : a.weights) {
    const auto other = b.weights.find(name);
    if (other == b.weights.end() || !has_width(*weight) || !has_width(*other->second)) continue;
    balance += std::ranges::equal(weight->shape(), other->second->shape()) ? 1 : -3;
  }
  return balance > 0;
}

inline std::vector<Run> absent_below(const List& list, std::uint64_t begin, std::uint64_t end) {
  std::vector<Run> runs;
  for (const auto& [number, item] : list.items) {
    if (begin < std::min(number, end)) runs.push_back({begin, std::min(number, end)});
    begin = std::max(begin, number + 1);
  }
  if (begin < end) runs.push_back({begin, end});
  return runs;
}

// Every second, or every nth, position holds something without weights.
inline bool is_periodic(const List& list, const std::vector<Run>& gaps) {
  if (gaps.size() + 1 == list.items.size()) return true;
  if (gaps.size() < 2) return false;
  const std::uint64_t period = gaps[1].first - gaps[0].first;
  for (std::size_t i = 1; i < gaps.size(); ++i) {
    if (gaps[i].first - gaps[i - 1].first != period || gaps[i].end - gaps[i - 1].end != period) return false;
  }
  return gaps.front().end - list.first() <= period && list.last() - gaps.back().first < period;
}

// The gaps that speak for themselves, where nothing says how long the list should be.
inline std::vector<Run> evident_gaps(const List& list) {
  std::vector<Run> gaps = absent_below(list, list.first(), list.last());
  if (is_periodic(list, gaps)) return {};
  if (list.holds_experts) return gaps;
  // The layers on either side of a lost shard are seldom whole.
  const Item& fullest =
      std::ranges::max_element(list.items, {}, [](const auto& entry) { return entry.second.weights.size(); })->second;
  std::erase_if(gaps, [&](const Run& gap) {
    const Item& before = list.items.at(gap.first - 1);
    const Item& after = list.items.at(gap.end);
    return !(is_layer(list, before) && are_alike(before, after)) &&
           !(are_alike(before, fullest) && are_alike(after, fullest) && is_layer(list, fullest));
  });
  return gaps;
}

// A layer that predicts a further token brings an embedding or a head of its own.
inline bool ends_with_a_further_kind(const List& list, std::uint64_t stated) {
  if (list.last() != stated || !list.items.contains(stated - 1)) return false;
  const auto& before = list.items.at(stated - 1).weights;
  return std::ranges::any_of(list.items.at(stated).weights, [&](const auto& entry) {
    const Member& weight = *entry.second;
    return !before.contains(entry.first) &&
           (weight.bucket() == bucket::embedding || weight.component() == component::head);
  });
}

// Of several keys that may state a count, one that agrees is meant.
inline std::optional<Expectation> stated_count(const Model& model, const Lengths& counts, std::uint64_t stored) {
  if (counts.empty()) return std::nullopt;
  const auto agreeing = std::ranges::find(counts, stored, &Length::value);
  const Length& count = agreeing != counts.end() ? *agreeing : counts.front();
  return Expectation{count.value, fmt::format("{} has {}", model.name(), layout::spelled(count.keys)),
                     model.names_its_type(), false, count.keys.empty() ? "" : count.keys.begin()->first};
}

inline void expect_layers(const Model& model, const std::vector<List>& lists,
                          std::map<const List*, Expectation>& expected) {
  for (const List& list : lists) {
    if (const auto stated = stated_count(model, model.own_count(list), list.last() + 1)) expected[&list] = *stated;
  }
  for (const Stack& stack : model.stacks) {
    if (!stack.has_layers()) continue;
    const List& list = *stack.list;
    auto stated = stated_count(model, stack.settings.size("layers"), list.last() + 1);
    if (!stated || stack.has_twin || (list.items.size() < 2 && stack.uses.empty())) continue;
    // Layers that predict further tokens may follow the model's own, and are often left out.
    const auto covers = [&](const Length& extra) { return list.last() - stated->length < extra.value; };
    if (list.last() >= stated->length && (std::ranges::any_of(stack.settings.size("extra_layers"), covers) ||
                                          ends_with_a_further_kind(list, stated->length))) {
      stated->length = list.last() + 1;
    }
    // Or the count includes them, and they may be left out or have a file of their own.
    const Lengths separable = stack.settings.size("separable_layers");
    if (!separable.empty() && separable.front().value < stated->length && list.last() < stated->length) {
      const std::uint64_t own = stated->length - separable.front().value;
      if (list.first() >= own) continue;
      if (list.last() + 1 == own) stated->length = own;
    }
    stated->is_exact = stated->is_proven && model.is_gguf();
    expected[&list] = *stated;
  }
}

inline std::optional<Expectation> stated_experts(const List& list, const Models& models) {
  const auto [model, stack] = models.around(list);
  if (stack == nullptr || !has_word("experts expert", list.label())) return std::nullopt;
  return stated_count(*model, stack->settings.size("experts"), list.last() + 1);
}

inline void expect_experts(const std::vector<List>& lists, const Models& models,
                           std::map<const List*, Expectation>& expected) {
  std::map<std::string, std::vector<const List*>> by_role;
  for (const List& list : lists) {
    if (list.holds_experts) by_role[std::string(list.prefix) + numbering::without_numbers(list.stem)].push_back(&list);
  }
  for (const auto& [role, peers] : by_role) {
    std::map<std::uint64_t, std::size_t> votes;
    for (const List* list : peers) {
      if (list->items.size() == list->last() + 1) ++votes[list->items.size()];
    }
    for (const List* list : peers) {
      if (const auto stated = stated_experts(*list, models)) {
        expected[list] = *stated;
      } else if (!votes.empty() && 2 * votes.rbegin()->second >= peers.size()) {
        const std::uint64_t usual = votes.rbegin()->first;
        // Some models have fewer experts in their early layers, by powers of two.
        if (list->items.size() == list->last() + 1 && usual % list->items.size() == 0 &&
            votes[list->items.size()] > 1) {
          continue;
        }
        expected[list] = {usual, fmt::format("other layers have {}", usual)};
      }
    }
  }
}

inline std::string spelled(const List& list, const std::vector<Run>& runs) {
  std::vector<std::string> texts;
  texts.reserve(runs.size());
  for (const auto& [first, end] : runs) {
    texts.push_back(end - first == 1 ? std::to_string(first) : fmt::format("{} to {}", first, end - 1));
  }
  const bool is_one = runs.size() == 1 && runs[0].end - runs[0].first == 1;
  return fmt::format("{}{} {}", list.noun(), is_one ? "" : "s", listed(texts, 6));
}

// By the example of the nearest item, and only so many, since a config can state any count.
inline void name_tensors(const List& list, const Run& run, std::vector<std::string>& names) {
  constexpr std::size_t max_names = 1000;
  for (std::uint64_t number = run.first; number < run.end && names.size() < max_names; ++number) {
    const auto next = list.items.lower_bound(number);
    for (const auto& [name, weight] : (next == list.items.end() ? std::prev(next) : next)->second.weights) {
      if (names.size() < max_names) names.push_back(list.name(number).append(name));
    }
  }
}

inline void add(Report& report, const List& list, std::string_view verb, const std::vector<Run>& runs,
                std::string_view why) {
  if (runs.empty()) return;
  report.faults.push_back(fmt::format("{} {} {}{}", list.name(), verb, spelled(list, runs), why));
  for (const Run& run : runs) name_tensors(list, run, report.tensors);
}

}  // namespace counts

inline void find_wrong_counts(const std::vector<List>& lists, const Models& models, Evidence& evidence) {
  std::map<const List*, counts::Expectation> expected;
  for (const Model& model : models.all) counts::expect_layers(model, lists, expected);
  counts::expect_experts(lists, models, expected);
  for (const List& list : lists) {
    if (!list.is_selected) continue;
    const auto found = expected.find(&list);
    if (found == expected.end()) {
      counts::add(evidence.suspected.lost, list, "lacks", counts::evident_gaps(list), "");
      continue;
    }
    const auto& [length, source, is_proven, is_exact, setting] = found->second;
    // A router has a row for each expert, and has shown the same.
    if (evidence.proven.misstated.settings.contains(setting)) continue;
    counts::add(evidence.of(is_proven).lost, list, "lacks", counts::absent_below(list, 0, length),
                ", though " + source);
    if (list.last() >= length)
      counts::add(is_exact ? evidence.proven.misstated : evidence.suspected.excess, list, "also has",
                  {{length, list.last() + 1}}, ", though " + source);
  }
}

}  // namespace lens::layout
