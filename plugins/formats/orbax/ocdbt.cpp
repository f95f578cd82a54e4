// Walks OCDBT's trees level by level, and looks keys up in what survived.
#include <fmt/core.h>

#include <algorithm>

#include "formats/orbax/records.hpp"
#include "formats/orbax/store.hpp"

namespace orbax {
namespace {

// A large node takes its size several times over while it is parsed.
constexpr std::size_t nodes_at_once = 4;

class OcdbtStore final : public Store {
 public:
  OcdbtStore(Folder folder, const std::vector<std::string>& bases, lens::Catalog& catalog, Faults& faults)
      : folder_(std::move(folder)) {
    std::vector<NodeReference> level = read_roots(bases, catalog);
    while (!level.empty()) level = read_level(level, catalog);
    std::ranges::stable_sort(gaps_, {}, &Gap::first_key);
    for (const Gap& gap : gaps_) faults.add(*gap.fault);
    measure_files();
  }

  [[nodiscard]] std::optional<Value> find(const std::string& key) const override {
    const auto found = entries_.find(key);
    if (found == entries_.end()) {
      const auto after = std::ranges::upper_bound(gaps_, key, {}, &Gap::first_key);
      if (after == gaps_.begin()) return std::nullopt;
      const Gap& gap = *std::prev(after);
      if (!gap.end_key || key < *gap.end_key) throw Fault(*gap.fault);
      return std::nullopt;
    }
    const auto& [node_file, range, inline_value] = found->second;
    if (!range.file) return Value{node_file.from_memory(inline_value), 0, inline_value.size()};
    const lens::Source file = open(range);
    const Use& use = uses_.at(range.file->path);
    if (range.offset + range.length > file.size()) throw truncated(file, use.end);
    // Otherwise a small file could stand for any amount of data.
    if (use.bytes > use.end) throw lens::unsupported(fmt::format("several keys share bytes of {}", file.name()));
    return Value{file, range.offset, range.length};
  }

  [[nodiscard]] std::string file_of(const std::string& /*key*/) const override { return folder_.name(); }

  [[nodiscard]] std::vector<std::string> other_arrays(const std::set<std::string>& known) const override {
    std::vector<std::string> keys;
    for (const auto& [key, entry] : entries_) {
      if (!key.ends_with(zarr2_suffix) && !key.ends_with(zarr3_suffix)) continue;
      if (!known.contains(key.substr(0, key.rfind('/')))) keys.push_back(key);
    }
    return keys;
  }

 private:
  struct Entry {
    lens::Source node_file;
    DataRange range;
    std::string inline_value;
  };

  // The keys below a record that could not be read.
  struct Gap {
    std::string first_key;
    std::optional<std::string> end_key;
    std::shared_ptr<const Fault> fault;
  };

  struct Use {
    std::uint64_t end = 0;
    std::uint64_t bytes = 0;
  };

  [[nodiscard]] lens::Source open(const DataRange& range) const {
    const std::string& path = range.file->path;
    if (const auto file = folder_.open(path)) return *file;
    throw Fault({.rule = lens::rule_id::missing_shard,
                 .message = fmt::format("the OCDBT database needs '{}', which is absent", path),
                 .file = folder_.name_of(path)},
                folder_.name_of(path.substr(0, path.find('/'))));
  }

  void add_gap(const Failure& failure, const NodeReference& lost) {
    // Nothing can be said about the keys below it, so no array can be called whole or damaged.
    if (!failure.fault) throw lens::unsupported(failure.unsupported);
    gaps_.push_back({lost.first_key, lost.end_key, failure.fault});
  }

  std::vector<NodeReference> read_roots(const std::vector<std::string>& bases, lens::Catalog& catalog) {
    std::vector<std::optional<lens::Source>> files(bases.size());
    catalog.for_each(bases.size(),
                     [&](std::size_t i) { files[i] = folder_.open(bases[i] + std::string(manifest_file)); });
    std::vector<NodeReference> roots;
    for (std::size_t i = 0; i < bases.size(); ++i) {
      const std::optional<lens::Source>& file = files[i];
      if (!file) continue;
      count_file(*file, catalog);
      const Failure failure = attempt(file->name(), [&] {
        if (auto root = read_manifest(*file, bases[i], budget_)) roots.push_back(std::move(*root));
      });
      if (failure) add_gap(failure, {});
    }
    return roots;
  }

  std::vector<NodeReference> read_level(const std::vector<NodeReference>& level, lens::Catalog& catalog) {
    struct Outcome {
      std::optional<lens::Source> file;
      Node node;
      Failure failure;
    };
    std::vector<Outcome> outcomes(level.size());
    const std::string blamed = folder_.name_of(manifest_file);
    catalog.for_each(std::min(nodes_at_once, level.size()), [&](std::size_t lane) {
      for (std::size_t i = lane; i < level.size(); i += nodes_at_once) {
        Outcome& outcome = outcomes[i];
        outcome.failure = attempt(
            blamed, [&] { outcome.node = read_node(outcome.file.emplace(open(level[i].range)), level[i], budget_); });
        if (!outcome.failure.unsupported.empty()) throw lens::unsupported(outcome.failure.unsupported);
      }
    });
    std::vector<NodeReference> below;
    for (std::size_t i = 0; i < level.size(); ++i) {
      Outcome outcome = std::move(outcomes[i]);
      if (outcome.failure) add_gap(outcome.failure, level[i]);
      if (!outcome.file) continue;
      count_file(*outcome.file, catalog);
      std::ranges::move(outcome.node.children, std::back_inserter(below));
      for (LeafEntry& entry : outcome.node.entries) {
        entries_.emplace(std::move(entry.key), Entry{*outcome.file, entry.range, std::move(entry.inline_value)});
      }
    }
    return below;
  }

  void measure_files() {
    for (const auto& [key, entry] : entries_) {
      if (!entry.range.file) continue;
      Use& use = uses_[entry.range.file->path];
      use.end = std::max(use.end, entry.range.offset + entry.range.length);
      use.bytes += std::min(entry.range.length, lens::unknown - use.bytes);
    }
  }

  Folder folder_;
  TreeBudget budget_;
  std::map<std::string, Entry> entries_;
  std::vector<Gap> gaps_;
  std::map<std::string, Use> uses_;  // by path
};

}  // namespace

std::unique_ptr<Store> ocdbt_store(const Folder& folder, const std::vector<std::string>& bases, lens::Catalog& catalog,
                                   Faults& faults) {
  return std::make_unique<OcdbtStore>(folder, bases, catalog, faults);
}

}  // namespace orbax
