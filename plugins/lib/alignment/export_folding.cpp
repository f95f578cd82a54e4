// Tells what the exporter computed into other tensors from what it changed, lost or added.
#include <set>

#include "export_pairing.hpp"

namespace lens::alignment {
namespace {

constexpr const char* folded_norm = "the export folds a batch norm into the layer before it";
constexpr const char* folded_constant = "the export holds only what it computed from it";

struct BatchNorm {
  std::string module;
  std::uint64_t channels;
  bool is_folded = false;
};

// A computation changes nearly every value, and a fault need not.
bool differs_throughout(const std::optional<pair_stats::Result>& result) {
  return !result || (!result->is_cast && 2 * result->changed_count > result->element_count);
}

// torch keeps the pieces of such a weight in a module of their own.
bool is_derived(const Slot& source) { return source.item.key.find(".parametrizations.") != std::string::npos; }

class Folding {
 public:
  explicit Folding(ExportPairing& pairing) : pairing_(pairing) {}

  void explain() {
    fold_norms();
    doubt_links([](const Link& link) { return link.may_be_computed; }, differs_throughout);
    drop_needless();
    link_last_of_shape();
    doubt_masked();
    fold_the_rest();
  }

 private:
  [[nodiscard]] std::vector<BatchNorm> missing_norms() const {
    std::vector<BatchNorm> norms;
    for (const Slot& source : pairing_.sources) {
      if (!source.is_placed && leaf_of(source.item.key) == "running_var")
        norms.push_back({std::string(module_of(source.item.key)), element_count(source.shape)});
    }
    return norms;
  }

  [[nodiscard]] std::uint64_t outputs_of(std::size_t kernel) const {
    if (const std::size_t bias = pairing_.bias_of(kernel); bias != nowhere)
      return element_count(pairing_.exported[bias].shape);
    const Slot& slot = pairing_.exported[kernel];
    return slot.shape.empty() ? 0 : slot.origin.is_transposed ? slot.shape.back() : slot.shape.front();
  }

  void fold_kernel(std::size_t kernel) {
    const std::size_t bias = pairing_.bias_of(kernel);
    std::set<std::size_t> biases;
    for (const Link& link : pairing_.links) {
      if (link.exported == kernel)
        biases.insert(pairing_.find_source(in_module(module_of(pairing_.sources[link.source].item.key), "bias")));
    }
    for (Link& link : pairing_.links) {
      if (link.exported == kernel || biases.contains(link.source)) link.obstacle = folded_norm;
    }
    for (const std::size_t source : biases) {
      if (source != nowhere && !pairing_.sources[source].is_placed) block(source, folded_norm);
    }
    // These stay open for the parameters that no name has led to them.
    absorbers_.insert(kernel);
    if (bias != nowhere) absorbers_.insert(bias);
  }

  // Where the graph does not tell, each norm goes to one layer of its width whose values are not the source's.
  void fold_into_suspects(std::vector<BatchNorm>& norms, std::vector<Link> suspects) {
    const auto results = pairing_.measure(suspects);
    std::set<std::size_t> taken;
    for (BatchNorm& norm : norms) {
      std::optional<std::pair<std::size_t, std::size_t>> best;  // the length of the common prefix, and the kernel
      for (std::size_t i = 0; i < suspects.size() && !norm.is_folded; ++i) {
        const auto& [source, kernel] = std::pair(suspects[i].source, suspects[i].exported);
        if (taken.contains(kernel) || outputs_of(kernel) != norm.channels) continue;
        if (source != nowhere && !differs_throughout(results[i])) continue;
        const std::string& name = source == nowhere ? norm.module : pairing_.sources[source].item.key;
        const auto shared = static_cast<std::size_t>(std::ranges::mismatch(name, norm.module).in1 - name.begin());
        if (!best || shared > best->first) best = {shared, kernel};
      }
      if (!best) continue;
      norm.is_folded = true;
      taken.insert(best->second);
      fold_kernel(best->second);
    }
  }

  void fold_norms() {
    std::vector<BatchNorm> norms = missing_norms();
    std::map<std::size_t, Link> linked;
    for (const Link& link : pairing_.links) linked.insert({link.exported, link});
    std::vector<Link> suspects;
    for (std::size_t kernel = 0; kernel < pairing_.exported.size(); ++kernel) {
      const Origin& origin = pairing_.exported[kernel].origin;
      const auto is_as_wide = [&](const BatchNorm& norm) { return norm.channels == outputs_of(kernel); };
      if (origin.holds_norm == Origin::Norm::no && origin.opaque.empty()) continue;
      if (origin.holds_norm == Origin::Norm::yes && std::ranges::any_of(norms, is_as_wide)) {
        fold_kernel(kernel);
        const auto own = std::ranges::max_element(norms, {}, [&](const BatchNorm& norm) {
          return std::tuple(is_as_wide(norm), norm.module == origin.module, !norm.is_folded);
        });
        own->is_folded = true;
      } else if (linked.contains(kernel) || !pairing_.exported[kernel].is_placed) {
        suspects.push_back(linked.contains(kernel) ? linked.at(kernel) : Link{nowhere, kernel});
      }
    }
    std::erase_if(suspects, [&](const Link& link) {
      return std::ranges::none_of(
          norms, [&](const BatchNorm& norm) { return !norm.is_folded && norm.channels == outputs_of(link.exported); });
    });
    fold_into_suspects(norms, std::move(suspects));
    // The ones and zeros of a fresh norm may have found their equals by chance.
    std::erase_if(norms, [](const BatchNorm& norm) { return !norm.is_folded; });
    for (Link& link : pairing_.links) {
      const std::string_view module = module_of(pairing_.sources[link.source].item.key);
      if (std::ranges::count(norms, module, &BatchNorm::module) > 0) link.obstacle = folded_norm;
    }
    for (const BatchNorm& norm : norms) {
      for (const char* leaf : {"weight", "bias", "running_mean", "running_var"}) {
        const std::size_t source = pairing_.find_source(in_module(norm.module, leaf));
        if (source != nowhere && !pairing_.sources[source].is_placed) block(source, folded_norm);
      }
    }
  }

