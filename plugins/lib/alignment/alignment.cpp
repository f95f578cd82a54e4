#include "alignment.hpp"

#include <algorithm>
#include <lens/vocabulary/tags.hpp>
#include <map>
#include <unordered_map>
#include <unordered_set>

namespace lens::alignment {
namespace {

constexpr std::size_t none = SIZE_MAX;
constexpr int max_prefix_segments = 8;

Error collision(const Item& first, const Item& second, std::string_view key) {
  return unsupported("'" + first.name + "' and '" + second.name + "' would both be compared as '" + std::string(key) +
                     "'. Give them different names with `rename:` in a config, or leave one out with --exclude");
}

struct Side {
  explicit Side(const std::vector<Item>& all) : items(all), partners(all.size(), none) {
    for (const Item& item : items) keys.push_back(item.key);
  }

  [[nodiscard]] std::size_t weight_count() const {
    const auto is_weight = [](const Item& item) { return !item.is_optimizer && !item.is_side; };
    return static_cast<std::size_t>(std::ranges::count_if(items, is_weight));
  }

  template <class Shorten>
  void shorten_keys(Shorten shorten) {
    for (std::string& key : keys) key = std::string(shorten(key));
  }

  const std::vector<Item>& items;
  std::vector<std::string> keys;      // shortened stage by stage
  std::vector<std::size_t> partners;  // positions on the other side
};

// The unmatched items of one side that have the same key. An excluded one gives way to any other.
struct Claim {
  std::size_t position;
  std::size_t rival = none;
};

std::unordered_map<std::string_view, Claim> claims_of(const Side& side) {
  std::unordered_map<std::string_view, Claim> claims;
  for (std::size_t i = 0; i < side.items.size(); ++i) {
    if (side.partners[i] != none) continue;
    const auto [entry, is_new] = claims.try_emplace(side.keys[i], Claim{i});
    if (is_new || side.items[i].is_excluded) continue;
    Claim& claim = entry->second;
    (side.items[claim.position].is_excluded ? claim.position : claim.rival) = i;
  }
  return claims;
}

void require_unrivalled(const Side& side, const Claim& claim) {
  if (claim.rival != none) throw collision(side.items[claim.position], side.items[claim.rival], side.keys[claim.rival]);
}

void require_distinct_keys(const Side& side) {
  const auto claims = claims_of(side);
  for (const std::string& key : side.keys) require_unrivalled(side, claims.at(key));
}

void pair_equal_keys(Side& base, Side& other) {
  const auto ours = claims_of(base);
  const auto theirs = claims_of(other);
  for (const std::string& key : base.keys) {
    const auto our = ours.find(key);
    const auto their = theirs.find(key);
    if (our == ours.end() || their == theirs.end()) continue;
    require_unrivalled(base, our->second);
    require_unrivalled(other, their->second);
    base.partners[our->second.position] = their->second.position;
    other.partners[their->second.position] = our->second.position;
  }
}

// For each prefix, the number of unmatched keys of `prefixed` that `bare` has without it.
std::map<std::string, std::size_t> count_prefixes(const Side& prefixed, const Side& bare) {
  const auto wanted = claims_of(bare);
  std::map<std::string, std::size_t> counts;
  for (std::size_t i = 0; i < prefixed.keys.size(); ++i) {
    if (prefixed.partners[i] != none || prefixed.items[i].is_excluded || prefixed.items[i].is_side) continue;
    const std::string_view key = prefixed.keys[i];
    std::size_t length = 0;
    for (int depth = 0; depth < max_prefix_segments; ++depth) {
      const std::size_t dot = key.find('.', length);
      // A number picks one layer among several, so it is no part of a prefix.
      if (dot == std::string_view::npos || key.find_first_not_of("0123456789", length) == dot) break;
      length = dot + 1;
      if (wanted.contains(without_containers(key.substr(length)))) {
        ++counts[std::string(key.substr(0, length))];
        break;
      }
    }
  }
  return counts;
}

// A prefix has to account for half of the smaller model, or `bias` would be taken for `head.bias`. All of the best are
// dropped, so that a choice between `student.` and `teacher.` is a collision and not a guess.
void drop_common_prefix(Side& prefixed, const Side& bare) {
  const std::size_t needed = (std::min(prefixed.weight_count(), bare.weight_count()) + 1) / 2;
  auto counts = count_prefixes(prefixed, bare);
  std::erase_if(counts, [&](const auto& entry) {
    const auto has_it = [&](const std::string& key) { return key.starts_with(entry.first); };
    return entry.second < needed || std::ranges::any_of(bare.keys, has_it);
  });
  std::size_t best = 0;
  for (const auto& [prefix, count] : counts) best = std::max(best, count);
  prefixed.shorten_keys([&](std::string_view key) {
    for (const auto& [prefix, count] : counts) {
      if (count == best && key.starts_with(prefix)) return without_containers(key.substr(prefix.size()));
    }
    return key;
  });
}

void pair_by_name(Side& base, Side& other) {
  require_distinct_keys(base);
  require_distinct_keys(other);
  pair_equal_keys(base, other);
  for (Side* side : {&base, &other}) side->shorten_keys(without_wrappers);
  pair_equal_keys(base, other);
  for (Side* side : {&base, &other}) side->shorten_keys(without_containers);
  pair_equal_keys(base, other);
  drop_common_prefix(other, base);
  pair_equal_keys(base, other);
  drop_common_prefix(base, other);
  pair_equal_keys(base, other);
}

// Knows the tensors that have no partner but are tied to one that has, and so are compared through it.
class Ties {
 public:
  explicit Ties(const Side& side) : side_(side) {
    for (std::size_t i = 0; i < side.items.size(); ++i) {
      const Item& item = side.items[i];
      if (side.partners[i] != none) {
        paired_.insert(root(item));
      } else if (item.is_included && !item.is_excluded) {
        wanted_.insert(root(item));
      }
    }
  }

