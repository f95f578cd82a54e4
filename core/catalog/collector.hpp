#pragma once

#include <deque>
#include <functional>
#include <span>

#include "catalog/describe.hpp"

namespace lens::core {

// What one format has said about one target.
struct Description {
  Checkpoint content;
  std::vector<Owned> readers;
  std::vector<std::unique_ptr<Storage>> storages;
  bool is_archive = false;
};

// The names that formats give their own dtypes, which pass to the checkpoint once it is open.
struct DtypeNames {
  std::mutex mutex;
  Labels labels;
};

// What the descriptions of a checkpoint's files share.
struct DescribeContext {
  Registry& registry;
  Targets& targets;
  DtypeNames& dtype_names;
  OpenOptions options;
  std::size_t depth = 0;
  bool is_named = true;        // by the user, and not found by a format
  bool has_inventory = false;  // a format that takes the inventory has passed this folder on
};

// Nothing if no format recognises the target.
std::optional<Description> describe_target(const Target& target, const DescribeContext& context);

// Whether a format that reads tensors recognises it.
bool is_recognised(const Target& target, Registry& registry);

// The host's side of `lens_catalog`.
class Collector {
 public:
  Collector(const FormatOffer& format, const Target& target, const DescribeContext& context, Description& description);
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;

  [[nodiscard]] const lens_catalog* abi() const { return &abi_; }

 private:
  struct Part {
    std::string name;
    std::string path;    // of a file, for the inventory
    std::string folder;  // that the paths in its own inventory count from
    std::optional<Description> description;
    std::string tensor_names;  // one after another, since adopting a part moves its tensors
    std::vector<lens_str> tensor_name_views;
    std::vector<bool> joined;  // for each tensor, once any is
    lens_part abi{};
  };

  static Collector& from(const lens_catalog* abi) { return *static_cast<Collector*>(abi->host_data); }
  static Part& from(const lens_part* abi) { return *static_cast<Part*>(abi->host_data); }

  std::uint64_t add_storage(const lens_storage& storage);
  void add_tensor(const lens_tensor& declared);
  [[nodiscard]] Label dtype_name_of(const lens_tensor& declared) const;
  [[nodiscard]] Piece piece_from(const lens_piece& declared, std::size_t rank) const;
  void open_parts(const lens_str* paths, std::size_t count, const lens_part** out);
  const lens_part* open_nested(Source& source);
  const lens_part* open_folder(std::string_view path);
  const lens_part* open_archive(std::span<const lens_archive_member* const> plain, std::string_view path);
  void add_sha256(Source& source, std::string hex);
  static void describe_part(Part& part, const Target* target, const DescribeContext& context);
  static void show_tensor(const lens_part* part, std::size_t index, lens_tensor* out);
  static void show_document(const lens_part* part, std::size_t index, lens_document* out);
  void join(const lens_joined& declared);
  [[nodiscard]] bool has_format(std::string_view path) const;
  void add_file(std::string_view path, std::uint32_t kind, std::string_view reason);
  [[nodiscard]] std::size_t peek(const Part& part, std::size_t tensor, std::span<double> values) const;
  void adopt(Part& part, std::string_view prefix);
  void for_each(std::size_t count, const std::function<void(std::size_t)>& job) const;

  const FormatOffer& format_;
  const Target& target_;
  DescribeContext context_;
  bool is_named_;
  Description& description_;
  std::vector<Storage*> storages_;  // by the ids that this format was given
  std::deque<Part> parts_;
  std::unordered_set<std::string> unknown_calls_;  // the keys of such findings in the parts so far
  lens_catalog abi_;
};

}  // namespace lens::core