  template <class IsSuspect, class Differs>
  void doubt_links(IsSuspect is_suspect, Differs differs) {
    std::vector<Link*> doubted;
    std::vector<Link> pairs;
    for (Link& link : pairing_.links) {
      if (!link.obstacle.empty() || !link.bands.empty() || !is_suspect(link)) continue;
      doubted.push_back(&link);
      pairs.push_back(link);
    }
    const auto results = pairing_.measure(pairs);
    for (std::size_t i = 0; i < doubted.size(); ++i) {
      if (!results[i] || !differs(*results[i])) continue;
      doubted[i]->obstacle = folded_constant;
      absorbers_.insert(doubted[i]->exported);
    }
  }

  // Pruning keeps a weight and its mask, and the exporter their product.
  void doubt_masked() {
    std::set<Shape> masks;
    for (const Slot& source : pairing_.sources) {
      if (leaf_of(source.item.key).ends_with("mask")) masks.insert(source.shape);
    }
    doubt_links(
        [&](const Link& link) {
          const Slot& source = pairing_.sources[link.source];
          return masks.contains(source.shape) &&
                 leaf_of(pairing_.exported[link.exported].item.key) != leaf_of(source.item.key);
        },
        [](const pair_stats::Result& result) { return result.changed_count > 0; });
  }

  // Indexes that the export has under another name, and perhaps with another axis of 1, must not differ unseen.
  void doubt_indexes(std::size_t source) {
    constexpr std::uint64_t fewest_indexes = 8;  // shapes and axes are shorter
    constexpr std::size_t max_tries = 64;
    if (pairing_.sources[source].member.element_count() < fewest_indexes) return;
    std::vector<Link> pairs;
    for (std::size_t j = 0; j < pairing_.exported.size() && pairs.size() < max_tries; ++j) {
      const Member& tensor = pairing_.exported[j].member;
      if (tensor.dtype() == pairing_.sources[source].member.dtype() && pairing_.fits({source, j}))
        pairs.push_back({source, j});
    }
    const auto is_equal = [](const auto& result) { return result && result->changed_count == 0; };
    if (!pairs.empty() && std::ranges::none_of(pairing_.measure(pairs), is_equal))
      block(source, "the export has other indexes of its shape, which may be computed from it");
  }

  // An export has no use for a trainer's state, counters, masks and indexes, and leaves out a bias of zeros.
  void drop_needless() {
    std::vector<Link> biases;
    for (std::size_t i = 0; i < pairing_.sources.size(); ++i) {
      Slot& source = pairing_.sources[i];
      const Member& tensor = source.member;
      if (source.is_placed || source.origin.kind == Origin::Kind::scale) continue;
      const bool is_bookkeeping = tensor.bucket() == bucket::buffer && !pairing_.are_both_exports &&
                                  (!tensor.is_floating() || tensor.has_tag(tag::mask) || tensor.has_tag(tag::sentinel));
      source.is_placed = source.item.is_optimizer || source.item.is_side || is_bookkeeping ||
                         source.origin.kind == Origin::Kind::setting;
      if (is_bookkeeping && !tensor.is_floating() && !tensor.has_tag(tag::mask) && !source.item.is_side)
        doubt_indexes(i);
      const std::size_t weight = pairing_.find_source(in_module(module_of(source.item.key), "weight"));
      if (!source.is_placed && leaf_of(source.item.key) == "bias" && weight != nowhere &&
          pairing_.sources[weight].is_placed)
        biases.push_back({i, nowhere});
    }
    const auto results = pairing_.measure(biases);
    for (std::size_t i = 0; i < biases.size(); ++i) {
      if (results[i] && results[i]->sums.count == results[i]->element_count && results[i]->sums.base_squares == 0)
        pairing_.sources[biases[i].source].is_placed = true;
    }
  }

