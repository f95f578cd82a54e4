// One step of `transforms`, which puts views in the place of the tensors that it matches.
#pragma once

#include <lens/sdk/config.hpp>

#include "pattern.hpp"
#include "scope.hpp"
#include "views.hpp"

namespace lens::alignment {

class Transform {
 public:
  explicit Transform(const ConfigNode& node);

  void apply(MappedSide& base, MappedSide& other) const;

 private:
  enum class Operation { transpose, reshape, split, unstack, rotary };

  void read_operation();
  void read_rotary();
  void read_names();

  // Returns whether it matched a tensor.
  bool apply_to(MappedSide& side) const;

  // Together they hold each element once. A misfit is an error that names the config's line.
  [[nodiscard]] std::vector<View> views_of(MappedSide& side, const std::string& name, const View& tensor) const;
  [[nodiscard]] View transposed(const std::string& name, const View& tensor) const;
  [[nodiscard]] View reshaped(const std::string& name, const View& tensor) const;
  [[nodiscard]] std::vector<View> split(const std::string& name, const View& tensor) const;
  [[nodiscard]] std::vector<View> unstacked(const std::string& name, const View& tensor) const;
  [[nodiscard]] View reordered(MappedSide& side, const std::string& name, const View& tensor) const;

  [[nodiscard]] std::uint64_t head_count(const MappedSide& side) const;
  [[nodiscard]] std::string name_of_part(const std::string& name, std::size_t part) const;
  [[nodiscard]] std::size_t axis_of(std::int64_t axis, const std::string& name, const View& tensor) const;
  [[nodiscard]] Error misfit(const std::string& name, const View& tensor, const std::string& reason) const;

  ConfigNode node_;
  Pattern from_;
  Scope scope_;
  Operation operation_ = Operation::transpose;
  std::vector<std::int64_t> numbers_;  // the operation's axes, shape or axis
  std::vector<std::int64_t> sizes_;
  std::vector<std::string> names_;
  bool makes_halves_ = false;
  std::vector<std::string> heads_;  // numbers or keys of the metadata; the first that is there counts
};

}  // namespace lens::alignment
