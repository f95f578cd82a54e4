#include "exports.hpp"

#include <fmt/core.h>

#include <set>

#include "export_pairing.hpp"

namespace lens::alignment {
namespace {

using Role = Origin::Kind;

std::vector<Slot> slots_of(const MappedSide& side, const Origins& origins) {
  std::vector<Slot> slots;
  for (const Item& item : side.items) {
    const Member member = side.input.member(item.index);
    Slot& slot = slots.emplace_back(Slot{item, member, shape_of(member)});
    // What the user's transforms have made is laid out and named as the user says.
    if (const auto found = origins.find(item.name); found != origins.end() && item.index < side.input.tensor_count())
      slot.origin = found->second;
  }
  return slots;
}

std::set<std::string_view> keys_of(const std::vector<Slot>& slots, bool of_weights) {
  std::set<std::string_view> keys;
  for (const Slot& slot : slots) {
    if ((slot.origin.kind == Role::weight) == of_weights) keys.insert(slot.item.key);
  }
  return keys;
}

bool has_opaque(const Origins& origins) {
  return std::ranges::any_of(origins, [](const auto& entry) { return !entry.second.opaque.empty(); });
}

// Shows an export as the checkpoint that it came from, as far as its graph tells.
void restore_source(MappedSide& side, std::vector<Slot>& slots) {
  std::set<std::string> taken;
  for (const Slot& slot : slots) taken.insert(slot.item.key);
  for (Slot& slot : slots) {
    if (!slot.origin.is_generated || slot.origin.kind > Role::table) continue;
    const auto named = std::ranges::find_if(slot.origin.sources, [&](const Parameter& parameter) {
      return parameter.bands.empty() && !parameter.names.empty() &&
             (parameter.by != Parameter::By::guess || slot.origin.kind == Role::weight) &&
             taken.insert(slot.origin.prefix + parameter.names.front()).second;
    });
    if (named != slot.origin.sources.end()) {
      slot.item.name = slot.item.key = slot.origin.prefix + named->names.front();
      slot.origin.is_generated = false;
    }
    if (!slot.origin.is_transposed || slot.shape.size() != 2 || !slot.member.is_readable()) continue;
    slot.item.index = side.add(permuted(whole(slot.item.index, slot.shape), {1, 0}));
    std::ranges::reverse(slot.shape);
  }
}

void link_namesakes(ExportPairing& pairing, bool of_weights) {
  for (std::size_t j = 0; j < pairing.exported.size(); ++j) {
    if ((pairing.exported[j].origin.kind == Role::weight) != of_weights) continue;
    if (const std::size_t i = pairing.find_source(pairing.exported[j].item.key); i != nowhere) pairing.add({i, j});
  }
}

void index_slots(ExportPairing& pairing) {
  pairing.source_positions.clear();
  for (std::size_t i = 0; i < pairing.sources.size(); ++i) {
    if (!pairing.source_positions.emplace(pairing.sources[i].item.key, i).second) {
      throw unsupported(
          fmt::format("two tensors would both be compared as '{}'. Give them different names under `rename:`",
                      pairing.sources[i].item.key));
    }
  }
  for (std::size_t j = 0; j < pairing.exported.size(); ++j) pairing.export_positions[pairing.exported[j].item.name] = j;
}

// A tensor that is tied to one with a counterpart is compared through that one.
void place_tied(std::vector<Slot>& slots) {
  const auto root = [](const Slot& slot) {
    return slot.item.alias_of != unknown ? slot.item.alias_of : slot.item.index;
  };
  std::set<std::uint64_t> placed;
  for (const Slot& slot : slots) {
    if (slot.is_placed) placed.insert(root(slot));
  }
  for (Slot& slot : slots) slot.is_placed |= placed.contains(root(slot));
}

void find_links(ExportPairing& pairing, const Renamer& rename) {
  index_slots(pairing);
  if (pairing.are_both_exports) {
    // Numbered names mean the same only in the same graph.
    if (keys_of(pairing.sources, false) == keys_of(pairing.exported, false)) link_namesakes(pairing, false);
    if (keys_of(pairing.sources, true) == keys_of(pairing.exported, true)) link_namesakes(pairing, true);
    if (!std::ranges::all_of(pairing.sources, &Slot::is_placed) &&
        keys_of(pairing.sources, true) != keys_of(pairing.exported, true)) {
      restore_source(pairing.source_side, pairing.sources);
      index_slots(pairing);
    }
  }
  const std::vector<Link> doubtful = link_by_name(pairing, rename);
  link_by_content(pairing);
  for (const Link& link : doubtful) {
    const Slot& slot = pairing.exported[link.exported];
    if (!slot.is_placed && (slot.origin.kind == Role::weight || !pairing.sources[link.source].is_placed))
      pairing.add(link);
  }
  place_tied(pairing.sources);
  place_tied(pairing.exported);
  explain_folding(pairing);
  for (std::size_t i = 0; i < pairing.sources.size(); ++i) {
    if (!pairing.sources[i].is_placed) pairing.add({i, nowhere});
  }
  for (std::size_t j = 0; j < pairing.exported.size(); ++j) {
    const Slot& slot = pairing.exported[j];
    if (!slot.is_placed && slot.origin.kind == Role::weight) pairing.add({nowhere, j});
  }
}

bool is_selected(const ExportPairing& pairing, const Link& link) {
  bool is_included = false;
  for (const Slot* slot : {link.source == nowhere ? nullptr : &pairing.sources[link.source],
                           link.exported == nowhere ? nullptr : &pairing.exported[link.exported]}) {
    if (slot != nullptr && slot->item.is_excluded) return false;
    is_included |= slot != nullptr && slot->item.is_included;
  }
  return is_included;
}

// With the source as the base.
void add_matches(const ExportPairing& pairing, const Link& link, Match match, std::vector<Match>& matches) {
  if (link.bands.empty() || !match.obstacle.empty() || !pairing.sources[link.source].member.is_readable() ||
      !pairing.exported[link.exported].member.is_readable()) {
    if (link.exported != nowhere) match.other = pairing.shown(link);
    return matches.push_back(std::move(match));
  }
  Shape shape = pairing.sources[link.source].shape;
  const std::uint64_t rows = shape.at(0) /= link.bands.size();
  for (std::size_t i = 0; i < link.bands.size(); ++i) {
    matches.push_back(
        {fmt::format("{}[{}:{}]", match.name, i * rows, (i + 1) * rows), match.other_name,
         pairing.source_side.add({match.base, shape, {}, i * element_count(shape)}),
         pairing.export_side.add({pairing.exported[link.exported].item.index, shape, {}, link.bands[i]})});
  }
}

std::vector<Match> matches_of(ExportPairing& pairing) {
  std::ranges::stable_sort(pairing.links, {}, &Link::source);
  std::vector<Match> matches;
  std::set<std::string> names;
  for (Link& link : pairing.links) {
    if (!is_selected(pairing, link)) continue;
    Match match{.name = "", .other_name = "", .obstacle = link.obstacle};
    if (link.exported != nowhere) match.name = match.other_name = pairing.exported[link.exported].item.name;
    if (link.source != nowhere) {
      match.name = pairing.sources[link.source].item.name;
      match.base = pairing.sources[link.source].item.index;
    }
    if (!names.insert(match.name).second) match.name += " as " + match.other_name;
    // Quantizers and folding change the shape too.
    if (link.source == nowhere || !link.obstacle.empty()) link.is_transposed = false;
    add_matches(pairing, link, std::move(match), matches);
  }
  return matches;
}

}  // namespace

std::optional<std::vector<Match>> match_export(const Session& session, MappedSide& base, MappedSide& other,
                                               const Renamer& rename) {
  const Origins ours = origins_of(base.input);
  const Origins theirs = origins_of(other.input);
  if ((ours.empty() && theirs.empty()) || base.items.empty() || other.items.empty()) return std::nullopt;
  const bool is_reversed = theirs.empty() || (has_opaque(ours) && !has_opaque(theirs));
  MappedSide& source = is_reversed ? other : base;
  MappedSide& exported = is_reversed ? base : other;
  ExportPairing pairing{session,
                        source,
                        exported,
                        !ours.empty() && !theirs.empty(),
                        slots_of(source, is_reversed ? theirs : ours),
                        slots_of(exported, is_reversed ? ours : theirs)};
  find_links(pairing, rename);
  std::vector<Match> matches = matches_of(pairing);
  if (matches.empty())
    throw unsupported("no weight is selected. Check --include and --exclude against the names that `lens tree` shows");
  for (Match& match : matches) {
    if (!is_reversed) continue;
    std::swap(match.base, match.other);
    match.other_name = match.other == unknown ? "" : match.name;
  }
  return matches;
}

}  // namespace lens::alignment
