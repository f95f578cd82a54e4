// Links the tensors that no name has placed, by their values and by the layers that they are part of.
#include <set>

#include "export_pairing.hpp"
#include "lib/numbering/numbering.hpp"

namespace lens::alignment {
namespace {

using Content = std::tuple<lens_dtype, Shape, pair_stats::Hash>;

class ContentLinker {
 public:
  explicit ContentLinker(ExportPairing& pairing) : pairing_(pairing) {}

  void link() {
    find_equals();
    // A weight and a bias in one layer are those of one module, so either of them names the other.
    for (const std::size_t kernel : open_) link_by_bias(kernel);
    const std::size_t first = pairing_.links.size();
    for (const std::size_t position : open_) link_equal(position);
    doubt_disorder(first);
    doubt_layouts(first);
    link_biases();
  }

 private:
  // Equal parameters are stored once, so each use of a tensor may stand for another.
  [[nodiscard]] std::uint64_t spare_uses(std::size_t position) const {
    const Slot& slot = pairing_.exported[position];
    return slot.origin.uses - std::min(slot.origin.uses, slot.link_count);
  }

  void find_equals() {
    std::set<Shape> wanted, offered, unplaced;
    for (const Slot& source : pairing_.sources) {
      offered.insert(without_ones(source.shape));
      if (!source.is_placed) unplaced.insert(without_ones(source.shape));
    }
    std::vector<Link> singles;
    for (std::size_t i = 0; i < pairing_.exported.size(); ++i) {
      const Slot& slot = pairing_.exported[i];
      if (slot.is_placed && (spare_uses(i) == 0 || !unplaced.contains(without_ones(slot.shape)))) continue;
      open_.push_back(i);
      // A product may be with a parameter as it is, as in `x @ w`.
      for (const bool is_transposed : {true, false}) {
        const Link single{nowhere, i, is_transposed};
        if ((is_transposed && !slot.origin.is_transposed) || !offered.contains(shape_shown(single))) continue;
        wanted.insert(shape_shown(single));
        singles.push_back(single);
      }
    }
    std::ranges::stable_sort(open_, {}, [&](std::size_t i) { return pairing_.exported[i].origin.position; });
    const std::size_t exported_count = singles.size();
    for (std::size_t i = 0; i < pairing_.sources.size(); ++i) {
      if (wanted.contains(without_ones(pairing_.sources[i].shape))) singles.push_back({i, nowhere});
    }
    std::ranges::sort(std::span(singles).subspan(exported_count), natural_less,
                      [&](const Link& link) { return std::string_view(pairing_.sources[link.source].item.key); });
    const auto results = pairing_.measure(singles);
    for (std::size_t i = exported_count; i < singles.size(); ++i) {
      const Slot& source = pairing_.sources[singles[i].source];
      if (results[i])
        holders_[{source.member.dtype(), without_ones(source.shape), results[i]->base.hash}].push_back(
            singles[i].source);
    }
    for (std::size_t i = 0; i < exported_count; ++i) {
      if (!results[i]) continue;
      const lens_dtype dtype = pairing_.exported[singles[i].exported].member.dtype();
      const auto found = holders_.find({dtype, shape_shown(singles[i]), results[i]->base.hash});
      if (found != holders_.end()) equals_.insert({singles[i].exported, {&found->second, singles[i].is_transposed}});
    }
  }

  [[nodiscard]] Shape shape_shown(const Link& single) const {
    Shape shape = without_ones(pairing_.exported[single.exported].shape);
    if (single.is_transposed) std::ranges::reverse(shape);
    return shape;
  }

  [[nodiscard]] std::size_t sibling(std::size_t source, std::string_view from, std::string_view to) const {
    const std::string& key = pairing_.sources[source].item.key;
    if (!key.ends_with(from)) return nowhere;
    const std::size_t found = pairing_.find_source(key.substr(0, key.size() - from.size()).append(to));
    return found != nowhere && !pairing_.sources[found].is_placed ? found : nowhere;
  }

