// Files that differ only in a rank's number, as FSDP's and verl's do. Their DTensors say where each part belongs.
#include <fmt/core.h>

#include <lens/vocabulary/metadata.hpp>

#include "lib/file_names/file_names.hpp"
#include "lib/numbering/numbering.hpp"
#include "lib/ranks/layouts.hpp"

namespace ranks {
namespace {

constexpr std::string_view digit_letters = "0123456789";

// "model_world_size_8_rank_3.pt", "rank3-of-8-optimizer.pt"
struct Family {
  std::string before;
  std::string after;
  std::size_t digits;
  std::set<std::uint64_t> present = {};

  [[nodiscard]] std::string file(std::uint64_t rank) const {
    return fmt::format("{}{:0{}}{}", before, rank, digits, after);
  }

  // 0 if the names do not say it.
  [[nodiscard]] std::uint64_t world_size() const {
    const std::string name = before + after;
    for (const std::string_view word : {"world_size_", "-of-", "_of_"}) {
      const std::size_t start = name.find(word) + word.size();
      if (name.find(word) == name.npos || (word.size() == 4 && !after.starts_with(word))) continue;
      return file_names::parse_number(name.substr(start, name.find_first_not_of(digit_letters, start) - start))
          .value_or(0);
    }
    return 0;
  }

  // "model", "optimizer"
  [[nodiscard]] std::string stem() const {
    std::string text = before.substr(0, std::min(before.find("world_size_"), before.rfind("rank")));
    if (text.empty()) text = after.substr(0, after.rfind('.')).substr(after.find_last_of("-_", after.rfind('.')) + 1);
    text.erase(text.find_last_not_of("-_.") + 1);
    return text.empty() ? "ranks" : text;
  }
  [[nodiscard]] bool is_state() const { return file_names::is_trainer_state(stem()); }
};

// "step_100_rank0.pt" and "step_200_rank0.pt", but not accelerate's second model or optimizer.
bool are_two_saves(const Family& a, const Family& b) {
  using lens::numbering::without_numbers;
  const std::string pattern = without_numbers(a.file(0));
  return pattern == without_numbers(b.file(0)) && a.world_size() == b.world_size() && !a.is_state() &&
         pattern.find("fsdp_*") == pattern.npos && pattern.find("part-*") == pattern.npos && a.present.contains(0);
}

// With the file's own rank.
std::optional<Family> family_of(const std::string& file, lens::FileTypes types) {
  const std::size_t word = file.rfind("rank");
  if (word == file.npos || (word > 0 && std::isalpha(static_cast<unsigned char>(file[word - 1])) != 0))
    return std::nullopt;
  const std::size_t start = std::min(word + 4 + (file[word + 4] == '_' || file[word + 4] == '-' ? 1 : 0), file.size());
  const std::size_t end = std::min(file.find_first_not_of(digit_letters, start), file.size());
  const auto rank = file_names::parse_number(file.substr(start, end - start));
  if (!rank || !file_names::is_weights(file, types)) return std::nullopt;
  return Family{file.substr(0, start), file.substr(end), end - start, {*rank}};
}

std::vector<Family> families_in(const lens::Folder& folder, const lens::Catalog& catalog) {
  std::map<std::pair<std::string, std::string>, Family> families;
  for (const std::string& file : folder.files()) {
    const std::optional<Family> found = family_of(file, folder.file_types());
    if (!found || catalog.is_in_inventory(folder.path_of(file))) continue;
    const Family& named = *found;
    Family& family = families.try_emplace({named.before, named.after}, named).first->second;
    family.digits = std::min(family.digits, named.digits);
    family.present.insert(*named.present.begin());
  }
  std::vector<Family> all;
  for (auto& [name, family] : families) {
    if (!all.empty() && are_two_saves(all.back(), family)) {
      throw lens::unsupported(
          fmt::format("{} holds the rank files of several saves, such as {} and {}. Give each save a folder.",
                      folder.name(), all.back().file(0), family.file(0)));
    }
    all.push_back(std::move(family));
  }
  // The one that says that it is the model gets the first turn.
  std::stable_partition(all.begin(), all.end(),
                        [](const Family& family) { return family.stem().find("model") != std::string::npos; });
  return all;
}

// See `lens::document_name::shards`.
struct Shard {
  const RankFile* file;
  const PartTensor* tensor;
  std::uint64_t ranks = 0;
  std::optional<std::uint64_t> rank = {};
  Shape shape = {};
  std::optional<Shape> origin = {};
  bool may_be_on_some = false;
};

// There is one for each tensor of each rank, so no tree is built of them.
class ShardReader final : public json_walk::Visitor {
 public:
  explicit ShardReader(const RankFile& file) : file_(file) {
    shards.reserve(file.tensors.size());
    (void)json_walk::walk(file.document(lens::document_name::shards), *this);
    std::erase_if(shards, [](const Shard& shard) { return shard.tensor == nullptr; });
    for (Shard& shard : shards) {
      if (shard.ranks == 0) shard.shape.assign(shard.tensor->shape.begin(), shard.tensor->shape.end());
    }
  }

