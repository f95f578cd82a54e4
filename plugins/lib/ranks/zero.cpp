// DeepSpeed's files. The weights come out as zero_to_fp32.py gives them.
#include <fmt/core.h>

#include "lib/ranks/layouts.hpp"
#include "lib/ranks/zero_join.hpp"

namespace ranks {
namespace {

constexpr std::string_view zero_root = "optimizer_state_dict.";

// What the names of the files say.
struct ZeroNames {
  std::string precision;  // "bf16_", before the optimizer's files
  bool has_optimizer = false;
  bool has_model_per_rank = false;
  std::uint64_t ranks = 0;
  std::uint64_t slices = 1;         // of model parallelism
  std::vector<std::string> others;  // of pipeline stages and experts

  explicit ZeroNames(const lens::Folder& folder) {
    for (const std::string& file : folder.files()) {
      if (!file.ends_with("_states.pt")) continue;
      const std::size_t start = file.starts_with("bf16_") || file.starts_with("fp16_") ? 5 : 0;
      const auto optimizer = numbers_in(file.substr(start), "zero_pp_rank_#_mp_rank_#_optim_states.pt");
      const auto model = numbers_in(file, "zero_pp_rank_#_mp_rank_#_model_states.pt");
      if (const auto& numbers = optimizer ? optimizer : model) {
        ranks = std::max(ranks, numbers->front() + 1);
        slices = std::max(slices, numbers->back() + 1);
        if (optimizer) precision = file.substr(0, start);
        (optimizer ? has_optimizer : has_model_per_rank) = true;
      } else if (const auto slice = numbers_in(file, "mp_rank_#_model_states.pt")) {
        ranks = std::max<std::uint64_t>(ranks, 1);
        slices = std::max(slices, slice->front() + 1);
      } else if (file.starts_with("layer_") || file.starts_with("expp_rank_")) {
        others.push_back(file);
      }
    }
  }

  [[nodiscard]] std::string label(std::uint64_t rank, std::uint64_t slice) const {
    return slices > 1 ? fmt::format("rank_{}_mp_rank_{:02}", rank, slice) : fmt::format("rank_{}", rank);
  }
  [[nodiscard]] RankFile model(std::uint64_t rank, std::uint64_t slice) const {
    const std::string start = has_model_per_rank ? fmt::format("zero_pp_rank_{}_", rank) : "";
    return {fmt::format("{}mp_rank_{:02}_model_states.pt", start, slice), label(rank, slice)};
  }
  [[nodiscard]] RankFile optimizer(std::uint64_t rank, std::uint64_t slice) const {
    return {fmt::format("{}zero_pp_rank_{}_mp_rank_{:02}_optim_states.pt", precision, rank, slice), label(rank, slice),
            true};
  }
};

std::uint64_t world_size_of(const RankFile& file) {
  if (!file.is_optimizer) return count_in(file.state["dp_world_size"]).value_or(0);
  const Shape counts = shape_in(file.state[std::string(zero_root) + "partition_count"]).value_or(Shape());
  return counts.empty() ? 0 : std::ranges::max(counts);
}

class ZeroSave {
 public:
  ZeroSave(const lens::Folder& folder, lens::Catalog& catalog, const Place& place, ZeroNames names)
      : folder_(folder), catalog_(catalog), names_(std::move(names)), set_(folder, catalog, place) {
    set_.set_stem("optimizer.master");
  }

  Found add() {
    open();
    for (const std::vector<RankFile*>& files : {models_, optimizers_}) {
      for (const RankFile* file : files) check_world_size(*file);
    }
    const std::string obstacle = why_not_joined();
    if (obstacle.empty()) {
      join_zero(set_, models_, optimizers_);
    } else {
      for (const RankFile* file : models_) add_apart(*file);
    }
    std::vector<RankFile> others;
    for (const std::string& file : names_.others)
      others.push_back({file, file.substr(0, file.rfind('.')), file.ends_with("optim_states.pt")});
    for (const RankFile* file : set_.open(std::move(others))) {
      if (!file->is_optimizer) set_.add_all_apart(*file);
    }
    set_.finish(obstacle);
    return {set_.is_model(), true};
  }

