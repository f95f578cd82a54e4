// Holds shapes against the config. It sees what siblings cannot: a fault that all layers share.
#pragma once

#include <fmt/core.h>

#include <lens/text.hpp>

#include "model.hpp"
#include "report.hpp"

namespace lens::layout {
namespace shapes {

// A tensor against the role that it fits best.
struct Fit {
  const Use* use;
  std::vector<std::uint64_t> expected = {};
  Lengths borne_out = {};
  std::vector<Lengths> contradicted = {};  // all that each wrong axis could have been
};

inline Fit fit_of(const Settings& settings, const Use& use, std::span<const Formula> axes) {
  Fit fit{&use};
  for (const Formula& axis : axes) {
    const std::uint64_t stored = use.tensor->shape()[fit.expected.size()];
    Lengths lengths = settings.lengths(axis);
    const auto fitting = std::ranges::find_if(lengths, [&](const Length& length) { return length.admits(stored); });
    fit.expected.push_back(lengths.empty() || fitting != lengths.end() ? stored : lengths.front().value);
    if (fitting != lengths.end()) {
      fit.borne_out.push_back(std::move(*fitting));
    } else if (!lengths.empty()) {
      fit.contradicted.push_back(std::move(lengths));
    }
  }
  return fit;
}

// A matrix that was saved flat, as sharded trainers keep it, fits no axis.
inline Fit flat_fit(const Settings& settings, const Use& use, std::span<const Formula> axes) {
  Fit fit{&use};
  for (const Formula& axis : axes) {
    Lengths lengths = settings.lengths(axis);
    if (lengths.empty()) return {&use};
    fit.expected.push_back(lengths.front().value);
    fit.contradicted.push_back(std::move(lengths));
  }
  return fit;
}

inline std::optional<Fit> best_fit(const Settings& settings, const Use& use) {
  std::optional<Fit> best;
  const auto consider = [&](const std::vector<Formula>& shape) {
    const std::size_t rank = use.leaf == Use::Leaf::bias ? 1 : shape.size();
    const bool is_flat = rank == 2 && use.tensor->rank() == 1 && use.tensor->name().ends_with(".weight");
    if (shape.empty() || (use.tensor->rank() != rank && !is_flat)) return;
    Fit fit = is_flat ? flat_fit(settings, use, shape) : fit_of(settings, use, std::span(shape).first(rank));
    if (!best || fit.contradicted.size() < best->contradicted.size()) best = std::move(fit);
  };
  for (const Role* role : use.roles) {
    consider(role->shape);
    if (!role->may_be_transposed || use.leaf == Use::Leaf::bias || role->shape.size() < 2) continue;
    std::vector<Formula> transposed = role->shape;
    std::swap(transposed.back(), transposed[transposed.size() - 2]);
    consider(transposed);
  }
  return best;
}

// The same for a tensor in each layer.
inline std::string pattern_of(const Stack& stack, const Use& use) {
  return use.module.substr(use.layer == unknown ? 0 : stack.list->name(use.layer).size()) +
         (use.leaf == Use::Leaf::bias ? ".bias" : "");
}

inline bool is_stated_for_layer(const Lengths& lengths) {
  return std::ranges::any_of(lengths.front().keys, [](const auto& key) { return key.first.ends_with(']'); });
}

// A width that changes on purpose does so in most layers, or in several alike. Or it does so in several modules of one
// layer that is at either end, or that the config sets apart.
inline void drop_designs(const Stack& stack, std::vector<Fit>& fits) {
  std::map<std::string, std::vector<std::uint64_t>> fitting_layers;
  std::map<std::string, std::size_t> wrong_layers;
  std::map<std::string, std::size_t> layers_alike;
  std::map<std::uint64_t, std::set<std::string>> wrong_modules;
  const auto with_shape = [&](const Use& use) { return pattern_of(stack, use) + bracketed(use.tensor->shape()); };
  for (const Fit& fit : fits) {
    if (fit.contradicted.empty()) {
      fitting_layers[pattern_of(stack, *fit.use)].push_back(fit.use->layer);
    } else {
      ++wrong_layers[pattern_of(stack, *fit.use)];
      ++layers_alike[with_shape(*fit.use)];
      wrong_modules[fit.use->layer].insert(fit.use->module);
    }
  }
  std::erase_if(fits, [&](const Fit& fit) {
    if (fit.contradicted.empty() || std::ranges::any_of(fit.contradicted, is_stated_for_layer)) return false;
    const std::uint64_t layer = fit.use->layer;
    const auto other = fitting_layers.find(pattern_of(stack, *fit.use));
    if (layer == unknown || other == fitting_layers.end()) return false;
    return layers_alike[with_shape(*fit.use)] > 1 || wrong_layers[other->first] > other->second.size() ||
           (wrong_modules[layer].size() > 1 && (layer == stack.list->first() || layer == stack.list->last() ||
                                                !stack.are_alike(layer, other->second.front())));
  });
}

// A default that the config leaves out counts only if some tensor bears it out.
inline void drop_assumptions(std::vector<Fit>& fits) {
  std::set<std::string> proven;
  for (const Fit& fit : fits) {
    for (const Length& length : fit.borne_out) proven.insert(length.assumptions.begin(), length.assumptions.end());
  }
  const auto is_open = [&](const Length& length) { return !std::ranges::includes(proven, length.assumptions); };
  for (Fit& fit : fits)
    std::erase_if(fit.contradicted, [&](const Lengths& lengths) { return std::ranges::any_of(lengths, is_open); });
}

// One fault for each set of keys. Those that other tensors bear out are named only if no other is left.
inline void add_faults(const Model& model, const std::vector<Fit>& misfits, const Keys& borne_out, Report& report) {
  std::map<Keys, std::vector<const Fit*>> by_cause;
  for (const Fit& fit : misfits) {
    Keys all;
    for (const Lengths& lengths : fit.contradicted)
      all.insert(lengths.front().keys.begin(), lengths.front().keys.end());
    Keys suspects = all;
    std::erase_if(suspects, [&](const auto& key) { return borne_out.contains(key.first); });
    by_cause[suspects.empty() ? all : suspects].push_back(&fit);
    report.tensors.emplace_back(fit.use->tensor->name());
  }
  for (auto cause = by_cause.begin(); cause != by_cause.end();) {
    const auto simpler = std::ranges::find_if(by_cause, [&](const auto& other) {
      return other.first.size() < cause->first.size() && std::ranges::includes(cause->first, other.first);
    });
    if (simpler != by_cause.end()) std::ranges::copy(cause->second, std::back_inserter(simpler->second));
    cause = simpler != by_cause.end() ? by_cause.erase(cause) : std::next(cause);
  }
  for (const auto& [keys, fits] : by_cause) {
    const Member& example = *fits.front()->use->tensor;
    for (const auto& [key, value] : keys) report.settings.insert(key);
    report.faults.push_back(fmt::format("{} has {}, so {} should have the shape {}, but has {}{}", model.name(),
                                        spelled(keys), example.name(), bracketed(fits.front()->expected),
                                        bracketed(example.shape()),
                                        fits.size() > 1 ? fmt::format(" (and {} more)", fits.size() - 1) : ""));
  }
}

}  // namespace shapes

// What the shapes of one model were held against.
struct ShapeCoverage {
  Keys keys;
  std::unordered_set<const Member*> tensors;
};

inline ShapeCoverage find_wrong_shapes(const Model& model, Report& report) {
  ShapeCoverage coverage;
  Keys cleared;
  std::vector<shapes::Fit> misfits;
  for (const Stack& stack : model.stacks) {
    std::vector<shapes::Fit> fits;
    std::map<std::uint64_t, Settings> by_layer;
    const auto settings_of = [&](std::uint64_t layer) -> const Settings& {
      constexpr std::uint64_t max_listed_layers = 512;
      if (!model.is_gguf() || layer >= max_listed_layers) return stack.settings;
      if (!by_layer.contains(layer)) by_layer.emplace(layer, stack.settings.at_layer(layer));
      return by_layer.at(layer);
    };
    // Anything may be called `norm`. Only beside known layers is it sure to have their width.
    const bool has_known_layers = std::ranges::any_of(stack.uses, [](const Use& use) { return use.layer != unknown; });
    for (const Use& use : stack.uses) {
      const Member& tensor = *use.tensor;
      if (!has_known_layers && use.roles.front()->shape.size() == 1) continue;
      if (use.leaf == Use::Leaf::other || !has_width(tensor) || !tensor.is_selected()) continue;
      if (auto fit = shapes::best_fit(settings_of(use.layer), use)) fits.push_back(std::move(*fit));
    }
    shapes::drop_assumptions(fits);
    shapes::drop_designs(stack, fits);
    for (shapes::Fit& fit : fits) {
      for (const Length& length : fit.borne_out) {
        coverage.keys.insert(length.keys.begin(), length.keys.end());
        // A default can cancel a key, as in heads * (hidden / heads).
        if (length.assumptions.empty()) cleared.insert(length.keys.begin(), length.keys.end());
      }
      if (!fit.contradicted.empty()) {
        misfits.push_back(std::move(fit));
      } else if (!fit.borne_out.empty()) {
        coverage.tensors.insert(fit.use->tensor);
      }
    }
  }
  // What an encoder and a decoder share need fit only one of them, and is reported once.
  std::erase_if(misfits, [&](const shapes::Fit& fit) { return !coverage.tensors.insert(fit.use->tensor).second; });
  shapes::add_faults(model, misfits, cleared, report);
  return coverage;
}

}  // namespace lens::layout