  std::vector<Shard> shards;

 private:
  void visit(const json_walk::Value& value) override {
    if (value.depth == 1) shards.push_back({&file_, file_.find(value.key)});
    if (value.depth == 2) list_ = value.index;
    if (value.depth == 2 && list_ == 0) shards.back().ranks = value.natural;
    if (value.depth == 2 && list_ == 3) shards.back().origin.emplace();
    if (value.depth == 2 && list_ == 4) shards.back().may_be_on_some = true;
    if (value.depth != 3) return;
    Shard& shard = shards.back();
    if (list_ == 1) shard.rank = value.natural;
    if (list_ == 2) shard.shape.push_back(value.natural);
    if (list_ == 3 && shard.origin) shard.origin->push_back(value.natural);
  }

  const RankFile& file_;
  std::size_t list_ = 0;
};

class NumberedSet {
 public:
  NumberedSet(const lens::Folder& folder, lens::Catalog& catalog, const Place& place, const Family& family,
              bool is_optimizer)
      : catalog_(catalog),
        family_(family),
        is_optimizer_(is_optimizer),
        set_(folder, catalog, {place.prefix, place.is_side, place.has_model || family.is_state()}) {
    set_.set_stem(is_optimizer ? "optimizer" : family.stem());
  }

  // Nothing if the number turns out to be no rank's, as in "lora_rank8.pt".
  Found add() {
    open({family_.present.begin(), family_.present.end()});
    std::vector<std::vector<Shard>> shards(files_.size());
    catalog_.for_each(shards.size(), [&](std::size_t i) { shards[i] = std::move(ShardReader(*files_[i]).shards); });
    std::uint64_t mesh = 0;
    for (const std::vector<Shard>& own : shards) {
      for (const Shard& shard : own) mesh = std::max(mesh, shard.ranks);
    }
    const std::uint64_t named = family_.world_size();
    if (named == 0 && mesh == 0 && (family_.present.size() < 2 || !family_.present.contains(0))) return {};
    world_size_ = named > 0 ? named : std::max(mesh, *family_.present.rbegin() + 1);
    check_rank_count(world_size_, family_.present.size());
    auto rank = family_.present.begin();
    for (std::size_t i = 0; i < shards.size(); ++i) check_position(*files_[i], *rank++, shards[i]);
    Shape absent;
    for (std::uint64_t other = 0; other < world_size_; ++other) {
      if (!family_.present.contains(other)) absent.push_back(other);
    }
    open(absent);
    if (const auto gone = std::ranges::find_if(files_, &RankFile::is_gone); gone != files_.end()) gone_ = *gone;
    join_all(shards);
    set_.finish();
    return {set_.is_model(), !set_.is_model()};
  }

 private:
  void open(const Shape& ranks) {
    std::vector<RankFile> files;
    for (const std::uint64_t rank : ranks)
      files.push_back({family_.file(rank), fmt::format("rank_{}", rank), is_optimizer_});
    std::ranges::copy(set_.open(std::move(files)), std::back_inserter(files_));
  }

