// Describes a set of names with few globs.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lens::quant {

using Names = std::vector<std::string_view>;

// Globs that together match every name of `wanted` and none of `unwanted`, the widest first. The search is greedy and
// its work is bounded: names that are left when it ends stand for themselves.
std::vector<std::string> infer_patterns(const Names& wanted, const Names& unwanted);

// The same for a large model, from one name for all that differ only in numbers after their first `kept_numbers`.
// Empty if the classes depend on those numbers. A `*` matches more than numbers, so the result must be verified.
std::vector<std::string> guess_patterns(const Names& wanted, const Names& unwanted, std::size_t kept_numbers);

}  // namespace lens::quant