  void link_by_bias(std::size_t kernel) {
    const auto bias = equals_.find(pairing_.bias_of(kernel));
    if (pairing_.exported[kernel].is_placed || bias == equals_.end() || bias->second.sources->size() != 1 ||
        pairing_.exported[bias->first].origin.uses > 1)
      return;
    const Link link{sibling(bias->second.sources->front(), "bias", "weight"), kernel,
                    pairing_.exported[kernel].origin.is_transposed};
    if (link.source == nowhere || !pairing_.fits(link)) return;
    // Its own values have the last word only on the layout, which GPT-2's layers keep.
    const auto own = equals_.find(kernel);
    const bool is_own = own != equals_.end() && std::ranges::count(*own->second.sources, link.source) > 0;
    pairing_.add({link.source, kernel, is_own ? own->second.is_transposed : link.is_transposed});
  }

  void link_equal(std::size_t position) {
    const auto found = equals_.find(position);
    Slot& slot = pairing_.exported[position];
    if (found == equals_.end()) return;
    for (const std::size_t source : *found->second.sources) {
      if (spare_uses(position) == 0 || pairing_.sources[source].is_placed) continue;
      // Counters and statistics equal a graph's constants by chance.
      if (slot.origin.kind == Origin::Kind::setting && pairing_.sources[source].member.bucket() == bucket::buffer)
        continue;
      pairing_.add({source, position, found->second.is_transposed});
    }
    // A tied or repeated parameter may be stored again.
    slot.is_placed = true;
  }

  // Values alone would also pair two layers that changed places.
  void doubt_disorder(std::size_t first) {
    std::map<std::pair<std::string, Shape>, std::vector<Link*>> families;
    for (Link& link : std::span(pairing_.links).subspan(first)) {
      const Slot& source = pairing_.sources[link.source];
      if (equals_.at(link.exported).sources->size() == 1 && without_ones(source.shape).size() > 1 &&
          !source.origin.is_generated)
        families[{numbering::without_numbers(source.item.key), source.shape}].push_back(&link);
    }
    for (const auto& [family, in_graph] : families) {
      std::vector<Link*> by_name = in_graph;
      std::ranges::sort(by_name, natural_less,
                        [&](const Link* link) { return std::string_view(pairing_.sources[link->source].item.key); });
      for (std::size_t i = 0; i < by_name.size(); ++i) {
        if (by_name[i] != in_graph[i])
          by_name[i]->obstacle = "the export has its values without a name, and runs its layers in another order";
      }
    }
  }

  // A square matrix that equals a parameter as it is stored may be `x @ w`, or a layer in the wrong layout.
  void doubt_layouts(std::size_t first) {
    const auto is_as_stored = [&](const Link& link, bool is_square) {
      const Slot& slot = pairing_.exported[link.exported];
      return slot.origin.is_generated && slot.origin.is_transposed && !link.is_transposed && slot.shape.size() == 2 &&
             (slot.shape[0] == slot.shape[1]) == is_square;
    };
    // Any other matrix shows that the source keeps its layers as [in, out], as Keras does.
    const auto shows_layout = [&](const Link& link) { return is_as_stored(link, false); };
    if (pairing_.are_both_exports || std::ranges::any_of(pairing_.links, shows_layout)) return;
    for (Link& link : std::span(pairing_.links).subspan(first)) {
      if (is_as_stored(link, true))
        link.obstacle = "the export has its values without a name, and perhaps in the wrong layout";
    }
  }

  void link_biases() {
    for (std::size_t i = 0, count = pairing_.links.size(); i < count; ++i) {
      const std::size_t bias = pairing_.bias_of(pairing_.links[i].exported);
      if (bias == nowhere || pairing_.exported[bias].is_placed) continue;
      const Link link{sibling(pairing_.links[i].source, "weight", "bias"), bias};
      if (link.source != nowhere && pairing_.fits(link)) pairing_.add(link);
    }
  }

  struct Equals {
    const std::vector<std::size_t>* sources;
    bool is_transposed;
  };

  ExportPairing& pairing_;
  std::vector<std::size_t> open_;  // in the order of running
  std::map<Content, std::vector<std::size_t>> holders_;
  std::map<std::size_t, Equals> equals_;  // by exported position
};

}  // namespace

void link_by_content(ExportPairing& pairing) { ContentLinker(pairing).link(); }

}  // namespace lens::alignment
