#include "lib/ranks/rank_set.hpp"

#include <fmt/core.h>

#include <lens/vocabulary/metadata.hpp>

#include "lib/dotted/dotted.hpp"
#include "lib/file_names/file_names.hpp"

namespace ranks {

void check_rank_count(std::uint64_t count, std::uint64_t present) {
  if (count <= max_ranks && count <= present + max_absent_ranks) return;
  throw lens::unsupported(fmt::format("its files say that it has {} ranks. The limit is {}, of which {} may be absent",
                                      lens::with_commas(count), lens::with_commas(max_ranks),
                                      lens::with_commas(max_absent_ranks)));
}

std::optional<Shape> numbers_in(std::string_view name, std::string_view pattern) {
  Shape numbers;
  for (const char letter : pattern) {
    const std::string_view start = name.substr(0, letter == '#' ? name.find_first_not_of("0123456789") : 1);
    if (letter == '#') {
      const auto number = file_names::parse_number(start);
      if (!number) return std::nullopt;
      numbers.push_back(*number);
    } else if (!start.starts_with(letter)) {
      return std::nullopt;
    }
    name.remove_prefix(start.size());
  }
  return name.empty() ? std::optional(numbers) : std::nullopt;
}

std::uint64_t element_count(std::span<const std::uint64_t> shape) {
  std::uint64_t count = std::ranges::count(shape, 0U) == 0 ? 1 : 0;
  for (const std::uint64_t length : shape) count = lens::checked_multiply(count, length);
  return count;
}

std::optional<std::uint64_t> count_in(const Json& number) {
  const std::int64_t value = number.integer().value_or(-1);
  return value >= 0 ? std::optional(static_cast<std::uint64_t>(value)) : std::nullopt;
}

std::optional<Shape> shape_in(const Json& list) {
  Shape shape;
  for (const Json& item : list.items()) {
    const auto length = count_in(item);
    if (!length) return std::nullopt;
    shape.push_back(*length);
  }
  return list ? std::optional(shape) : std::nullopt;
}

bool is_each_ranks_own(std::string_view name) {
  return lens::has_word("running_mean running_var num_batches_tracked _extra_state", lens::leaf_of(name));
}

const PartTensor* RankFile::find(std::string_view tensor) const {
  const auto found = positions.find(tensor);
  return found != positions.end() ? &tensors[found->second] : nullptr;
}

std::string_view RankFile::document(std::string_view kind) const {
  for (const lens::Document& document : part ? part->documents() : std::vector<lens::Document>()) {
    if (document.name == kind && document.prefix.empty()) return document.json;
  }
  return {};
}

lens::Slice whole(const PartTensor& tensor, std::uint32_t copy) {
  if (tensor.shape.empty()) return {.tensor = tensor, .copy = copy, .count = 1};
  const Shape start(tensor.shape.size());
  return {tensor, copy, {tensor.shape.begin(), tensor.shape.end()}, start, start};
}

RankSet::RankSet(const lens::Folder& folder, lens::Catalog& catalog, Place place)
    : folder_(folder), catalog_(catalog), place_(std::move(place)), weights_prefix_(place_.prefix) {}

std::vector<RankFile*> RankSet::open(std::vector<RankFile> files) {
  std::vector<std::string> paths;
  std::vector<RankFile*> all;
  std::vector<RankFile*> listed;
  for (RankFile& file : files) {
    file.name = folder_.name_of(file.path);
    all.push_back(&files_.emplace_back(std::move(file)));
    const std::string& path = all.back()->path;
    if (!folder_.lists(path.substr(0, path.find('/')))) continue;
    paths.push_back(folder_.path_of(path));
    listed.push_back(all.back());
  }
  const std::vector<lens::Part> parts = catalog_.open_parts(paths);
  catalog_.for_each(parts.size(), [&](std::size_t i) {
    if (!parts[i].exists()) return;
    RankFile& file = *listed[i];
    file.part = parts[i];
    file.tensors = parts[i].tensors();
    file.is_used.resize(file.tensors.size());
    for (const PartTensor& tensor : file.tensors) file.positions.emplace(tensor.name, tensor.index);
    file.state = Json::parse(file.document(lens::document_name::state));
  });
  for (std::size_t i = 0; i < parts.size(); ++i) file_by_part_[parts[i].get()] = listed[i];
  return all;
}

bool RankSet::is_mostly_absent() const {
  constexpr std::ptrdiff_t few = 64;
  return std::ranges::count_if(files_, &RankFile::is_gone) > std::max(few, std::ssize(files_) / 2);
}

void RankSet::set_stem(std::string_view stem) {
  if (place_.has_model) weights_prefix_ = fmt::format("{}{}.", place_.prefix, stem);
}

void RankSet::add(lens::Joined tensor) {
  for (const lens::Slice& slice : tensor.slices)
    file_by_part_.at(slice.tensor.part)->is_used[slice.tensor.index] = true;
  catalog_.add(tensor);
}

void RankSet::add_weight(std::string name, Shape shape, std::vector<lens::Slice> slices) {
  add({std::move(name), std::move(shape), std::move(slices), weights_prefix_, place_.is_side || place_.has_model});
}

void RankSet::add_moment(std::string name, Shape shape, std::vector<lens::Slice> slices) {
  add({std::move(name), std::move(shape), std::move(slices), place_.prefix + "optimizer.", true});
}

void RankSet::add_lost(const std::string& name, const Shape& shape, const RankFile& file, bool is_moment) {
  if (file.part && !file.part->is_damaged())
    report_mismatch(file, fmt::format("{} lacks its part of '{}'", file.path, name));
  catalog_.add(lens::TensorSpec{.name = (is_moment ? place_.prefix + "optimizer." : weights_prefix_) + name,
                                .shape = shape,
                                .state = LENS_TENSOR_LOST,
                                .note = file.name});
}

void RankSet::add_apart(const RankFile& file, const PartTensor& tensor, std::string_view name) {
  const std::string prefix = weights_prefix_ + file.label + '.';
  const bool is_side = place_.is_side || place_.has_model;
  if (!is_side) apart_.push_back(prefix + std::string(name));
  add({std::string(name), {tensor.shape.begin(), tensor.shape.end()}, {whole(tensor)}, prefix, is_side});
}

void RankSet::add_all_apart(const RankFile& file, std::string_view root) {
  for (const PartTensor& tensor : file.tensors) {
    if (!file.is_used[tensor.index] && tensor.name.starts_with(root) && tensor.name != root)
      add_apart(file, tensor, tensor.name.substr(root.size()));
  }
}

void RankSet::drop(const PartTensor& tensor) {
  file_by_part_.at(tensor.part)->is_used[tensor.index] = true;
  dropped_.slices.push_back({.tensor = tensor});
  constexpr std::size_t batch = 256;
  if (dropped_.slices.size() == batch) catalog_.add(std::exchange(dropped_, {}));
}

void RankSet::report_mismatch(const RankFile& file, std::string message) {
  if (!mismatched_.insert(&file).second) return;
  catalog_.add(lens::Finding{
      .rule = lens::rule_id::state_mismatch, .message = std::move(message), .file = file.name, .key = "ranks"});
}

void RankSet::report_unlike(const RankFile& file, const RankFile& first, std::string_view tensor) {
  report_mismatch(
      file, fmt::format("'{}' in {} does not fit that in {}: the files are of different models or world sizes", tensor,
                        file.path, first.path));
}

void RankSet::report_absent() {
  constexpr std::size_t most_named = 8;
  std::vector<std::string> absent;
  const RankFile* first = nullptr;
  for (const RankFile& file : files_) {
    if (file.part) continue;
    absent.push_back(file.path);
    if (first == nullptr) first = &file;
  }
  if (first == nullptr) return;
  catalog_.add(lens::Finding{
      .rule = lens::rule_id::missing_shard,
      .message = fmt::format("the save lacks {} of its {} rank files: {}", absent.size(), files_.size(),
                             lens::listed(absent, most_named)),
      .advice = "Look on the disks of the other nodes. If a rank never wrote its file, go back to the previous save.",
      .file = first->name,
      .size = static_cast<double>(absent.size())});
}

void RankSet::add_progress(const RankFile& file) {
  for (const Json& entry : file.state.members()) {
    const auto number = entry.number();
    if (number && lens::has_word("epoch step global_step global_steps global_samples iteration loss", entry.key()))
      catalog_.add_fact(weights_prefix_ + std::string(entry.key()), fmt::format("{}", *number));
  }
}

void RankSet::finish(std::string_view why_apart) {
  catalog_.add(dropped_);
  report_absent();
  if (!apart_.empty()) {
    catalog_.add(lens::Finding{.rule = lens::rule_id::unjoined_tensor,
                               .message = fmt::format("each rank's part was checked by itself, because {}", why_apart),
                               .tensors = std::move(apart_)});
  }
  const auto weight_files = std::ranges::count(files_, false, &RankFile::is_optimizer);
  for (RankFile& file : files_) {
    if (!file.part) continue;
    if (&file == &files_.front()) add_progress(file);
    catalog_.mark_side(*file.part);
    const std::string label = file.label.empty() || (!file.is_optimizer && weight_files == 1) ? "" : file.label + '.';
    catalog_.adopt(*file.part, (file.is_optimizer ? place_.prefix + "optimizer." : weights_prefix_) + label);
  }
}

}  // namespace ranks
