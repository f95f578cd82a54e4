#include "alternatives.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include "documents.hpp"

namespace model_folder {
namespace {

// The most bits of mantissa that any of the values needs.
int precision_of(const std::vector<double>& values) {
  constexpr int mantissa_bits = 52;
  std::uint64_t bits = std::uint64_t{1} << mantissa_bits;
  for (const double value : values) bits |= std::bit_cast<std::uint64_t>(value);
  return mantissa_bits - std::countr_zero(bits);
}

// Whether rounding to another dtype explains how they differ.
bool are_copies(const std::vector<double>& a, const std::vector<double>& b) {
  constexpr double smallest_f16 = 0x1p-24;
  const int precision_a = precision_of(a);
  const int precision_b = precision_of(b);
  const double share =
      precision_a == precision_b ? 0 : std::ldexp(1, -std::clamp(std::min(precision_a, precision_b), 7, 23));
  return std::ranges::equal(a, b, [&](double x, double y) {
    return !std::isfinite(x) || !std::isfinite(y) || std::abs(x - y) <= share * std::abs(x) + smallest_f16;
  });
}

// The name of a tensor whose first values differ, among some that are spread over the files. Empty if there is none.
std::string find_difference(const Folder& folder, const lens::Part& taken, const lens::Part& other, bool is_remote) {
  constexpr std::size_t values_per_tensor = 64;
  const std::size_t max_tensors = is_remote ? 3 : 64;  // there, each costs round trips
  std::map<std::string_view, std::size_t> places;
  for (const std::string_view name : other.tensor_names()) places.emplace(name, places.size());
  const std::vector<std::string_view> names = taken.tensor_names();
  std::vector<std::size_t> common;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (places.contains(names[i])) common.push_back(i);
  }
  const std::size_t count = std::min(common.size(), max_tensors);
  for (std::size_t turn = 0; turn < count; ++turn) {
    const std::size_t i = common[turn * common.size() / count];
    const std::vector<double> ours = folder.catalog().peek(taken, i, values_per_tensor);
    const std::vector<double> theirs = folder.catalog().peek(other, places.at(names[i]), values_per_tensor);
    if (!ours.empty() && !theirs.empty() && !are_copies(ours, theirs)) return std::string(names[i]);
  }
  return "";
}

// Wrappers such as "transformer." come and go between formats.
bool share_a_name(const lens::Part& a, const lens::Part& b) {
  const std::vector<std::string_view> ours = a.tensor_names();
  const std::vector<std::string_view> theirs = b.tensor_names();
  constexpr std::size_t max_tried = 64;
  for (std::size_t i = 0; i < std::min(ours.size(), max_tried); ++i) {
    const auto is_namesake = [&](std::string_view name) { return name.ends_with(ours[i]) || ours[i].ends_with(name); };
    if (std::ranges::any_of(theirs, is_namesake)) return true;
  }
  return false;
}

// Empty if it may well be a copy.
std::string why_no_copy(const Folder& folder, const Candidate& taken, const Candidate& other) {
  if (is_orphaned(folder, other)) {
    // Downloads are often limited to "*.json" and one format or variant, which leaves the other indexes behind.
    const bool is_same_form = taken.extension == other.extension && taken.variant == other.variant;
    return is_same_form && taken.stem == other.stem ? "is a stale index, whose shards are gone" : "";
  }
  const Names ours = weight_files_of(folder, taken);
  const Names theirs = weight_files_of(folder, other);
  if (ours.empty() || theirs.empty()) return "";
  // However two sets were cut into shards, their last ones overlap.
  const auto source = folder.open(theirs.back());
  const std::vector<lens::Part> parts = folder.open_parts({ours.back(), theirs.back()});
  if (!source || parts[0].is_damaged() || parts[1].is_damaged()) return "";
  if (const std::string name = find_difference(folder, parts[0], parts[1], source->is_remote()); !name.empty()) {
    return fmt::format("holds other values, for example in {}", name);
  }
  const bool are_whole = taken.kind == Candidate::Kind::single && other.kind == Candidate::Kind::single;
  return are_whole && parts[0].exists() && !share_a_name(parts[0], parts[1]) ? "holds other tensors" : "";
}

}  // namespace

Names weight_files_of(const Folder& folder, const Candidate& candidate) {
  if (candidate.kind != Candidate::Kind::index) return candidate.files;
  const auto source = folder.open(candidate.file());
  if (!source) return {};
  const Index index = read_index(*source);
  std::set<std::string_view> named;
  for (const IndexEntry& entry : index.entries) named.insert(entry.shard);
  std::erase_if(named, [](std::string_view shard) { return !stays_inside(shard); });
  return {named.begin(), named.end()};
}

bool is_orphaned(const Folder& folder, const Candidate& candidate) {
  if (candidate.kind != Candidate::Kind::index) return false;
  const Names shards = weight_files_of(folder, candidate);
  return !shards.empty() && std::ranges::none_of(shards, [&](const std::string& shard) {
    return folder.is_listed() && shard.find('/') == std::string::npos ? folder.has_file(shard)
                                                                      : folder.open(shard).has_value();
  });
}

void compare_with_alternative(const Folder& folder, const Candidate& taken, const Candidate& other) {
  // Averaged weights differ by design, and Mistral's own file has its own names.
  const auto is_comparable = [](const Candidate& candidate) {
    return is_torch_or_safetensors(candidate) && !candidate.variant.ends_with("ema") &&
           candidate.stem != "consolidated";
  };
  if (!is_comparable(taken) || !is_comparable(other)) return;
  std::string why;
  try {
    why = why_no_copy(folder, taken, other);
  } catch (const lens::Error& error) {
    if (error.status() >= LENS_CANCELLED) throw;
  }
  if (why.empty()) return;
  folder.catalog().add(lens::Finding{
      .rule = lens::rule_id::competing_weights,
      .message =
          fmt::format("The loader takes {}, so that was checked. {} beside it {}.", taken.file(), other.file(), why),
      .file = folder.name_of(other.file())});
}

}  // namespace model_folder
