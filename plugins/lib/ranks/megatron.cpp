// Megatron-LM's `torch` format: a folder for each slice, stage and share of the experts.
#include <fmt/core.h>

#include <array>

#include "lib/dotted/dotted.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/ranks/cuts.hpp"
#include "lib/ranks/layouts.hpp"

namespace ranks {
namespace {

constexpr std::string_view megatron_file = "model_optim_rng.pt";
constexpr std::string_view distributed_optimizer_file = "distrib_optim.pt";
constexpr std::string_view column_modules =
    "linear_qkv linear_q linear_kv linear_q_proj linear_q_up_proj linear_kv_up_proj query_key_value word_embeddings "
    "word_embeddings_for_head output_layer";
constexpr std::string_view row_modules = "linear_proj linear_fc2 dense_4h_to_h";

std::optional<Shape> position_of(std::string_view folder) {
  for (const char* pattern : {"mp_rank_#", "mp_rank_#_#", "mp_rank_#_#_#"}) {
    if (auto numbers = numbers_in(folder, pattern)) return numbers;
  }
  return std::nullopt;
}

struct Grid {
  std::uint64_t slices;
  std::uint64_t stages;
  std::uint64_t expert_shares;

  Grid(std::uint64_t tensor, std::uint64_t pipeline, std::uint64_t expert)
      : slices(tensor), stages(pipeline), expert_shares(expert) {}
  explicit Grid(const Json& state)
      : slices(size_of(state["args.tensor_model_parallel_size"])),
        stages(size_of(state["args.pipeline_model_parallel_size"])),
        expert_shares(size_of(state["args.expert_model_parallel_size"])) {}
  bool operator==(const Grid&) const = default;

  [[nodiscard]] std::uint64_t count() const {
    return lens::checked_multiply(lens::checked_multiply(slices, stages), expert_shares);
  }
  // Slices count fastest, and stages slowest.
  [[nodiscard]] std::string folder(std::uint64_t index) const {
    std::string name = fmt::format("mp_rank_{:02}", index % slices);
    if (stages > 1) name += fmt::format("_{:03}", index / slices / expert_shares);
    if (expert_shares > 1) name += fmt::format("_{:03}", index / slices % expert_shares);
    return name;
  }

 private:
  static std::uint64_t size_of(const Json& size) { return std::max<std::uint64_t>(1, count_in(size).value_or(1)); }
};

// Where a number stands in a name.
struct Numbered {
  std::string_view before;
  std::uint64_t number;
  std::string_view after;

  static std::optional<Numbered> behind(std::string_view name, std::string_view word) {
    const std::size_t at = name.find(word);
    if (at == name.npos) return std::nullopt;
    const std::string_view rest = name.substr(at + word.size());
    const std::string_view digits = rest.substr(0, rest.find('.'));
    const auto number = file_names::parse_number(digits);
    if (!number) return std::nullopt;
    return Numbered{name.substr(0, at + word.size()), *number, rest.substr(digits.size())};
  }
  [[nodiscard]] std::string plus(std::uint64_t more) const {
    return fmt::format("{}{}{}", before, number + more, after);
  }
};

// Grouped experts end in their numbers, as in "experts.linear_fc1.weight3".
std::optional<Numbered> expert_in(std::string_view name) {
  if (auto expert = Numbered::behind(name, ".local_experts.")) return expert;
  if (name.find(".experts.linear_fc") == name.npos) return std::nullopt;
  auto weight = Numbered::behind(name, ".weight");
  return weight ? weight : Numbered::behind(name, ".bias");
}

// The first matrix of an MLP is gated if it has twice as many rows as the second has columns.
std::optional<Cut> first_matrix_cut(const RankFile& file, const PartTensor& tensor, std::string_view module) {
  const std::string_view owner = lens::prefix_of(tensor.name);
  std::string leaf(lens::leaf_of(tensor.name));
  if (leaf.starts_with("bias")) leaf.replace(0, 4, "weight");
  const PartTensor* second = file.find(fmt::format("{}{}.{}", owner.substr(0, owner.size() - module.size() - 1),
                                                   module == "linear_fc1" ? "linear_fc2" : "dense_4h_to_h", leaf));
  if (second == nullptr || second->shape.size() != 2 || tensor.shape.empty()) return std::nullopt;
  if (tensor.shape[0] == second->shape[1]) return Cut{0};
  return tensor.shape[0] == 2 * second->shape[1] ? std::optional(Cut{0, 2}) : std::nullopt;
}

// As Megatron's own modules cut their weights.
std::optional<Cut> megatron_cut(const RankFile& file, const PartTensor& tensor) {
  const std::string_view leaf = lens::leaf_of(tensor.name);
  const std::string_view owner = tensor.name.substr(0, tensor.name.size() - leaf.size() - 1);
  const std::string_view module = lens::leaf_of(owner);
  const bool is_norm = leaf.starts_with("layer_norm_") || module.ends_with("layernorm") || module.ends_with("_norm");
  if (is_norm || lens::has_word("router position_embeddings", module)) return Cut{};
  const bool is_weight = leaf.starts_with("weight") && tensor.shape.size() == 2;
  if (!is_weight && !(leaf.starts_with("bias") && tensor.shape.size() == 1)) return std::nullopt;
  if (lens::has_word(column_modules, module)) return Cut{0};
  if (lens::has_word(row_modules, module) || owner.ends_with("attention.dense")) return is_weight ? Cut{1} : Cut{};
  return lens::has_word("linear_fc1 dense_h_to_4h", module) ? first_matrix_cut(file, tensor, module) : std::nullopt;
}

// Gives each weight of a grid its name in the whole model.
class MegatronJoin {
 public:
  MegatronJoin(RankSet& set, const Grid& grid, const std::vector<RankFile*>& files)
      : set_(set), grid_(grid), files_(files) {}

