// Tests an analyzer on tensors in memory, with any test framework or none. Compile the plugin's sources into the test:
//
//   const lens::testing::Harness harness("my-detector", {{"limit", "3"}});
//   const auto results = harness.run({lens::testing::tensor("w", {2, 2}, {1, 2, 3, 4})});
//   LENS_EXPECT(results.metric("w", "above") == 1);
//
// It calls the plugin's C table as the host does. Rules and globs are the host's work, so test those with `lens
// analyze`. A whole-tensor analyzer measures each tensor here, whatever its `match`.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "testing/scan.hpp"

// Unlike assert, it stays in a release build.
#define LENS_EXPECT(...) \
  ::lens::testing::detail::expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

namespace lens::testing {

namespace detail {

inline void expect(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
  std::exit(EXIT_FAILURE);
}

inline const lens_plugin* linked_plugin() {
  static const lens_host host{
      LENS_ABI_VERSION, sizeof(lens_host),
      "testing",        [](lens_str text) { std::fprintf(stderr, "%.*s\n", static_cast<int>(text.size), text.data); },
      [] { return 0; }, LENS_ABI_REVISION};
  static const lens_plugin* const plugin = lens_plugin_entry(&host);
  return plugin;
}

}  // namespace detail

// Every failure, the plugin's own included, is thrown as a lens::Error.
class Harness {
 public:
  // Options are text, as in a config. Those that are not given have their defaults.
  explicit Harness(std::string_view analyzer, const Settings& options = {},
                   const lens_plugin* plugin = detail::linked_plugin()) {
    find(analyzer, plugin);
    for (const lens_option_info* option : std::span(table_.options, table_.option_count)) {
      options_[option->name] = option->default_value;
    }
    for (const auto& [name, value] : options) {
      if (!options_.contains(name)) throw detail::failure("the analyzer has no option '" + name + "'");
      options_[name] = value;
    }
  }

  // Metadata for `finish_checkpoint` and `measure`: keys, with values in JSON.
  Facts facts;
  // Results of different cuts agree if |a - b| <= absolute_tolerance + relative_tolerance * |b|.
  double relative_tolerance = 1e-9;
  double absolute_tolerance = 1e-12;
  // The host splits only rows of more than 65,536 elements, and `run` stands in for those by splitting short ones.
  // Turn this off for an analyzer that passes over tensors with such long rows.
  bool splits_rows = true;

  // The results of the host's cuts. Throws unless finer cuts, spread over several instances, give the same.
  [[nodiscard]] Results run(const std::vector<Input>& tensors) const {
    Results expected = run(tensors, Cuts{});
    std::vector<Cuts> finer{{.slab_elements = 1, .block_elements = 1, .instances = 2, .whole_rows = true},
                            {.block_elements = 1, .whole_rows = true},
                            {.slab_elements = 4096, .block_elements = 1024, .instances = 3, .whole_rows = true}};
    if (splits_rows) {
      finer.push_back({.slab_elements = 7, .block_elements = 3, .instances = 3});
      finer.push_back({.slab_elements = 1, .block_elements = 1, .instances = 2});
    }
    for (const Cuts& cuts : finer) {
      const std::string difference = first_difference(run(tensors, cuts), expected);
      if (difference.empty()) continue;
      throw detail::failure(difference + ", in slabs of " + std::to_string(cuts.slab_elements) + " and blocks of " +
                            std::to_string(cuts.block_elements) + " elements" +
                            (cuts.whole_rows ? " (at least a row)" : "") + " on " + std::to_string(cuts.instances) +
                            " instances. Check merge(), the tallies, and what update() assumes of a block.");
    }
    return expected;
  }

  [[nodiscard]] Results run(const std::vector<Input>& tensors, const Cuts& cuts) const {
    for (const Input& input : tensors) {
      if ((input.other != nullptr) == takes_pairs_) continue;
      throw detail::failure("'" + input.name + (takes_pairs_ ? "' must" : "' must not") +
                            " be a pair() for this analyzer");
    }
    return detail::Scan(table_, options_, facts, tensors).run(cuts);
  }

 private:
  void find(std::string_view id, const lens_plugin* plugin) {
    if (plugin == nullptr || plugin->abi_version != LENS_ABI_VERSION) {
      throw detail::failure("the plugin could not start, or was built for another version of the interface");
    }
    for (const lens_extension& extension : std::span(plugin->extensions, plugin->extension_count)) {
      takes_pairs_ = std::string_view(extension.name) == LENS_EXT_PAIR;
      if (!takes_pairs_ && !has_word(LENS_EXT_ANALYZER " " LENS_EXT_WHOLE, extension.name)) continue;
      const auto* offered = static_cast<const lens_analyzer*>(extension.table);
      if (offered->id != id) continue;
      std::memcpy(&table_, offered, std::min<std::size_t>(offered->struct_size, sizeof table_));
      return;
    }
    throw detail::failure("the plugin '" + std::string(plugin->id) + "' has no analyzer '" + std::string(id) + "'");
  }

  [[nodiscard]] bool agree(double got, double expected) const {
    if (std::isnan(got) || std::isnan(expected)) return std::isnan(got) && std::isnan(expected);
    return std::abs(got - expected) <= absolute_tolerance + relative_tolerance * std::abs(expected);
  }

  [[nodiscard]] std::string first_difference(const Results& got, const Results& expected) const {
    for (const auto& [ours, theirs] :
         {std::pair(&got.tensors, &expected.tensors), std::pair(&got.summaries, &expected.summaries)}) {
      for (const auto& [owner, values] : *theirs) {
        for (const auto& [name, value] : values) {
          const double other = ours->at(owner).at(name);
          if (agree(other, value)) continue;
          return "'" + name + "' of '" + owner + "' is " + spelled(value) + " with the host's cuts, but " +
                 spelled(other);
        }
      }
    }
    if (got.hashes != expected.hashes) return "a hash differs from that of the host's cuts";
    const auto same = [](const Finding& a, const Finding& b) {
      return a.rule == b.rule && a.message == b.message && a.tensors == b.tensors && a.element == b.element;
    };
    return std::ranges::equal(got.findings, expected.findings, same)
               ? ""
               : "the findings differ from those of the host's cuts";
  }

  static std::string spelled(double value) {
    std::array<char, 32> digits{};
    std::snprintf(digits.data(), digits.size(), "%.12g", value);
    return std::isnan(value) ? "undefined" : digits.data();
  }

  lens_analyzer table_{};
  bool takes_pairs_ = false;
  Settings options_;
};

}  // namespace lens::testing
