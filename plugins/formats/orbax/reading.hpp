#pragma once

#include "formats/orbax/arrays.hpp"
#include "lib/torch/census.hpp"

namespace orbax {

// What the items of one checkpoint share while they are read.
struct Reading {
  lens::Catalog& catalog;
  Faults faults = {};
  ChunkTotals chunks = {};
  std::optional<Fault> unfinished = {};
  torch::Census census = {};

  // Takes note of what came of reading a file that holds no array.
  void record(const std::string& path, const Trouble& trouble) {
    catalog.add_file(path, LENS_FILE_PART);
    if (trouble.fault) faults.add(unfinished ? *unfinished : *trouble.fault);
    if (!trouble.unsupported.empty()) catalog.add_unchecked(trouble.unsupported);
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