  // A loader takes a file by its name, whatever it holds.
  void check_position(const RankFile& file, std::uint64_t rank, const std::vector<Shard>& shards) {
    if (rank >= world_size_)
      set_.report_mismatch(file, fmt::format("a run on {} has no rank {}", lens::counted(world_size_, "rank"), rank));
    for (const Shard& shard : shards) {
      if (shard.ranks > world_size_)
        set_.report_mismatch(file, fmt::format("{} was written by a run on {} ranks", file.path, shard.ranks));
      if (shard.ranks == world_size_ && shard.rank.value_or(rank) != rank)
        set_.report_mismatch(file, fmt::format("{} holds the parts of rank {}", file.path, shard.rank.value_or(rank)));
    }
  }

  void join_all(const std::vector<std::vector<Shard>>& shards) {
    std::unordered_map<std::string_view, std::vector<const Shard*>> by_name;
    std::vector<std::string_view> order;
    for (const std::vector<Shard>& own : shards) {
      for (const Shard& shard : own) {
        std::vector<const Shard*>& holders = by_name[shard.tensor->name];
        if (holders.empty()) order.push_back(shard.tensor->name);
        holders.push_back(&shard);
      }
    }
    for (const std::string_view name : order) join(std::string(name), by_name[name]);
    for (RankFile* file : files_) {
      if (files_.size() > 1) {
        if (set_.is_model()) add_weights_apart(*file, order.empty());
        // Joined state keeps the names of the file, so that its settings are found beside it.
        if (std::ranges::count(file->is_used, false) == 0) file->label.clear();
        continue;
      }
      file->label.clear();
      for (const PartTensor& tensor : file->tensors) {
        if (!file->is_used[tensor.index])
          set_.add_weight(std::string(tensor.name), {tensor.shape.begin(), tensor.shape.end()}, {whole(tensor)});
      }
    }
  }

  // Where there are DTensors, a plain tensor that is left is a rank's own state.
  void add_weights_apart(const RankFile& file, bool is_all_plain) {
    if (is_all_plain) return set_.add_all_apart(file);
    for (const PartTensor* tensor : apart_[&file]) set_.add_apart(file, *tensor, tensor->name);
  }

  // Whether the files say where each part belongs. Ranks beyond a tensor's mesh may hold copies, or other parts.
  static bool is_placed(const std::string& name, const std::vector<const Shard*>& holders) {
    if (holders.front()->ranks == 0) return name.find("experts.") == name.npos;
    return std::ranges::all_of(holders, [&](const Shard* shard) {
      if (element_count(shard->tensor->shape) == 0) return true;
      return shard->origin && shard->origin->size() == shard->tensor->shape.size() && holders.size() <= shard->ranks;
    });
  }

  void join(const std::string& name, const std::vector<const Shard*>& holders) {
    const Shard& first = *holders.front();
    const Shape& shape = first.shape;
    const auto unlike = std::ranges::find_if(holders, [&](const Shard* shard) {
      return shard->ranks != first.ranks || (first.ranks > 0 && shard->shape != shape);
    });
    if (unlike != holders.end()) {
      set_.report_unlike(*(*unlike)->file, *first.file, name);
      return set_.add_lost(name, shape, *(*unlike)->file);
    }
    const auto fits = [&](const Shard* shard) {
      return shard->shape == shape &&
             (shard->tensor->shape.size() == shape.size() || element_count(shard->tensor->shape) == 0);
    };
    if (!is_placed(name, holders) || !std::ranges::all_of(holders, fits)) {
      for (const Shard* shard : holders) apart_[shard->file].push_back(shard->tensor);
      return;
    }
    std::map<Shape, std::uint32_t> copies;  // how many ranks have given the part at each origin
    std::vector<lens::Slice> slices;
    slices.reserve(holders.size());
    std::uint64_t covered = 0;
    for (const Shard* shard : holders) {
      const std::uint64_t count = element_count(shard->tensor->shape);
      if (count == 0 && (element_count(shape) > 0 || !slices.empty())) {
        set_.drop(*shard->tensor);
        continue;
      }
      const std::uint32_t copy = copies[shard->origin.value_or(Shape())]++;
      if (copy > 0 && is_each_ranks_own(name)) continue;
      lens::Slice& slice = slices.emplace_back(whole(*shard->tensor, copy));
      if (shard->origin && count > 0) slice.to = *shard->origin;
      if (copy == 0) covered += count;
    }
    const RankFile* lacking = gone_;
    if (lacking == nullptr && holders.size() < first.ranks && !first.may_be_on_some) {
      const auto without = std::ranges::find(files_, nullptr, [&](const RankFile* file) { return file->find(name); });
      lacking = without != files_.end() ? *without : first.file;
      set_.report_mismatch(
          *lacking, fmt::format("{} lacks '{}', which is spread over {} ranks", lacking->path, name, first.ranks));
    }
    if (slices.empty() || (covered < element_count(shape) && lacking != nullptr))
      return set_.add_lost(name, shape, lacking != nullptr ? *lacking : *first.file);
    set_.add_weight(name, shape, std::move(slices));
  }

