#include "lib/ranks/zero_join.hpp"

#include <fmt/core.h>

#include <lens/vocabulary/metadata.hpp>

#include "lib/dotted/dotted.hpp"
#include "lib/file_names/file_names.hpp"

namespace ranks {
namespace {

constexpr std::string_view module_root = "module.";
constexpr std::string_view fragments_root = "frozen_param_fragments.";

// Every rank has these for its whole share, if any has. Other state need not be cut as the weights are.
constexpr std::string_view moment_slots = "exp_avg exp_avg_sq max_exp_avg_sq momentum_buffer square_avg sum";
constexpr std::size_t max_padded_groups = 1024;

std::uint64_t divided_up(std::uint64_t count, std::uint64_t by) { return lens::checked_add(count, by - 1) / by; }

struct Parameter {
  std::string name;
  Shape shape;
  std::uint32_t group;
  std::uint64_t offset;  // in stage 3 within each rank's vector, and otherwise within all of them in a row
};

// One vector for each rank, which is null where the rank lacks it.
using Vectors = std::vector<const PartTensor*>;

// The slices of a tensor, or the file that it was lost with.
struct Gathered {
  std::vector<lens::Slice> slices = {};
  const RankFile* lost_with = nullptr;
};

class ZeroJoin {
 public:
  ZeroJoin(RankSet& set, const std::vector<RankFile*>& models, const std::vector<RankFile*>& optimizers)
      : set_(set), models_(models), optimizers_(optimizers) {
    const auto is_there = [](const RankFile* file) { return !file->is_gone(); };
    const auto model = std::ranges::find_if(models, is_there);
    if (model != models.end()) model_ = *model;
    for (const RankFile* file : optimizers) {
      if (optimizer_ == nullptr && file->state["optimizer_state_dict.zero_stage"]) optimizer_ = file;
    }
    is_stage_3_ = models.front()->path.starts_with("zero_pp_rank_");
  }

  void run() {
    if (model_ == nullptr) return;
    sizes_ = Json::parse(model_->document(lens::document_name::sizes));
    if (optimizer_ != nullptr || is_stage_3_) read_parameters();
    for (const Json& entry : model_->state.members()) {
      if (const auto alias = after(entry.key(), "shared_params.")) stored_names_[*alias] = entry.text();
    }
    for (const Json& entry : sizes_.members()) {
      const auto frozen = after(entry.key(), "frozen_param_shapes.");
      if (const auto shape = frozen ? shape_in(entry) : std::nullopt) frozen_[*frozen] = *shape;
    }
    // The module gives the order. It lacks a weight only if the trainer took that out.
    for (const PartTensor& tensor : model_->tensors) {
      if (const auto name = after(tensor.name, module_root)) add_weight(std::string(*name));
    }
    for (const Parameter& parameter : parameters_) {
      if (model_->find(std::string(module_root) + parameter.name) == nullptr) add_weight(parameter.name);
    }
    if (optimizer_ != nullptr) add_moments();
    // What is left of these is the padding of ranks that got nothing else.
    for (const PartTensor* vector : has_losses_ ? Vectors() : joined_vectors_) set_.drop(*vector);
  }

 private:
  static std::optional<std::string_view> after(std::string_view text, std::string_view start) {
    return text.starts_with(start) && text != start ? std::optional(text.substr(start.size())) : std::nullopt;
  }

  static Vectors vectors_named(const std::vector<RankFile*>& files, const std::string& name) {
    Vectors vectors;
    for (const RankFile* file : files) vectors.push_back(file->find(name));
    return vectors;
  }

  const Vectors& masters_of(std::uint32_t group) {
    const char* key = is_stage_3_ ? "fp32_flat_groups" : "single_partition_of_fp32_groups";
    Vectors& masters = masters_[group];
    if (masters.empty()) masters = vectors_named(optimizers_, fmt::format("optimizer_state_dict.{}.{}", key, group));
    return masters;
  }

  void read_parameters() {
    std::map<std::uint32_t, std::uint64_t> counts;
    Shape paddings;
    for (const Json& entry : sizes_.members()) {
      const std::string_view path = after(entry.key(), "param_shapes.").value_or("");
      const std::size_t dot = std::min(path.find('.'), path.size());
      const auto group = file_names::parse_number(path.substr(0, dot));
      const auto shape = shape_in(entry);
      if (!group || !shape || dot == path.size()) continue;
      if (counts[*group] == 0 && optimizer_ != nullptr && counts.size() <= max_padded_groups) {
        const std::string key = fmt::format("optimizer_state_dict.param_alignment_paddings.{}", *group);
        paddings = shape_in(optimizer_->state[key]).value_or(Shape());
      }
      const std::uint64_t place = counts[*group]++;
      std::uint64_t& end = group_ends_[*group];
      parameters_.push_back({std::string(path.substr(dot + 1)), *shape, *group, end});
      end = lens::checked_add(
          end, is_stage_3_ ? divided_up(element_count(*shape), optimizers_.size())
                           : lens::checked_add(element_count(*shape), place < paddings.size() ? paddings[place] : 0));
    }
    for (const Parameter& parameter : parameters_) {
      parameter_by_name_[parameter.name] = &parameter;
      parameters_by_group_[parameter.group].push_back(&parameter);
    }
    for (const auto& [group, end] : group_ends_) check_lengths(group, end);
    if (group_ends_.empty()) return;
    const Vectors& surplus = masters_of(group_ends_.rbegin()->first + 1);
    for (std::size_t rank = 0; rank < surplus.size(); ++rank) {
      if (surplus[rank] != nullptr && element_count(surplus[rank]->shape) > 0)
        set_.report_unlike(*optimizers_[rank], *model_, "param_shapes");
    }
  }

