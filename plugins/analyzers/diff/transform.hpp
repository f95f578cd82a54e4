// One step of `diff: transforms:`, which puts views in the place of the tensors that it matches.
#pragma once

#include <lens/sdk/config.hpp>

#include "common/alignment/alignment.hpp"
#include "entry.hpp"
#include "pattern.hpp"

namespace lens::diff {

// The tensors of one checkpoint, as the transforms have left them.
struct Side {
  explicit Side(const Input& opened) : input(opened), items(alignment::items_of(opened)) {}

  // The tensor that a view was made from, or the tensor itself.
  [[nodiscard]] std::uint64_t stored(std::uint64_t index) const {
    return index < input.tensor_count() ? index : view_sources.at(index - input.tensor_count());
  }

  Input input;
  std::vector<alignment::Item> items;
  std::vector<std::uint64_t> view_sources;
};

class Transform {
 public:
  explicit Transform(const ConfigNode& node);

  void apply(Side& base, Side& other) const;

 private:
  enum class Operation { transpose, reshape, split, unstack };

  void read_operation();
  void read_names();

  // Together they hold each element once. A misfit is an error that names the config's line.
  [[nodiscard]] std::vector<View> views_of(const std::string& name, const View& tensor) const;
  [[nodiscard]] View transposed(const std::string& name, const View& tensor) const;
  [[nodiscard]] View reshaped(const std::string& name, const View& tensor) const;
  [[nodiscard]] std::vector<View> split(const std::string& name, const View& tensor) const;
  [[nodiscard]] std::vector<View> unstacked(const std::string& name, const View& tensor) const;

  [[nodiscard]] std::string name_of_part(const std::string& name, std::size_t part) const;
  [[nodiscard]] std::size_t axis_of(std::int64_t axis, const std::string& name, const View& tensor) const;
  [[nodiscard]] Error misfit(const std::string& name, const View& tensor, const std::string& reason) const;

  ConfigNode node_;
  Pattern from_;
  bool is_for_base_ = false;
  Operation operation_ = Operation::transpose;
  std::vector<std::int64_t> numbers_;  // the operation's axes, shape or axis
  std::vector<std::int64_t> sizes_;
  std::vector<std::string> names_;
};

}  // namespace lens::diff