  [[nodiscard]] bool is_covered(const Item& item) const { return paired_.contains(root(item)); }
  [[nodiscard]] bool is_included(std::size_t position) const {
    return side_.items[position].is_included || wanted_.contains(root(side_.items[position]));
  }

 private:
  static std::uint64_t root(const Item& item) { return item.alias_of != unknown ? item.alias_of : item.index; }

  const Side& side_;
  std::unordered_set<std::uint64_t> paired_;
  std::unordered_set<std::uint64_t> wanted_;
};

}  // namespace

std::vector<Item> items_of(const Input& input) {
  std::vector<Item> items;
  for (const Member& weight : input.weights()) {
    const std::string name(weight.name());
    items.push_back({name, name, weight.index(), weight.alias_of(), weight.is_included(), weight.is_excluded(),
                     weight.bucket() == bucket::optimizer, weight.is_side()});
  }
  return items;
}

std::vector<Match> match(const std::vector<Item>& base, const std::vector<Item>& other) {
  Side ours(base);
  Side theirs(other);
  pair_by_name(ours, theirs);
  const Ties our_ties(ours);
  const Ties their_ties(theirs);

  std::vector<Match> matches;
  for (std::size_t i = 0; i < base.size(); ++i) {
    const Item& item = base[i];
    if (item.is_excluded) continue;
    if (const std::size_t j = ours.partners[i]; j == none) {
      if (item.is_included && !our_ties.is_covered(item)) matches.push_back({item.name, "", item.index, unknown});
    } else if (!other[j].is_excluded && (our_ties.is_included(i) || their_ties.is_included(j))) {
      matches.push_back({item.name, other[j].name, item.index, other[j].index});
    }
  }
  for (std::size_t j = 0; j < other.size(); ++j) {
    const Item& item = other[j];
    if (theirs.partners[j] == none && item.is_included && !item.is_excluded && !their_ties.is_covered(item)) {
      matches.push_back({item.name, item.name, unknown, item.index});
    }
  }
  // A checkpoint without tensors has a finding that says why.
  if (matches.empty() && !base.empty() && !other.empty()) {
    throw unsupported("no tensor is selected. Check --include and --exclude against the names that `lens tree` shows");
  }
  return matches;
}

}  // namespace lens::alignment