  lens::Catalog& catalog_;
  const Family& family_;
  bool is_optimizer_;
  RankSet set_;
  std::vector<RankFile*> files_;
  const RankFile* gone_ = nullptr;  // the first that is
  std::map<const RankFile*, std::vector<const PartTensor*>> apart_;
  std::uint64_t world_size_ = 0;
};

// verl loads the files of its own world size, which it also writes down.
std::uint64_t declared_world_size(const lens::Folder& folder) {
  constexpr std::size_t max_config_bytes = 1 << 16;
  const auto file = folder.guess("fsdp_config.json");
  return file ? count_in(Json::parse(file->read_some(0, max_config_bytes))["world_size"]).value_or(0) : 0;
}

}  // namespace

bool has_numbered_files(const lens::Folder& folder) {
  // "style_rank16.safetensors" is an adapter.
  return std::ranges::any_of(folder.files(), [&](const std::string& file) {
    const std::optional<Family> family = family_of(file, folder.file_types());
    return family && (family->present.contains(0) || family->world_size() > 0);
  });
}

Found add_numbered(const lens::Folder& folder, lens::Catalog& catalog, const Place& place) {
  const std::vector<Family> families = families_in(folder, catalog);
  if (families.empty()) return {};
  constexpr std::size_t max_families = 64;
  if (families.size() > max_families) {
    throw lens::unsupported(
        fmt::format("{} has more than {} sets of rank files, which is the limit. Give each save a folder.",
                    folder.name(), max_families));
  }
  const std::uint64_t declared = declared_world_size(folder);
  std::uint64_t world_size = declared;
  Found found;
  bool has_optimizer = false;
  for (const Family& family : families) {
    const std::uint64_t own = family.world_size();
    if (world_size == 0) world_size = own;
    if (own > 0 && own != world_size) {
      const auto is_current = [&](const Family& other) {
        return other.world_size() == world_size && other.stem() == family.stem();
      };
      if (std::ranges::any_of(families, is_current)) {
        if (declared == 0) {
          throw lens::unsupported(fmt::format("{} holds the saves of runs on {} and on {} ranks. Give each a folder.",
                                              folder.name(), world_size, own));
        }
        for (const std::uint64_t rank : family.present)
          catalog.add_file(folder.path_of(family.file(rank)), LENS_FILE_ALTERNATIVE, "a save of another world size");
        continue;
      }
      catalog.add(
          lens::Finding{.rule = lens::rule_id::state_mismatch,
                        .message = fmt::format("the {} files are of a run on {}, and the rest of the save of one on {}",
                                               family.stem(), lens::counted(own, "rank"), world_size),
                        .file = folder.name_of(family.file(*family.present.begin())),
                        .key = "world-size"});
    }
    const bool is_optimizer = family.stem().starts_with("optim") && !std::exchange(has_optimizer, true);
    found |= NumberedSet(folder, catalog, {place.prefix, place.is_side, place.has_model || found.model}, family,
                         is_optimizer)
                 .add();
  }
  return found;
}

}  // namespace ranks