  // Without names, a weight that was changed has no equal. It is still mostly the same, or the same in another dtype.
  void link_last_of_shape() {
    constexpr std::size_t max_tries = 256;
    std::vector<Link> pairs;
    for (std::size_t j = 0; j < pairing_.exported.size(); ++j) {
      const Slot& slot = pairing_.exported[j];
      if (slot.is_placed || absorbers_.contains(j) || slot.origin.kind > Origin::Kind::table ||
          !slot.origin.opaque.empty())
        continue;
      for (std::size_t i = 0; i < pairing_.sources.size(); ++i) {
        const Link link{i, j, slot.origin.is_transposed};
        if (!pairing_.sources[i].is_placed && pairing_.fits(link)) pairs.push_back(link);
      }
      if (pairs.size() > max_tries) return;
    }
    const auto results = pairing_.measure(pairs);
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      const bool is_open =
          !pairing_.sources[pairs[i].source].is_placed && !pairing_.exported[pairs[i].exported].is_placed;
      if (is_open && !differs_throughout(results[i])) pairing_.add(pairs[i]);
    }
  }

  // Whether the exported tensor, which nothing else explains, could have been computed from the source.
  static bool may_hold(const Slot& exported, const Slot& source) {
    const Origin& origin = exported.origin;
    const std::uint64_t ours = element_count(source.shape);
    const std::uint64_t theirs = element_count(exported.shape);
    // Two exports need not have the same tables, but two of one shape may be the same parameter.
    if (source.origin.kind != Origin::Kind::weight)
      return origin.kind == source.origin.kind && without_ones(exported.shape) == without_ones(source.shape);
    if (origin.kind == Origin::Kind::scale || !(exported.member.is_floating() || !origin.opaque.empty())) return false;
    // A weight that has kept a name is that parameter and no other.
    if (origin.kind == Origin::Kind::weight && !origin.is_generated && origin.opaque.empty() &&
        has_word("weight bias", leaf_of(exported.item.key)) &&
        module_of(exported.item.key) != module_of(source.item.key) && !is_derived(source))
      return false;
    if (origin.kind == Origin::Kind::setting && (ours > 1 || theirs > 1)) return false;
    // Equal tables of several modules are stored once, and known by the first.
    const std::string module = origin.module.value_or("");
    const bool is_inside = module.empty() || origin.uses > 1 || source.item.key.starts_with(module + '.');
    if (origin.kind != Origin::Kind::weight && !is_inside) return false;
    if (ours <= 1 || theirs <= 1) return ours <= 1 && is_inside;
    // A bias holds no matrix.
    const Shape shape = without_ones(source.shape);
    const bool is_own = origin.module == module_of(source.item.key) && !module.empty();
    if (origin.kind == Origin::Kind::weight &&
        without_ones(exported.shape).size() < std::min<std::size_t>(shape.size(), 2))
      return false;
    const auto has_axis = [&](std::uint64_t length) { return std::ranges::count(exported.shape, length) > 0; };
    return is_own || theirs % ours == 0 || has_axis(shape.front()) || has_axis(shape.back());
  }

  void fold_the_rest() {
    std::vector<std::size_t> open;
    std::set<std::size_t> used;
    for (std::size_t j = 0; j < pairing_.exported.size(); ++j) {
      if (!pairing_.exported[j].is_placed) open.push_back(j);
    }
    std::set<std::string_view> kept;
    for (const Link& link : pairing_.links) {
      if (link.obstacle == folded_constant) open.push_back(link.exported);
      if (link.obstacle.empty()) kept.insert(module_of(pairing_.sources[link.source].item.key));
    }
    for (std::size_t i = 0; i < pairing_.sources.size(); ++i) {
      if (pairing_.sources[i].is_placed) continue;
      const char* reason = nullptr;
      // What a layer lacks that was otherwise exported as it is, no table outside that layer can hold.
      const std::string_view module = module_of(pairing_.sources[i].item.key);
      const bool is_of_layer = has_word("weight bias", leaf_of(pairing_.sources[i].item.key)) && kept.contains(module);
      for (const std::size_t j : open) {
        const Slot& slot = pairing_.exported[j];
        if (is_of_layer && slot.origin.kind != Origin::Kind::weight &&
            slot.origin.module.value_or(std::string(module)) != module)
          continue;
        if (!may_hold(slot, pairing_.sources[i])) continue;
        const bool is_norm = absorbers_.contains(j) && slot.origin.holds_norm != Origin::Norm::no && !slot.is_placed;
        if (reason == nullptr || is_norm)
          reason = is_norm ? folded_norm : slot.origin.opaque.empty() ? folded_constant : slot.origin.opaque.c_str();
        used.insert(j);
      }
      if (reason != nullptr) block(i, reason);
      if (pairing_.sources[i].origin.kind == Origin::Kind::table) pairing_.sources[i].is_placed = true;
    }
    for (const std::size_t j : absorbers_) pairing_.exported[j].is_placed = true;
    for (const std::size_t j : used) pairing_.exported[j].is_placed = true;
  }

  void block(std::size_t source, const char* reason) {
    pairing_.add({.source = source, .exported = nowhere, .obstacle = reason});
  }

  ExportPairing& pairing_;
  std::set<std::size_t> absorbers_;  // exported tensors that something was folded into
};

}  // namespace

void explain_folding(ExportPairing& pairing) { Folding(pairing).explain(); }

}  // namespace lens::alignment
