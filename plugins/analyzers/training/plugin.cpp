// Holds a training save against what its trainer writes, and its parts against each other.
#include <fmt/core.h>

#include <unordered_map>

#include <lens/sdk/export.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "checks.hpp"

namespace lens::training {
namespace {

// The second moment's word in a name, and the first moment's: of torch, optax, Keras and TensorFlow.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> moment_words{
    {{"exp_avg_sq", "exp_avg"}, {".nu.", ".mu."}, {"velocity", "momentum"}, {"adam_v", "adam_m"}}};

void measure_lost_moments(const std::vector<Member>& members, Checkpoint& checkpoint) {
  constexpr double usual_epsilon = 1e-8;  // A first moment below it moves nothing.
  std::unordered_map<std::string_view, const Member*> by_name;
  for (const Member& tensor : members) {
    if (tensor.bucket() == bucket::optimizer && tensor.has_true_shape()) by_name.emplace(tensor.name(), &tensor);
  }
  for (const auto& [name, second] : by_name) {
    if (!second->has_tag(tag::variance) || second->has_tag(tag::encoded_variance)) continue;
    for (const auto& [second_word, first_word] : moment_words) {
      const std::size_t at = name.rfind(second_word);
      const auto first =
          at == name.npos ? by_name.end() : by_name.find(std::string(name).replace(at, second_word.size(), first_word));
      if (first == by_name.end() || !std::ranges::equal(first->second->shape(), second->shape())) continue;
      const auto zeros = checkpoint.metric(*second, "sparsity");
      const auto idle = checkpoint.metric(*first->second, "sparsity");
      const bool is_live = checkpoint.metric(*first->second, "max_abs") > usual_epsilon;
      if (zeros && idle)
        checkpoint.set_metric(*second, "lost_moment_share", is_live ? std::max(0.0, *zeros - *idle) : 0);
    }
  }
}

std::string json_number(std::optional<double> number) { return number ? fmt::format("{}", *number) : "null"; }

struct Training : HeaderAnalyzer {
  static AnalyzerSpec spec() {
    return {.id = "training",
            .description = "A training save against what its trainer writes, and its parts against each other",
            .metrics = {{"lost_moment_share",
                         "Of a second moment: the share of its values that are zero, less that of the first moment",
                         LENS_METRIC_DERIVED}},
            .uses = {"max", "max_abs", "sparsity"},
            .tags = {tag::variance, tag::encoded_variance, tag::packed},
            .section = trainers::section};
  }

  void configure(const ConfigNode& section) { trainers::read_rows(section, table); }

  void finish_checkpoint(Checkpoint& checkpoint) const {
    const Contents contents(checkpoint, table);
    const Save& whole = contents.saves.front();
    std::string trainer;
    Progress progress;
    bool has_state = false;
    for (const Save& save : contents.saves) {
      const bool has_optimizer = check_parts(save, checkpoint);
      // Where a trainer has another write the optimizer, that one knows whether it did.
      has_state = has_optimizer;
      const Progress own = check_steps(save, checkpoint);
      if (&save != &whole) check_nested_step(whole, save, checkpoint);
      if (trainer.empty()) trainer = save.trainer->name;
      if (!progress.step) progress.step = own.step;
      if (!progress.updates) progress.updates = own.updates;
    }
    has_state = has_state || (trainer.empty() && !contents.members.empty());
    check_rates(contents, checkpoint);
    check_fit(contents, checkpoint);
    measure_lost_moments(contents.members, checkpoint);

    const std::string json =
        fmt::format(R"({{"trainer":{},"step":{},"updates":{},"has_state":{}}})", json_walk::quoted(trainer),
                    json_number(progress.step), json_number(progress.updates), has_state);
    const Document document{document_name::training, "", checkpoint.name(), json};
    checkpoint.add(document);
    if (trainer.empty()) return;
    checkpoint.add_coverage(
        document, true,
        fmt::format("a save of {}{}, {}", trainer, progress.step ? fmt::format(" at step {}", *progress.step) : "",
                    has_state ? "with its training state" : "without an optimizer to resume from"));
  }

  trainers::Table table;
};

}  // namespace
}  // namespace lens::training

LENS_PLUGIN("training", "Finds out whether a training save will resume", lens::analyzer<lens::training::Training>())
