// The file that manifests and seals are stored in. docs/manifests.md defines it.
#pragma once

#include <optional>

#include "model/metric.hpp"
#include "model/tensor.hpp"
#include "verify/zstd_lines.hpp"

namespace lens::core {

struct ManifestFile {
  // Where a tensor's first piece lies. That names it whichever prefix or name a reader gives it.
  struct Start {
    std::size_t file;  // of `files`
    std::uint64_t offset;
    std::uint64_t piece_count;

    auto operator<=>(const Start&) const = default;
  };

  struct Entry {
    std::string name;
    std::string dtype;
    Shape shape;
    std::string hash;  // empty if the tensor was not read
    std::string alias_of;
    std::string bucket;
    std::vector<double> metrics = {};
    std::optional<Start> start = {};
  };

  using Ranges = std::vector<std::pair<std::uint64_t, std::uint64_t>>;  // offsets and lengths

  struct Bytes {
    Ranges ranges;
    std::string checksum;
  };

  // All of a file that the hashes of its tensors do not cover.
  struct File {
    std::string path;  // from the seal's folder. Empty for the file that the seal is named after
    std::uint64_t size;
    Bytes headers;
    Bytes gaps;  // a few bytes beside each tensor, which would cost a remote reader a request each
  };

  // A tensor as it is stored, without metrics.
  static Entry entry_of(const Tensor& tensor, const std::vector<Tensor>& all);
  // JSON holds only UTF-8, so other names are stored, and looked up, escaped.
  static std::string stored_name(const std::string& name);

  // Each entry gets the values of `metrics`. Throws `damaged` with the bare cause, or `unsupported` for a later
  // version.
  static ManifestFile read(const ReadNext& read_next, const std::vector<Metric>& metrics);
  void write(Output& out, const std::vector<Metric>& metrics) const;

  bool is_whole = true;  // otherwise it may lack side files, further parts and pickled lists
  std::vector<Entry> entries = {};
  std::vector<File> files = {};  // only a seal has them
};

bool is_manifest(const std::string& path);

}  // namespace lens::core