  // Each rank's share of a group. Below stage 3, that is padded to a multiple of 2, and the padding need not be saved.
  [[nodiscard]] std::uint64_t share_of(std::uint32_t group) const {
    const std::uint64_t end = group_ends_.at(group);
    return is_stage_3_ ? end : 2 * divided_up(end, 2 * optimizers_.size());
  }

  [[nodiscard]] bool fits(std::uint32_t group, std::size_t rank, const PartTensor& vector) const {
    const std::uint64_t share = share_of(group);
    const std::uint64_t end = group_ends_.at(group);
    const std::uint64_t used = is_stage_3_ ? share : std::min(share, end - std::min(end, rank * share));
    return vector.shape.size() == 1 && vector.shape[0] >= used && vector.shape[0] <= share;
  }

  void check_lengths(std::uint32_t group, std::uint64_t end) {
    const Vectors& masters = masters_of(group);
    for (std::size_t rank = 0; rank < masters.size(); ++rank) {
      const RankFile& file = *optimizers_[rank];
      if (file.is_gone() || (masters[rank] != nullptr && fits(group, rank, *masters[rank]))) continue;
      if (masters[rank] != nullptr && masters[rank]->state != LENS_TENSOR_STORED) continue;
      set_.report_mismatch(
          file, fmt::format("{} has {} for parameter group {}, which does not fit the {} that {} lists: the files are "
                            "of different models",
                            file.path,
                            lens::counted(masters[rank] != nullptr ? element_count(masters[rank]->shape) : 0, "value"),
                            group, lens::with_commas(is_stage_3_ ? end : share_of(group)), model_->path));
      misfits_.insert(&file);
    }
  }

  // Element i of the tensor is element `offset + i` of the vectors in a row, if each counts as `share` long. In
  // stage 3, `offset` is where each vector's share begins.
  Gathered gather(const std::vector<RankFile*>& files, const Vectors& vectors, std::uint64_t count,
                  std::uint64_t offset, std::uint64_t share) {
    Gathered gathered;
    if (offset == 0) std::ranges::remove_copy(vectors, std::back_inserter(joined_vectors_), nullptr);
    for (std::uint64_t done = 0; done < count;) {
      const std::uint64_t position = is_stage_3_ ? done : offset + done;
      const std::uint64_t rank = position / share;
      const std::uint64_t taken = std::min(count - done, share - position % share);
      if (vectors.at(rank) == nullptr || misfits_.contains(files[rank])) {
        has_losses_ = true;
        return {.lost_with = files[rank]};
      }
      gathered.slices.push_back({.tensor = *vectors[rank],
                                 .count = taken,
                                 .from_element = is_stage_3_ ? offset : position % share,
                                 .to_element = done});
      done += taken;
    }
    return gathered;
  }

  Gathered gather(const Parameter& parameter, const Vectors& vectors) {
    const std::uint64_t count = element_count(parameter.shape);
    const std::uint64_t share = is_stage_3_ ? divided_up(count, vectors.size()) : share_of(parameter.group);
    return gather(optimizers_, vectors, count, parameter.offset, share);
  }

  void add(const std::string& name, const Shape& shape, Gathered gathered, bool is_moment) {
    if (gathered.lost_with != nullptr) return set_.add_lost(name, shape, *gathered.lost_with, is_moment);
    if (gathered.slices.empty()) return;
    is_moment ? set_.add_moment(name, shape, std::move(gathered.slices))
              : set_.add_weight(name, shape, std::move(gathered.slices));
  }

