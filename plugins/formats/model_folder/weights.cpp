#include "weights.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include <lens/sdk/tensor.hpp>

#include "lib/file_names/file_names.hpp"
#include "rivals.hpp"

namespace model_folder {
namespace {

class WeightFiles {
 public:
  WeightFiles(Folder& folder, const WeightsPlan& plan) : folder_(folder), plan_(plan), types_(folder.file_types()) {
    holdings_.model = plan.has_model;
  }

  Holdings add() {
    std::vector<Copies> all = sort_into_copies(folder_.files_left(), types_);
    if (!plan_.declared_file.empty() && !plan_.has_model) put_declared_first(all);
    if (!plan_.has_model && !all.empty() && may_be_the_model(all.front())) add_model(all);
    for (Copies& copies : all) add_beside(copies);
    for (const std::string& file : folder_.files_left()) {
      if (types_.is(file, LENS_TYPE_RUNTIME)) add_runtime_file(file);
    }
    return holdings_;
  }

 private:
  // What is left of a PyTorch trainer's save that has lost its model must not stand in for it.
  [[nodiscard]] bool may_be_the_model(const Copies& copies) const {
    if (copies.standing < Standing::attachment) return true;
    if (copies.standing == Standing::trainer_state) return false;
    if (copies.standing == Standing::arrays && lens::has_word("model weights params checkpoint", copies.subject))
      return true;
    return std::ranges::none_of(folder_.files(), [&](const std::string& file) {
      return file_names::is_trainer_state(file) && !file_names::holds_arrays(file, types_) &&
             (file_names::is_weights(file, types_) || file == trainer_state_file);
    });
  }

  void report_empty(const std::string& file) const {
    folder_.catalog().add(lens::Finding{.rule = lens::rule_id::no_tensors,
                                        .message = fmt::format("{} is well formed, but holds no weights.", file),
                                        .file = folder_.name_of(file)});
  }

  void put_declared_first(std::vector<Copies>& all) {
    const std::string& file = plan_.declared_file;
    const bool is_allowed =
        stays_inside(file) &&
        (file.ends_with(".safetensors") || file.ends_with(".safetensors.index.json") || file == "adapter_model.bin");
    if (!is_allowed || !folder_.open(file)) {
      folder_.catalog().add(lens::Finding{
          .rule = is_allowed ? lens::rule_id::missing_shard : lens::rule_id::malformed,
          .message =
              fmt::format("config.json has transformers_weights = '{}', which is {}.", file.substr(0, file.find('?')),
                          is_allowed ? "absent" : "no safetensors file or index inside its folder"),
          .advice = "Fetch that file, or correct the key in config.json.",
          .file = folder_.name_of("config.json")});
      holdings_.model = true;
      return;
    }
    Copies model{Standing::loaders_name, "model", {candidate_of(file, types_)}};
    for (Copies& copies : all) {
      std::erase_if(copies.candidates, [&](const Candidate& candidate) { return candidate.file() == file; });
      if (copies.subject != model.subject || copies.standing >= Standing::arrays) continue;
      std::ranges::move(std::exchange(copies.candidates, {}), std::back_inserter(model.candidates));
    }
    std::erase_if(all, [](const Copies& copies) { return copies.candidates.empty(); });
    all.insert(all.begin(), std::move(model));
  }

  void add_model(std::vector<Copies>& all) {
    const Candidate& best = all.front().candidates.front();
    Names rivals{best.file()};
    for (std::size_t i = 1; i < all.size() && all[i].standing == all.front().standing; ++i) {
      if (!is_export_of(best, all[i])) rivals.push_back(all[i].candidates.front().file());
    }
    if (rivals.size() > 1 && all.front().standing != Standing::loaders_name) {
      holdings_.model = true;
      if (!plan_.is_target) return;
      throw lens::unsupported(fmt::format("{} holds several checkpoints: {}. Name the ones to check, each as a target.",
                                          folder_.name(), listed(rivals)));
    }
    Place place = plan_.place;
    place.has_hub_loader =
        plan_.names_a_class && all.front().standing == Standing::loaders_name && best.stem != "consolidated";
    const Content content = add_copies(all.front(), place);
    model_ = all.front().candidates.front();
    const bool promises_weights = all.front().standing <= Standing::indexed && !plan_.place.is_side;
    const bool is_empty =
        promises_weights ? content != Content::weights : plan_.is_target && content == Content::nothing;
    if (is_empty) report_empty(model_->file());
    holdings_.model = is_empty || content == Content::weights;
    holdings_.trainer_state = content == Content::side_file;
  }

