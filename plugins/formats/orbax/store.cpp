#include "formats/orbax/store.hpp"

namespace orbax {
namespace {

class PlainStore final : public Store {
 public:
  explicit PlainStore(Folder folder) : folder_(std::move(folder)) {}

  [[nodiscard]] std::optional<Value> find(const std::string& key) const override {
    const auto file = folder_.open(key);
    return file ? std::optional(Value{*file, 0, file->size()}) : std::nullopt;
  }

  [[nodiscard]] std::string file_of(const std::string& key) const override { return folder_.name_of(key); }

  [[nodiscard]] std::vector<std::string> other_arrays(const std::set<std::string>& known) const override {
    std::vector<std::string> keys;
    for (const std::string& name : folder_.folders()) {
      if (known.contains(name)) continue;
      for (const std::string_view suffix : {zarr2_suffix, zarr3_suffix}) {
        if (std::string key = name + std::string(suffix); folder_.open(key)) keys.push_back(std::move(key));
      }
    }
    return keys;
  }

 private:
  Folder folder_;
};

}  // namespace

std::unique_ptr<Store> plain_store(const Folder& folder) { return std::make_unique<PlainStore>(folder); }

}  // namespace orbax
