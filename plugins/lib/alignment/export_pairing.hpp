// The state that the steps of `match_export` share. The source is the side that the export was made from.
#pragma once

#include "exports.hpp"
#include "lib/dotted/dotted.hpp"
#include "lib/pair_stats/pair_stats.hpp"
#include "origins.hpp"

namespace lens::alignment {

inline constexpr std::size_t nowhere = SIZE_MAX;

struct Slot {
  Item item;
  Member member;
  Shape shape;
  Origin origin = {};
  bool is_placed = false;  // a link or another reason accounts for it
  std::uint64_t link_count = 0;
};

// How an exported tensor holds a source's. Positions are those in `ExportPairing`, and one may be `nowhere`.
struct Link {
  std::size_t source;
  std::size_t exported;
  bool is_transposed = false;
  bool may_be_computed = false;
  Shape bands = {};
  std::string obstacle = {};  // why they cannot be compared
};

struct ExportPairing {
  Session session;
  MappedSide& source_side;
  MappedSide& export_side;
  bool are_both_exports = false;
  std::vector<Slot> sources = {};
  std::vector<Slot> exported = {};
  std::vector<Link> links = {};
  std::map<std::string, std::size_t, std::less<>> source_positions = {};  // by key
  std::map<std::string, std::size_t, std::less<>> export_positions = {};  // by name

  void add(Link link);
  [[nodiscard]] std::size_t find_source(std::string_view key) const;
  [[nodiscard]] std::size_t bias_of(std::size_t exported_position) const;
  // Whether the shapes agree, apart from axes of length 1.
  [[nodiscard]] bool fits(const Link& link) const;
  // The exported tensor or a view of it, in the source's shape if that fits.
  [[nodiscard]] std::uint64_t shown(const Link& link) const;
  // Nothing for a link that cannot be read. With one side, the result has its hash.
  [[nodiscard]] std::vector<std::optional<pair_stats::Result>> measure(const std::vector<Link>& pairs) const;
};

// "layers.0.q", of "layers.0.q.weight"
std::string_view module_of(std::string_view name);
std::string in_module(std::string_view module, std::string_view leaf);
Shape without_ones(Shape shape);

// The steps, in their order. The first returns the links that it leaves until content has had its say.
std::vector<Link> link_by_name(ExportPairing& pairing, const Renamer& rename);
void link_by_content(ExportPairing& pairing);
void explain_folding(ExportPairing& pairing);

}  // namespace lens::alignment
