// Turns NumPy arrays into the tensors of a catalog.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "lib/ndarray/dtype.hpp"

namespace ndarray {

struct Array {
  const Dtype& dtype;
  lens::Shape shape;
  lens::Shape stride_elements;
  std::uint64_t offset_bytes;  // in its region

  [[nodiscard]] std::uint64_t bytes() const;
};

// Bytes that hold arrays. They are one storage, so that a compressed stream is read in one pass.
struct Region {
  lens::Storage storage;
  std::array<std::optional<lens::StorageId>, 2> ids = {};  // little-endian and big-endian

  // Whether the host will read from it, and so verify its checksum.
  [[nodiscard]] bool is_scanned() const { return ids[0] || ids[1]; }
};

// The tensors that were added.
struct Names {
  std::vector<std::string> all;
  std::vector<std::string> lost;
};

// Sums up the names of arrays. A caller that knows them ahead can refuse too many before any is added.
class NameLimit {
 public:
  // LENS_UNSUPPORTED past the limit.
  void count(std::string_view name);

 private:
  std::uint64_t bytes_ = 0;
};

class Arrays {
 public:
  explicit Arrays(lens::Catalog& catalog) : catalog_(catalog) {}

  // A tensor for the array, or for each field of its records. Text, dates and objects are named as left out.
  // An array that reaches past its region is lost, and the caller's finding says why.
  void add(const std::string& name, const Array& array, Region& region);

  void add_lost(const std::string& name, const lens::Shape& shape = {});
  void add_unread(const std::string& name, const std::string& reason);

  // Those since the last call.
  Names take_names() { return std::exchange(names_, {}); }

  [[nodiscard]] lens::Catalog& catalog() const { return catalog_; }

 private:
  void place(lens::TensorSpec& spec, const Array& array, const Field& field, Region& region);
  void list(lens::TensorSpec spec);
  lens::StorageId storage_of(Region& region, bool is_big_endian);

  lens::Catalog& catalog_;
  Names names_;
  std::unordered_map<std::string, std::size_t> uses_of_name_;
  NameLimit name_limit_;
  std::uint64_t field_count_ = 0;
};

}  // namespace ndarray
