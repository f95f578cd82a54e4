// Checks the names and shapes of a checkpoint against each other and against its config. Reads no weights.
#include <lens/sdk/analyzer.hpp>
#include <lens/sdk/export.hpp>
#include <lens/vocabulary/tags.hpp>

#include "counts.hpp"
#include "siblings.hpp"
#include "widths.hpp"

namespace lens::layout {
namespace {

// As in "model-00002-of-00004.safetensors".
bool is_one_of_several(std::string_view file) {
  file.remove_prefix(file.rfind('/') + 1);
  const std::size_t at = file.rfind("-of-");
  if (at == std::string_view::npos) return false;
  file.remove_prefix(at + 4);
  return numbering::number(file.substr(0, file.find_first_not_of("0123456789"))).value_or(0) > 1;
}

// Shards are cut by size, in any order of the names, so one of them alone has no structure.
bool is_a_lone_shard(const Checkpoint& checkpoint) {
  std::string_view file;
  for (const Tensor& tensor : checkpoint.tensors()) {
    const auto place = tensor.element_count() > 0 ? checkpoint.locate(tensor, 0) : std::nullopt;
    if (!place) continue;
    if (file.empty() ? !is_one_of_several(place->file) : place->file != file) return false;
    file = place->file;
  }
  return !file.empty();
}

struct Layout {
  struct State {};

  static AnalyzerSpec spec() {
    return {.id = "layout",
            .description = "Lost layers, experts and tensors, and widths that do not fit",
            .tags = {tag::packed}};
  }

  static bool wants(const Tensor& /*tensor*/) { return false; }
  static void update(State& /*state*/, const Block& /*block*/) {}
  static void merge(State& /*state*/, const State& /*next*/) {}
  static void finish(const State& /*state*/, const Tensor& /*tensor*/, Metrics& /*metrics*/) {}

  static void finish_checkpoint(Checkpoint& checkpoint) {
    const Config config(checkpoint.facts());
    if (config.describes_an_adapter() || (!config.exists() && is_a_lone_shard(checkpoint))) return;
    const std::vector<Member> members = checkpoint.members();
    const std::vector<List> lists = lists_of(members);
    Reports reports;
    find_wrong_counts(lists, config, reports);
    for (const List& list : lists) find_odd_siblings(list, reports);
    find_wrong_widths(members, config, reports);
    for (const Report* report : {&reports.lost, &reports.excess, &reports.resized, &reports.misstated}) {
      if (!report->faults.empty()) checkpoint.add(report->finding());
    }
  }
};

}  // namespace
}  // namespace lens::layout

LENS_PLUGIN("layout", "Finds irregular structure", lens::analyzer<lens::layout::Layout>())