  void run() {
    // With virtual stages, the layers go round all stages once for each.
    constexpr int max_rounds = 128;
    add_round("model.");
    for (int round = 0; round < max_rounds && add_round(fmt::format("model{}.", round));) ++round;
    for (const std::string& name : order_)
      join_cut(set_, name, weights_[name].holders, grid_.slices, weights_[name].cut);
  }

 private:
  struct Weight {
    Cut cut;
    std::vector<Holder> holders;
  };

  bool add_round(const std::string& root) {
    bool is_there = false;
    const std::uint64_t per_stage = grid_.slices * grid_.expert_shares;
    for (std::uint64_t stage = 0; stage < grid_.stages; ++stage) {
      std::map<std::string, std::uint64_t> counts;
      for (std::uint64_t share = 0; share < grid_.expert_shares; ++share)
        is_there |= add_slices(root, std::span(files_).subspan(stage * per_stage + share * grid_.slices, grid_.slices),
                               share, counts);
      // A stage that is gone is taken to be as long as the one before.
      if (!counts.empty()) last_counts_ = counts;
      for (const auto& [list, count] : last_counts_) first_layers_[list] += count;
    }
    return is_there;
  }

  bool add_slices(const std::string& root, std::span<RankFile* const> files, std::uint64_t share,
                  std::map<std::string, std::uint64_t>& layer_counts) {
    std::vector<Holder> found;
    std::set<std::string_view> seen;
    std::uint64_t local_experts = 0;
    for (const RankFile* file : files) {
      for (const PartTensor& tensor : file->tensors) {
        if (!tensor.name.starts_with(root) || tensor.name == root || !seen.insert(tensor.name).second) continue;
        found.push_back({file, &tensor});
        if (const auto expert = expert_in(tensor.name)) local_experts = std::max(local_experts, expert->number + 1);
      }
    }
    for (const auto& [file, tensor] : found) {
      std::string name(tensor->name.substr(root.size()));
      if (const auto layer = Numbered::behind(name, "layers.")) {
        std::uint64_t& count = layer_counts[std::string(layer->before)];
        count = std::max(count, layer->number + 1);
        name = layer->plus(first_layers_[std::string(layer->before)]);
      }
      if (const auto expert = expert_in(name)) name = expert->plus(share * local_experts);
      add(name, *file, *tensor, files);
    }
    return !found.empty();
  }

  void add(const std::string& name, const RankFile& first, const PartTensor& tensor, std::span<RankFile* const> files) {
    // Transformer Engine's FP8 history is no weight.
    if (is_each_ranks_own(name) && files_.size() > 1) return;
    std::optional<Cut> cut = megatron_cut(first, tensor);
    if (!cut && grid_.slices == 1 && grid_.expert_shares == 1 && !weights_.contains(name)) cut = Cut{};
    for (const RankFile* file : files) {
      const PartTensor* own = file->find(tensor.name);
      if (!cut) {
        if (own != nullptr) set_.add_apart(*file, *own, name);
        continue;
      }
      const auto [weight, is_new] = weights_.try_emplace(name, Weight{*cut, {}});
      if (is_new) order_.push_back(name);
      weight->second.holders.push_back({file, own});
    }
  }

  RankSet& set_;
  const Grid& grid_;
  const std::vector<RankFile*>& files_;
  std::map<std::string, std::uint64_t> first_layers_;  // of this stage, by the name of their list
  std::map<std::string, std::uint64_t> last_counts_;
  std::map<std::string, Weight> weights_;
  std::vector<std::string> order_;
};

class MegatronSave {
 public:
  MegatronSave(const lens::Folder& folder, lens::Catalog& catalog, const Place& place, std::vector<std::string> present)
      : folder_(folder), catalog_(catalog), present_(std::move(present)), set_(folder, catalog, place) {
    set_.set_stem("megatron");
  }

  Found add() {
    for (RankFile* file : set_.open(files_in(present_, megatron_file))) by_folder_[file->label] = file;
    const auto first = std::ranges::find_if(by_folder_, [](const auto& entry) {
      return static_cast<bool>(entry.second->state["args.tensor_model_parallel_size"]);
    });
    const std::string obstacle = first != by_folder_.end() ? join(*first->second) : miss_gaps();
    if (!obstacle.empty()) add_apart();
    add_optimizer(first != by_folder_.end() && first->second->state["args.use_distributed_optimizer"].is_true() &&
                  first->second->state["opt_param_scheduler.num_steps"]);
    obstacle.empty() ? set_.finish() : set_.finish(obstacle);
    return {set_.is_model(), true};
  }

