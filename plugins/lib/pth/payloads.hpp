// What a file holds beside its tensors. It is read, or reported as unread if it could be weights.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/pth/contents.hpp"

namespace pth {

// For opaque bytes that could hold weights.
lens::TensorSpec unread_bytes(const std::string& name, std::uint64_t size_bytes);

class Payloads {
 public:
  explicit Payloads(lens::Catalog& catalog) : catalog_(catalog) {}

  // Adds the leaf unless it is a tensor. False if it turns out to hold no weights.
  bool add_leaf(const Pickle& pickle, const torch::Leaf& leaf);

  // A member of an archive. False if it holds no weights.
  bool add_member(const std::string& name, const lens::Source& content);

  // Bytes after the end of what a format defines. Loaders stop there, but their callers can read on.
  void add_rest(const lens::Source& source, std::uint64_t offset, std::string_view member = {});

 private:
  struct Range {
    lens::Source source;
    std::uint64_t offset_bytes;
    std::uint64_t length_bytes;
    bool is_latin1 = false;
  };

  void add_list(const lens::Source& source, const torch::Leaf& leaf);
  bool add_string(const Pickle& pickle, const torch::Leaf& leaf);
  std::optional<bool> add_file(const std::string& name, const Range& range);
  bool add_opaque(const std::string& name, torch::Topic topic, const Range& range);

  lens::Catalog& catalog_;
  std::size_t file_count_ = 0;
  std::uint64_t copied_bytes_ = 0;
};

}  // namespace pth