 private:
  // The first files say how many more there must be.
  void open() {
    models_ = set_.open({names_.model(0, 0)});
    const Json& state = models_.front()->state;
    const std::int64_t stage = state["ds_config.zero_optimization.stage"].integer().value_or(0);
    // Without its optimizer's files, only stage 3 has no weights.
    if (!names_.has_optimizer && state["ds_config.bf16.enabled"].is_true()) names_.precision = "bf16_";
    if (!names_.has_optimizer && stage > 0 && !names_.has_model_per_rank) report_no_optimizer();
    const bool needs_optimizer = names_.has_optimizer || names_.has_model_per_rank;
    if (needs_optimizer) optimizers_ = set_.open({names_.optimizer(0, 0)});
    world_size_ = world_size_of(*models_.front());
    if (world_size_ == 0 && needs_optimizer) world_size_ = world_size_of(*optimizers_.front());
    const std::uint64_t ranks = std::max(world_size_, names_.ranks);
    names_.slices = std::max(names_.slices, count_in(state["mp_world_size"]).value_or(1));
    check_rank_count(lens::checked_multiply(ranks, names_.slices), folder_.files().size());
    models_.front()->label = names_.label(0, 0);
    if (needs_optimizer) optimizers_.front()->label = names_.label(0, 0);
    std::vector<RankFile> rest;
    for (std::uint64_t i = 1; i < ranks * names_.slices; ++i) {
      // Files beyond the world size are reported if they are there, and not missed if they are not.
      const auto want = [&](RankFile file) {
        if (world_size_ == 0 || i % ranks < world_size_ || folder_.has_file(file.path)) rest.push_back(std::move(file));
      };
      if (names_.has_model_per_rank || i % ranks == 0) want(names_.model(i % ranks, i / ranks));
      if (needs_optimizer) want(names_.optimizer(i % ranks, i / ranks));
    }
    for (RankFile* file : set_.open(std::move(rest))) (file->is_optimizer ? optimizers_ : models_).push_back(file);
  }

  void report_no_optimizer() {
    const std::string file = names_.optimizer(0, 0).path;
    catalog_.add(lens::Finding{.rule = lens::rule_id::missing_state,
                               .message = fmt::format("the save has none of ZeRO's optimizer files, such as {}", file),
                               .file = folder_.name_of(file)});
  }

  [[nodiscard]] bool has_subgroups_of_ranks() const {
    return models_.front()->state["ds_config.zero_optimization.mics_shard_size"].integer().value_or(0) > 0;
  }

  void check_world_size(const RankFile& file) {
    const std::uint64_t own = world_size_of(file);
    if (own == 0 || world_size_ == 0 || own == world_size_ || has_subgroups_of_ranks()) return;
    // A model of experts alone has no group that spans all ranks.
    if (!names_.others.empty() && own < world_size_) return;
    is_mixed_ = true;
    set_.report_mismatch(file, fmt::format("{} was written by a run on {}, and the save's first file by one on {}",
                                           file.path, lens::counted(own, "rank"), world_size_));
  }

  // Empty if it is.
  std::string why_not_joined() {
    if (folder_.has_folder("offloaded_tensors")) {
      catalog_.add_unchecked(fmt::format("{} holds ZeRO's state in raw files, which lens does not read.",
                                         folder_.name_of("offloaded_tensors")));
      return "the state was offloaded to NVMe";
    }
    if (world_size_ > 0 && optimizers_.size() > world_size_ * names_.slices && !is_mixed_) {
      is_mixed_ = true;
      set_.report_mismatch(*optimizers_.back(),
                           fmt::format("{} is one file too many for a run on {}", optimizers_.back()->path,
                                       lens::counted(world_size_, "rank")));
    }
    if (is_mixed_) return "the files are of different world sizes";
    if (set_.is_mostly_absent()) return mostly_absent;
    if (!names_.others.empty()) return "the run has pipeline stages or experts";
    if (names_.slices > 1) return "the files do not say how model parallelism cut it";
    if (has_subgroups_of_ranks()) return "MiCS cut it among some of the ranks";
    return {};
  }

  void add_apart(const RankFile& file) {
    for (const PartTensor& tensor : file.tensors) {
      if (names_.has_model_per_rank && element_count(tensor.shape) == 0) set_.drop(tensor);
    }
    set_.add_all_apart(file, "module.");
    // Stage 3 has its weights nowhere else.
    if (!names_.has_model_per_rank || &file != models_.front()) return;
    for (const RankFile* optimizer : optimizers_) {
      for (const PartTensor& tensor : optimizer->tensors) {
        if (tensor.name.starts_with(std::string(zero_root) + "fp32_flat_groups."))
          set_.add_apart(*optimizer, tensor, tensor.name);
      }
    }
  }

  const lens::Folder& folder_;
  lens::Catalog& catalog_;
  ZeroNames names_;
  RankSet set_;
  std::vector<RankFile*> models_;
  std::vector<RankFile*> optimizers_;
  std::uint64_t world_size_ = 0;  // 0 if no file says it
  bool is_mixed_ = false;
};

}  // namespace

bool has_zero_files(const lens::Folder& folder) { return ZeroNames(folder).ranks > 0; }

Found add_zero(const lens::Folder& folder, lens::Catalog& catalog, const Place& place) {
  ZeroNames names(folder);
  return names.ranks > 0 ? ZeroSave(folder, catalog, place, std::move(names)).add() : Found();
}

}  // namespace ranks
