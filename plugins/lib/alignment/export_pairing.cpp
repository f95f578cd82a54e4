#include "export_pairing.hpp"

namespace lens::alignment {

std::string_view module_of(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return name.substr(0, dot == name.npos ? 0 : dot);
}

std::string in_module(std::string_view module, std::string_view leaf) {
  return std::string(module).append(module.empty() ? "" : ".").append(leaf);
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

void ExportPairing::add(Link link) {
  if (link.source != nowhere) sources[link.source].is_placed = true;
  if (link.exported != nowhere) {
    exported[link.exported].is_placed = true;
    ++exported[link.exported].link_count;
    const bool has_like_source = are_both_exports && link.source != nowhere &&
                                 sources[link.source].origin.opaque == exported[link.exported].origin.opaque;
    if (link.obstacle.empty() && !has_like_source) link.obstacle = exported[link.exported].origin.opaque;
  }
  links.push_back(std::move(link));
}

std::size_t ExportPairing::find_source(std::string_view key) const {
  const auto found = source_positions.find(key);
  return found == source_positions.end() ? nowhere : found->second;
}

std::size_t ExportPairing::bias_of(std::size_t exported_position) const {
  const auto found = export_positions.find(exported[exported_position].origin.bias);
  return found == export_positions.end() ? nowhere : found->second;
}

bool ExportPairing::fits(const Link& link) const {
  Shape shape = without_ones(exported[link.exported].shape);
  if (link.is_transposed) std::ranges::reverse(shape);
  return shape == without_ones(sources[link.source].shape);
}

std::uint64_t ExportPairing::shown(const Link& link) const {
  const Slot& slot = exported[link.exported];
  std::uint64_t index = slot.item.index;
  if (!slot.member.is_readable()) return index;
  Shape shape = slot.shape;
  if (link.is_transposed && shape.size() == 2) {
    index = export_side.add(permuted(whole(index, shape), {1, 0}));
    std::ranges::reverse(shape);
  }
  const bool is_reshaped = link.source != nowhere && fits(link) && shape != sources[link.source].shape;
  return is_reshaped ? export_side.add({index, sources[link.source].shape}) : index;
}

std::vector<std::optional<pair_stats::Result>> ExportPairing::measure(const std::vector<Link>& pairs) const {
  std::vector<Pair> readable;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const Link& link = pairs[i];
    const bool has_source = link.source != nowhere;
    const bool has_exported = link.exported != nowhere;
    if ((has_source && !sources[link.source].member.is_readable()) ||
        (has_exported && !exported[link.exported].member.is_readable()) || (has_source && has_exported && !fits(link)))
      continue;
    positions.push_back(i);
    readable.push_back({(has_source ? sources[link.source] : exported[link.exported]).item.name,
                        has_source ? sources[link.source].item.index : unknown, has_exported ? shown(link) : unknown,
                        pair_stats::encode(pair_stats::Request{.wants_hash = has_source != has_exported})});
  }
  std::vector<std::optional<pair_stats::Result>> results(pairs.size());
  if (readable.empty()) return results;
  const Comparison comparison =
      session.compare(source_side.input, export_side.input, pair_stats::analyzer_id, readable);
  for (std::size_t i = 0; i < positions.size(); ++i) results[positions[i]] = pair_stats::result_of(comparison, i);
  return results;
}

}  // namespace lens::alignment
