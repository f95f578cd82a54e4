// Where zarr keeps its values: a file for each key, or an OCDBT database.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/orbax/faults.hpp"
#include "formats/orbax/names.hpp"

namespace orbax {

inline constexpr std::string_view zarr2_suffix = "/.zarray";
inline constexpr std::string_view zarr3_suffix = "/zarr.json";

struct Value {
  lens::Source source;
  std::uint64_t offset;
  std::uint64_t length;
};

// Safe on any thread.
class Store {
 public:
  virtual ~Store() = default;

  // Nothing if there is no such key. A Fault if there is or may be one, but its value is lost.
  [[nodiscard]] virtual std::optional<Value> find(const std::string& key) const = 0;
  // The file to blame for a key's absence.
  [[nodiscard]] virtual std::string file_of(const std::string& key) const = 0;
  // The keys of arrays' metadata, as far as they can be listed, without asking about the `known` arrays.
  [[nodiscard]] virtual std::vector<std::string> other_arrays(const std::set<std::string>& known) const = 0;
};

std::unique_ptr<Store> plain_store(const Folder& folder);

// The union of the databases whose manifests lie at `bases`, each empty or ending in a slash. Their damage is added to
// `faults`.
std::unique_ptr<Store> ocdbt_store(const Folder& folder, const std::vector<std::string>& bases, lens::Catalog& catalog,
                                   Faults& faults);

// Makes a file without a chunk count towards the checkpoint's size.
inline void count_file(const lens::Source& file, lens::Catalog& catalog) { catalog.add(lens::Storage{file, 0, 0}); }

}  // namespace orbax