  void add_beside(Copies& copies) {
    drop_entered(copies.candidates);
    if (copies.candidates.empty()) return;
    if (model_ && is_export_of(*model_, copies)) {
      for (const Candidate& candidate : copies.candidates) enter_alternative(candidate, *model_);
      return;
    }
    const Candidate& first = copies.candidates.front();
    const bool is_state = copies.standing == Standing::trainer_state;
    // FSDP's copy of the weights is for resuming.
    const bool is_side =
        is_state ||
        (holdings_.model && (copies.standing == Standing::arrays || copies.subject.starts_with("model_fsdp")));
    // "model." would be taken for the start of the model's own names.
    const bool is_free = first.stem != "model" && prefixes_.insert(first.stem).second;
    const Content content = add_copies(
        copies, {plan_.place.prefix + (is_free ? first.stem : first.file()) + '.', plan_.place.is_side || is_side});
    holdings_.trainer_state |= is_state;
    holdings_.model |= copies.standing < Standing::attachment && content == Content::weights;
    // A pickle may hold settings instead.
    if (content == Content::nothing && !is_side && first.extension == "safetensors") report_empty(first.file());
  }

  // Reads the copy that a loader takes, and leaves it first.
  Content add_copies(Copies& copies, const Place& place) {
    std::vector<Candidate>& candidates = copies.candidates;
    // A download of one variant brings the plain index along, and is loaded by naming the variant.
    const Candidate& first = candidates.front();
    const auto variant = std::ranges::find_if(candidates, [&](const Candidate& other) {
      return other.variant != first.variant && other.kind != Candidate::Kind::numbered && !is_orphaned(folder_, other);
    });
    if (variant != candidates.end() && is_orphaned(folder_, first)) std::iter_swap(candidates.begin(), variant);

    const Candidate& taken = candidates.front();
    const Content content = add_candidate(folder_, taken, place);
    for (std::size_t i = 1; i < candidates.size(); ++i) {
      Candidate& other = candidates[i];
      std::erase_if(other.files, [&](const std::string& file) { return folder_.is_entered(file); });
      if (other.files.empty()) continue;
      enter_alternative(other, taken);
      compare_with_alternative(folder_, taken, other);
    }
    return content;
  }

  void enter_alternative(const Candidate& other, const Candidate& taken) {
    const std::string reason = fmt::format("the loader takes {}", taken.file());
    Names files = other.files;
    if (other.kind == Candidate::Kind::index)
      std::ranges::copy(weight_files_of(folder_, other), std::back_inserter(files));
    for (const std::string& file : files) {
      if (folder_.has_file(file)) folder_.enter(file, LENS_FILE_ALTERNATIVE, reason);
    }
  }

  void add_runtime_file(const std::string& file) {
    if (holdings_.model) return folder_.enter(file, LENS_FILE_ALTERNATIVE, "an export for another runtime");
    folder_.enter(file, LENS_FILE_PART, "no plugin reads it");
    folder_.catalog().add_unchecked(fmt::format(
        "{} holds weights in a format that lens does not read. Export them as safetensors, or name the other files.",
        folder_.name_of(file)));
    holdings_.model = true;
  }

  // An index, or a file read earlier, may have claimed them.
  void drop_entered(std::vector<Candidate>& candidates) const {
    for (Candidate& candidate : candidates) {
      std::erase_if(candidate.files, [&](const std::string& file) { return folder_.is_entered(file); });
    }
    std::erase_if(candidates, [](const Candidate& candidate) { return candidate.files.empty(); });
  }

  Folder& folder_;
  const WeightsPlan& plan_;
  lens::FileTypes types_;
  Holdings holdings_;
  std::optional<Candidate> model_;
  std::set<std::string> prefixes_;
};

}  // namespace

Holdings& Holdings::operator|=(const Holdings& other) {
  model |= other.model;
  trainer_state |= other.trainer_state;
  rank_files |= other.rank_files;
  return *this;
}

Holdings add_weights(Folder& folder, const WeightsPlan& plan) { return WeightFiles(folder, plan).add(); }

}  // namespace model_folder