  void add_weight(const std::string& name) {
    const std::string in_module = std::string(module_root) + name;
    const auto tie = stored_names_.find(name);
    const std::string stored(tie != stored_names_.end() ? tie->second : name);
    const auto parameter = parameter_by_name_.find(stored);
    const auto frozen = frozen_.find(stored);
    Vectors fragments = vectors_named(models_, std::string(fragments_root) + stored);
    if (parameter == parameter_by_name_.end() && (!is_stage_3_ || frozen == frozen_.end()))
      return add_as_stored(name, vectors_named(models_, in_module), fragments.front());

    const Shape& shape = parameter != parameter_by_name_.end() ? parameter->second->shape : frozen->second;
    const std::uint64_t count = element_count(shape);
    for (const PartTensor*& fragment : fragments) {
      if (fragment != nullptr && element_count(fragment->shape) != divided_up(count, models_.size()))
        fragment = nullptr;
    }
    Gathered gathered = parameter != parameter_by_name_.end()
                            ? gather(*parameter->second, masters_of(parameter->second->group))
                            : gather(models_, fragments, count, 0, divided_up(count, models_.size()));
    for (const PartTensor* narrow : vectors_named(models_, in_module)) {
      if (narrow == nullptr) continue;
      if (is_stage_3_ || element_count(narrow->shape) == 0) {
        if (element_count(narrow->shape) == 0) set_.drop(*narrow);
      } else if (gathered.lost_with != nullptr) {
        // The 16-bit weight outlives its master.
        return add_as_stored(name, {narrow}, nullptr);
      } else if (std::ranges::equal(narrow->shape, shape)) {
        gathered.slices.push_back(whole(*narrow, 1));
      } else {
        set_.report_mismatch(*model_, fmt::format("'{}' has another shape in the module than in param_shapes", name));
      }
    }
    add(name, shape, std::move(gathered), false);
  }

  // A buffer, a frozen weight, or any weight of a run without ZeRO.
  void add_as_stored(const std::string& name, const Vectors& tensors, const PartTensor* fragment) {
    std::vector<lens::Slice> slices;
    const auto take = [&](const PartTensor* tensor) {
      if (tensor == nullptr || (!slices.empty() && is_each_ranks_own(name))) return;
      if (slices.empty() || std::ranges::equal(tensor->shape, slices.front().tensor.shape))
        slices.push_back(whole(*tensor, static_cast<std::uint32_t>(slices.size())));
    };
    std::ranges::for_each(tensors, take);
    if (slices.empty()) return;
    if (!is_stage_3_) take(fragment);
    const auto shape = slices.front().tensor.shape;
    set_.add_weight(name, {shape.begin(), shape.end()}, std::move(slices));
  }

  // The optimizer sees each group as one parameter.
  void add_moments() {
    std::set<std::string_view> seen;
    for (const RankFile* file : optimizers_) {
      for (const PartTensor& tensor : file->tensors) {
        if (seen.insert(tensor.name).second) add_slot(tensor);
      }
    }
  }

  void add_slot(const PartTensor& tensor) {
    const std::string_view slot = lens::leaf_of(tensor.name);
    const std::string_view owner = lens::prefix_of(tensor.name);
    auto numbers = numbers_in(owner, is_stage_3_ ? "optimizer_state_dict.optimizer_state_dict.state.#."
                                                 : "optimizer_state_dict.base_optimizer_state.state.#.");
    if (!numbers) numbers = numbers_in(owner, "optimizer_state_dict.base_optimizer_state.#.");  // an elastic save
    const auto group = static_cast<std::uint32_t>(numbers ? numbers->front() : 0);
    const bool is_step = slot == "step" && tensor.shape.empty();
    if (!numbers || !group_ends_.contains(group) || (!is_step && !lens::has_word(moment_slots, slot))) return;
    Vectors vectors = vectors_named(optimizers_, std::string(tensor.name));
    if (is_step) return add_step(group, vectors);
    for (std::size_t rank = 0; rank < vectors.size(); ++rank) {
      if (vectors[rank] != nullptr && !fits(group, rank, *vectors[rank])) vectors[rank] = nullptr;
    }
    for (const Parameter* parameter : parameters_by_group_[group])
      add(fmt::format("state.{}.{}", parameter->name, slot), parameter->shape, gather(*parameter, vectors), true);
  }

  void add_step(std::uint32_t group, const Vectors& steps) {
    std::vector<lens::Slice> slices;
    for (const PartTensor* step : steps) {
      if (step != nullptr && step->shape.empty())
        slices.push_back(whole(*step, static_cast<std::uint32_t>(slices.size())));
    }
    set_.add_moment(fmt::format("param_groups.{}.step", group), {}, std::move(slices));
  }

  RankSet& set_;
  const std::vector<RankFile*>& models_;
  const std::vector<RankFile*>& optimizers_;
  const RankFile* model_ = nullptr;  // the first of each that can be read
  const RankFile* optimizer_ = nullptr;
  bool is_stage_3_;
  Json sizes_;
  std::vector<Parameter> parameters_;
  std::map<std::string_view, const Parameter*> parameter_by_name_;
  std::map<std::uint32_t, std::vector<const Parameter*>> parameters_by_group_;
  std::map<std::uint32_t, std::uint64_t> group_ends_;
  std::map<std::uint32_t, Vectors> masters_;
  std::map<std::string_view, Shape> frozen_;
  std::map<std::string_view, std::string_view> stored_names_;  // of tied weights
  std::set<const RankFile*> misfits_;
  Vectors joined_vectors_;
  bool has_losses_ = false;
};

}  // namespace

void join_zero(RankSet& set, const std::vector<RankFile*>& models, const std::vector<RankFile*>& optimizers) {
  ZeroJoin(set, models, optimizers).run();
}

}  // namespace ranks
