#pragma once

#include <map>
#include <optional>

#include <lens/vocabulary/rules.hpp>

#include "support/basics.hpp"

namespace lens::core {

enum class Severity { info, warning, error };

enum class FailOn { warning, error, never };

std::string_view name_of(Severity severity);

// An error is a failure even under --fail-on never, which changes only the exit code.
inline bool reaches(Severity severity, FailOn fail_on) {
  return severity >= (fail_on == FailOn::warning ? Severity::warning : Severity::error);
}

// How much is wrong, by the name of each measure. More is worse.
using Sizes = std::map<std::string, double>;

// See `lens_region`.
struct Region {
  std::size_t tensor;
  std::string name;
  Shape shape;
  std::uint64_t axis;
  std::uint64_t begin;
  std::uint64_t end;

  // In row-major order.
  [[nodiscard]] std::uint64_t first_element() const;
  [[nodiscard]] std::uint64_t last_element() const;
  // "rows 192 to 255 of 512, all 128 columns"
  [[nodiscard]] std::string text() const;
};

struct Finding {
  std::string rule;
  std::string message;
  std::vector<std::string> tensors = {};
  std::string file = {};
  std::uint64_t offset = unknown;
  std::uint64_t length = unknown;
  std::string advice = {};
  std::uint64_t element = unknown;            // flat, in the first tensor
  std::optional<Shape> index = std::nullopt;  // the same as coordinates, once the finding has been judged
  Severity severity = Severity::error;
  std::string key = {};  // see `lens_finding`
  double size = 0;
  std::vector<Region> regions = {};
  std::map<std::string, Sizes> sizes_by_tensor = {};  // for those that have their own
  std::vector<Finding> consequences = {};             // those that it explains, and that are not shown
  bool means_loss = false;  // once it has been judged: its rule says that a file could not be read whole

  // Of one of its tensors, or with null of a finding that has none.
  [[nodiscard]] Sizes sizes_of(const std::string* tensor) const;

  // Whether it is about more of a tensor than one element.
  [[nodiscard]] bool has_extent() const;
  // The tensor with the element at fault, or how many tensors there are.
  [[nodiscard]] std::string subject() const;
  // The bytes at fault, for a finding with a file.
  [[nodiscard]] std::string place() const;

  static Finding from(const lens_finding* reported);
};

// One cause, one finding: findings that differ only in their tensors become one.
class FindingGroups {
 public:
  explicit FindingGroups(std::vector<Finding>& findings) : findings_(findings) {}

  void add(Finding finding);

 private:
  std::vector<Finding>& findings_;
  std::map<std::string, std::size_t> position_by_cause_;
};

}  // namespace lens::core
