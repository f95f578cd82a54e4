// The modules of the model that an adapter is for.
#pragma once

#include <lens/sdk/tensor.hpp>
#include <map>
#include <unordered_map>

#include "lib/alignment/pattern.hpp"
#include "lib/json_walk/json.hpp"
#include "paths.hpp"

namespace lens::adapter {

using Shape = std::vector<std::uint64_t>;

using Rename = alignment::Rewrite;

inline constexpr const char* renames_section = "module_renames";

// The entries of a config come before those of the configs that it extends.
void read_renames(const ConfigNode& section, std::vector<Rename>& renames);

struct Module {
  std::string path;
  std::map<std::string_view, const Member*> tensors = {};  // by the last segment of their names
  // Of its matrices, where they are known. Experts that are stored one by one also count as the tensors that
  // transformers fuses them into.
  std::vector<Shape> shapes = {};
  const Member* weight = nullptr;  // if it is a layer that can be adapted
  bool is_single_expert = false;
};

// Finds a module by the path that it has in a loaded model, which need not be the one in the file.
class PathIndex {
 public:
  explicit PathIndex(std::span<const Rename> renames) : renames_(renames) {}

  void add(std::string path, const Module& module) { entries_.emplace_back(std::move(path), &module); }
  // Null if there is none, or several.
  const Module* find(std::string_view path);

 private:
  struct Table {
    std::unordered_map<std::string, const Module*> whole;
    std::unordered_map<std::string, const Module*> inner;  // without the first segment
  };

  [[nodiscard]] std::string key_of(std::string_view path, bool is_renamed) const;
  const Table& table(bool is_renamed);

  std::span<const Rename> renames_;
  std::vector<std::pair<std::string, const Module*>> entries_;
  std::map<bool, Table> tables_;
};

class Base {
 public:
  // `prefix` is cut off the names.
  Base(std::span<const Member* const> members, std::string_view prefix, json_walk::Json settings,
       std::span<const Rename> renames);
  Base(const Base&) = delete;
  Base& operator=(const Base&) = delete;

  const Module* find(std::string_view path) { return by_path_.find(path); }
  // The same module in any layer.
  const Module* find_sibling(std::string_view path) { return by_family_.find(family_of(path)); }

  // Whether the renames change its last segment.
  [[nodiscard]] bool has_old_name(std::string_view path) const;
  // Whether it has anything in the layer or expert that this path of its own lies in.
  [[nodiscard]] bool has_block_of(std::string_view path) const;

  const json_walk::Json config;
  std::map<std::string, Module, std::less<>> modules;
  std::vector<const Module*> embeddings;   // the tokens' first
  std::set<std::uint64_t> widths;          // of every axis
  std::set<std::string_view> stack_names;  // such as "layers"
  bool has_unknown_shapes = false;

 private:
  Module& module_at(std::string_view path);
  void add(const Member& member, std::string_view name);
  void fuse_experts();

  std::span<const Rename> renames_;
  PathIndex by_path_;
  PathIndex by_family_;
};

}  // namespace lens::adapter
