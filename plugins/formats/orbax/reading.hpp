#pragma once

#include "formats/orbax/faults.hpp"
#include "formats/orbax/names.hpp"
#include "lib/torch/census.hpp"

namespace orbax {

// What the items of one checkpoint share while they are read.
struct Reading {
  lens::Catalog& catalog;
  Faults faults = {};
  std::uint64_t chunk_count = 0;
  std::uint64_t filled_chunk_count = 0;
  std::optional<Fault> unfinished = {};
  torch::Census census = {};

  // Takes note of what came of reading a file that holds no array.
  void record(const std::string& path, const Failure& failure) {
    catalog.add_file(path, LENS_FILE_PART);
    if (failure.fault) faults.add(unfinished ? *unfinished : *failure.fault);
    if (!failure.unsupported.empty()) catalog.add_unchecked(failure.unsupported);
  }

  // False if there is no such file.
  template <class Check>
  bool check(const Folder& folder, std::string_view name, Check check_file) {
    const auto file = folder.guess(name);
    if (file) record(folder.path_of(name), attempt(file->name(), [&] { check_file(*file); }));
    return file.has_value();
  }

  // An unfinished save explains it already.
  void lacks(std::string file, std::string message) {
    if (!unfinished)
      faults.add(Fault({.rule = lens::rule_id::missing_shard, .message = std::move(message), .file = std::move(file)}));
  }
};

}  // namespace orbax
