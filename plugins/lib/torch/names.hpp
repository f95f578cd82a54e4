// How the path to a tensor becomes its name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/torch/walk.hpp"

namespace torch {

// A key that has no text of its own, such as a parameter in an optimizer's state, goes by its position.
std::string label(const pickle::Node& key, std::size_t position);

// Gives a suffix to each name that an earlier leaf has.
void disambiguate(std::vector<Leaf>& leaves);

// Limits the memory of the leaves that a walk makes.
class NameBudget {
 public:
  // Returns `path`. LENS_UNSUPPORTED if there is no room for a leaf with that name.
  std::string spend(std::string path);

 private:
  std::size_t spent_bytes_ = 0;
};

// Extends the path while it lives.
class Segment {
 public:
  Segment(std::string& path, std::string_view text) : path_(path), size_(path.size()) {
    if (!text.empty()) path.append(path.empty() ? "" : ".").append(text);
  }
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment() { path_.resize(size_); }

 private:
  std::string& path_;
  std::size_t size_;
};

}  // namespace torch
