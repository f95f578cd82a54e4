// Links by the names that the export has kept, or that its graph suggests.
#include <set>

#include "export_pairing.hpp"

namespace lens::alignment {
namespace {

using By = Parameter::By;

constexpr std::size_t max_dropped_segments = 6;

// The name, and what is left of it without its first segments.
std::vector<std::string_view> endings_of(std::string_view name) {
  std::vector<std::string_view> endings{name};
  for (std::size_t dot = name.find('.'); dot != name.npos && endings.size() <= max_dropped_segments;
       dot = name.find('.')) {
    name.remove_prefix(dot + 1);
    endings.push_back(name);
  }
  return endings;
}

// An exported module may wrap the one that was saved, or be a part of it.
struct Shift {
  std::string dropped;
  std::string added;

  auto operator<=>(const Shift&) const = default;
  [[nodiscard]] std::string apply(std::string_view name) const {
    return name.starts_with(dropped) ? added + std::string(name.substr(dropped.size())) : std::string(name);
  }
};

class Namer {
 public:
  Namer(ExportPairing& pairing, const Renamer& rename) : pairing_(pairing) {
    for (std::size_t i = 0; i < pairing.sources.size(); ++i) {
      const std::string& key = plain_keys_.try_emplace(without_wrappers(pairing.sources[i].item.key), i).first->first;
      for (const std::string_view ending : endings_of(key)) by_ending_[ending].push_back(key);
    }
    for (Slot& slot : pairing.exported) {
      for (Parameter& parameter : slot.origin.sources) {
        for (std::string& name : parameter.names) name = without_wrappers(rename(pairing.export_side, name));
      }
    }
    find_shifts();
  }

  std::vector<Link> link() {
    for (std::size_t i = 0; i < pairing_.exported.size(); ++i) collect(i);
    std::vector<Link> doubtful;
    for (auto& [source, offers] : offers_) {
      std::ranges::stable_sort(offers, {}, &Offer::rank);
      const auto is_rival = [&best = offers.front()](const Offer& offer) {
        return offer.rank == best.rank && offer.link.exported != best.link.exported;
      };
      const bool is_sure = offers.front().rank < Rank::late && std::ranges::none_of(offers, is_rival);
      if (is_sure) pairing_.add(offers.front().link);
      for (std::size_t i = is_sure ? 1 : 0; i < offers.size(); ++i) {
        if (!is_sure || offers[i].rank <= Rank::use) doubtful.push_back(offers[i].link);
      }
    }
    for (Slot& slot : pairing_.exported) {
      if (slot.origin.module)
        slot.origin.module = module_of(shifts_[slot.origin.prefix].apply(in_module(*slot.origin.module, "_")));
    }
    return doubtful;
  }

 private:
  // What a layer uses goes before what merely has the name, so that weights which changed places are found.
  enum class Rank { use_and_name, use, name, guess, late };

  struct Offer {
    Link link;
    Rank rank;
  };

  static std::string own_name(const Slot& slot) {
    const std::string& key = slot.item.key;
    return without_wrappers(key.starts_with(slot.origin.prefix) ? key.substr(slot.origin.prefix.size()) : key);
  }

  void vote(const Slot& slot, const std::string& name, std::set<Shift>& shifts) const {
    constexpr std::size_t max_namesakes = 64;
    for (const std::string_view ending : endings_of(name)) {
      const auto found = by_ending_.find(ending);
      if (found == by_ending_.end() || found->second.size() > max_namesakes) continue;
      for (const std::string_view key : found->second) {
        Shift shift{name.substr(0, name.size() - ending.size()),
                    std::string(key.substr(0, key.size() - ending.size()))};
        const bool is_one_sided = without_containers(shift.dropped).empty() || without_containers(shift.added).empty();
        const Slot& source = pairing_.sources[plain_keys_.find(key)->second];
        if (is_one_sided && element_count(source.shape) == element_count(slot.shape)) shifts.insert(std::move(shift));
      }
    }
  }

  // For each part of the export, the one that explains the most names. It has to explain half of them.
  void find_shifts() {
    std::map<std::string, std::map<Shift, std::size_t>> votes;
    std::map<std::string, std::size_t> voters;
    for (const Slot& slot : pairing_.exported) {
      if (slot.origin.kind != Origin::Kind::weight) continue;
      std::set<Shift> shifts;
      if (!slot.origin.is_generated) vote(slot, own_name(slot), shifts);
      for (const Parameter& parameter : slot.origin.sources) {
        for (const std::string& name : parameter.names) vote(slot, name, shifts);
      }
      voters[slot.origin.prefix] += shifts.empty() ? 0 : 1;
      for (const Shift& shift : shifts) ++votes[slot.origin.prefix][shift];
    }
    for (const auto& [prefix, counts] : votes) {
      // Among equals, a model goes before its average or its teacher.
      const auto merit = [](const auto& entry) {
        const auto& [shift, count] = entry;
        return std::tuple(count, without_containers(shift.added).empty(),
                          SIZE_MAX - shift.dropped.size() - shift.added.size());
      };
      const auto best = std::ranges::max_element(counts, {}, merit);
      if (2 * best->second >= voters[prefix]) shifts_[prefix] = best->first;
    }
  }