 private:
  static std::vector<RankFile> files_in(const std::vector<std::string>& folders, std::string_view file) {
    std::vector<RankFile> files;
    for (const std::string& name : folders)
      files.push_back({fmt::format("{}/{}", name, file), name, file != megatron_file});
    return files;
  }

  // Returns why not, or nothing.
  std::string join(const RankFile& first) {
    const Grid grid(first.state);
    check_rank_count(grid.count(), present_.size());
    // Not every rank of such a run writes a file.
    if (count_in(first.state["args.expert_tensor_parallel_size"]).value_or(grid.slices) != grid.slices &&
        first.state["args.num_experts"].is_true()) {
      return "the experts are cut among other ranks than the rest";
    }
    std::vector<std::string> absent;
    std::set<std::string> expected;
    for (std::uint64_t i = 0; i < grid.count(); ++i) {
      if (const std::string& name = *expected.insert(grid.folder(i)).first; !by_folder_.contains(name))
        absent.push_back(name);
    }
    bool is_mixed = false;
    for (const auto& [name, file] : by_folder_) {
      if (file->is_gone() || (expected.contains(name) && Grid(file->state) == grid)) continue;
      is_mixed = true;
      set_.report_mismatch(
          *file,
          fmt::format("{} is not of a run with the sizes that {} has in its args: tensor {}, pipeline {}, expert {}",
                      name, first.label, grid.slices, grid.stages, grid.expert_shares));
    }
    for (RankFile* file : set_.open(files_in(absent, megatron_file))) by_folder_[file->label] = file;
    if (is_mixed) return "the files are of different world sizes";
    if (set_.is_mostly_absent()) return mostly_absent;
    std::vector<RankFile*> files;
    for (std::uint64_t i = 0; i < grid.count(); ++i) files.push_back(by_folder_.at(grid.folder(i)));
    MegatronJoin(set_, grid, files).run();
    return {};
  }

  // Without `args`, only the numbers of the folders say which there must be.
  std::string miss_gaps() {
    Shape sizes(3, 1);
    for (const std::string& name : present_) {
      const Shape position = position_of(name).value_or(Shape());
      for (std::size_t i = 0; i < position.size(); ++i) sizes[i] = std::max(sizes[i], position[i] + 1);
    }
    const Grid grid(sizes[0], sizes[1], sizes[2]);
    check_rank_count(grid.count(), present_.size());
    std::vector<std::string> absent;
    for (std::uint64_t i = 0; i < grid.count(); ++i) {
      if (!by_folder_.contains(grid.folder(i))) absent.push_back(grid.folder(i));
    }
    if (absent.size() + present_.size() == grid.count()) set_.open(files_in(absent, megatron_file));
    return "the files have no `args` to say how it was cut";
  }

  void add_apart() {
    for (const auto& [name, file] : by_folder_) {
      for (const PartTensor& tensor : file->tensors) {
        const std::string_view root = tensor.name.substr(0, tensor.name.find('.') + 1);
        if (root == "model." || numbers_in(root, "model#."))
          set_.add_apart(*file, tensor, tensor.name.substr(root == "model." ? root.size() : 0));
      }
    }
  }

  // The distributed optimizer has a file beside each of the others.
  void add_optimizer(bool is_expected) {
    const auto has_it = [&](const std::string& name) {
      return folder_.below(name).has_file(distributed_optimizer_file);
    };
    if (std::ranges::any_of(present_, has_it)) {
      set_.open(files_in(present_, distributed_optimizer_file));
    } else if (is_expected) {
      catalog_.add(lens::Finding{
          .rule = lens::rule_id::missing_state,
          .message =
              fmt::format("the run uses the distributed optimizer, and no rank has its {}", distributed_optimizer_file),
          .file = folder_.name_of(fmt::format("{}/{}", present_.front(), distributed_optimizer_file))});
    }
  }

  const lens::Folder& folder_;
  lens::Catalog& catalog_;
  std::vector<std::string> present_;
  RankSet set_;
  std::map<std::string, RankFile*> by_folder_;
};

}  // namespace

bool has_megatron_files(const lens::Folder& folder) {
  // Forks of Megatron keep files of other names there. An empty folder is a save that was cut off.
  return std::ranges::any_of(folder.folders(), [&](const std::string& name) {
    if (!position_of(name)) return false;
    const lens::Folder inside = folder.below(name);
    return inside.has_file(megatron_file) || inside.has_file(distributed_optimizer_file) || inside.files().empty();
  });
}

Found add_megatron(const lens::Folder& folder, lens::Catalog& catalog, const Place& place) {
  if (!has_megatron_files(folder)) return {};
  std::vector<std::string> present;
  std::ranges::copy_if(folder.folders(), std::back_inserter(present),
                       [](const std::string& name) { return position_of(name).has_value(); });
  return MegatronSave(folder, catalog, place, std::move(present)).add();
}

}  // namespace ranks
