// Accounts for the payload of a pickle that is in no tensor or array: lists of numbers, bytes, text and lone floats.
#pragma once

#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "lib/torch/names.hpp"
#include "lib/torch/walk.hpp"

namespace torch {

class Values {
 public:
  Values(const pickle::Document& document, NameBudget& names);

  // For each node of a walk, once. True if that takes care of all that is inside it.
  // `owner` is the topic of the objects that the node lies in.
  bool take(const pickle::Node& node, const std::string& path, Topic owner);

  // How many will be leaves for certain.
  [[nodiscard]] std::size_t count() const { return leaves_.size(); }

  std::vector<Leaf> finish();

 private:
  void pass_over_code(const pickle::Node& call);
  bool take_list(const pickle::Node& node, const std::string& path, Topic owner);
  void take_string(const pickle::Node& node, const std::string& path, Topic owner);
  void take_floats(const pickle::Node& container, const std::string& path, Topic owner);
  void note_scattered(const std::string& path);
  Topic topic_at(const std::string& path, Topic owner);
  Leaf leaf(const pickle::Node& node, const std::string& path, Form form, Topic topic);
  void spend(std::uint64_t steps);

  NameBudget& names_;
  std::vector<Leaf> leaves_;
  std::vector<Leaf> short_lists_;
  std::unordered_set<const pickle::Node*> strings_;
  std::unordered_set<const pickle::Node*> logged_;  // small containers in the entries of a log
  std::uint64_t spare_steps_;

  // Values that are too small one by one. Settings repeat themselves and weights do not, so floats count once.
  std::unordered_set<double> scattered_floats_;
  std::uint64_t scattered_bytes_ = 0;
  std::optional<std::string> scattered_path_;  // that leads to them all
};

}  // namespace torch