  [[nodiscard]] std::size_t find(const Slot& slot, const std::string& name) {
    for (const std::string& key : {slot.origin.prefix.empty() ? "" : without_wrappers(slot.origin.prefix + name),
                                   shifts_[slot.origin.prefix].apply(name), name}) {
      if (const auto found = plain_keys_.find(key); found != plain_keys_.end() && !key.empty()) return found->second;
    }
    return nowhere;
  }

  [[nodiscard]] bool is_possible(const Link& link, const Parameter& parameter) const {
    const Slot& slot = pairing_.exported[link.exported];
    if (!parameter.bands.empty()) return parameter.shape == pairing_.sources[link.source].shape;
    return parameter.by == By::name || !slot.origin.opaque.empty() || pairing_.fits(link);
  }

  void collect(std::size_t position) {
    const Slot& slot = pairing_.exported[position];
    if (slot.is_placed) return;
    const std::size_t namesake = find(slot, own_name(slot));
    const bool is_chance = pairing_.are_both_exports && slot.origin.is_generated;
    // What has kept a parameter's name has kept its layout.
    const bool is_as_saved = namesake != nowhere && !is_chance;
    if (namesake != nowhere) {
      Link link{namesake, position, is_chance && slot.origin.is_transposed};
      if (!pairing_.fits(link) && slot.origin.is_transposed)
        link.is_transposed = pairing_.fits({namesake, position, true});
      if (is_as_saved || pairing_.fits(link)) offers_[namesake].push_back({link, is_chance ? Rank::late : Rank::name});
    }
    for (const Parameter& parameter : slot.origin.sources) {
      std::optional<Link> misfit;
      const auto is_offered = [&](const std::string& name) {
        const Link link{find(slot, name), position, parameter.is_transposed && !is_as_saved,
                        parameter.may_be_computed && !pairing_.are_both_exports && !is_as_saved, parameter.bands};
        if (link.source == nowhere) return false;
        // A module may run its child's parameter, or another of its own, itself.
        if (is_as_saved && link.source != namesake && parameter.by != By::name && is_within(namesake, link.source))
          return false;
        if (!is_possible(link, parameter)) {
          if (!misfit && is_resized(link, parameter)) misfit = link;
          return false;
        }
        const Rank by_use = link.source == namesake ? Rank::use_and_name : Rank::use;
        offers_[link.source].push_back({link, parameter.by == By::use    ? by_use
                                              : parameter.by == By::name ? Rank::name
                                                                         : Rank::guess});
        return true;
      };
      if (std::ranges::none_of(parameter.names, is_offered) && misfit && !is_as_saved)
        offers_[misfit->source].push_back({*misfit, Rank::late});
    }
  }

  [[nodiscard]] bool is_within(std::size_t source, std::size_t neighbour) const {
    return pairing_.sources[source].item.key.starts_with(
        in_module(module_of(pairing_.sources[neighbour].item.key), ""));
  }

  // Not a slice of the parameter, nor several fused, but the same layer in another size or left untransposed.
  [[nodiscard]] bool is_resized(const Link& link, const Parameter& parameter) const {
    if (!link.is_transposed || !parameter.bands.empty()) return false;
    const std::uint64_t ours = element_count(pairing_.sources[link.source].shape);
    const std::uint64_t theirs = element_count(pairing_.exported[link.exported].shape);
    // Cross-attention takes k and v, which are two thirds of the fused matrix.
    const bool is_slice = 3 * theirs == 2 * ours;
    return ours == theirs || (ours > 0 && theirs > 0 && ours % theirs != 0 && theirs % ours != 0 && !is_slice);
  }

  ExportPairing& pairing_;
  std::map<std::string, std::size_t, std::less<>> plain_keys_;
  std::map<std::string_view, std::vector<std::string_view>> by_ending_;
  std::map<std::string, Shift> shifts_;
  std::map<std::size_t, std::vector<Offer>> offers_;
};

}  // namespace

std::vector<Link> link_by_name(ExportPairing& pairing, const Renamer& rename) { return Namer(pairing, rename).link(); }

}  // namespace lens::alignment
