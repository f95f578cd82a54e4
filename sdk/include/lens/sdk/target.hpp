#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "file_type.hpp"
#include "source.hpp"
#include "transport.hpp"

namespace lens {

// A handle on `lens_target`: cheap to copy, safe on any thread, and valid as long as the checkpoint is open.
class Target {
 public:
  explicit Target(const lens_target* target) : target_(target) {}

  [[nodiscard]] std::string name() const { return std::string(view(target_->name)); }
  [[nodiscard]] bool is_folder() const { return target_->source == nullptr; }
  [[nodiscard]] std::string_view head() const { return view(target_->head); }
  [[nodiscard]] FileTypes file_types() const { return FileTypes({target_->file_types, target_->file_type_count}); }

  // The last segment of the name. Content decides the format; a name can only break a tie.
  [[nodiscard]] std::string file_name() const {
    std::string_view path = view(target_->name);
    while (path.ends_with('/')) path.remove_suffix(1);
    return std::string(path.substr(path.rfind('/') + 1));
  }

  [[nodiscard]] Source source() const {
    if (is_folder()) throw unsupported(name() + " is a folder, and this format is a single file. Name the file.");
    return Source(target_->source);
  }

  // A file in this folder, or beside this file. Nothing if it is absent.
  [[nodiscard]] std::optional<Source> open(std::string_view path) const {
    const lens_source* source = nullptr;
    if (!succeeds_unless(LENS_NOT_FOUND, target_->open, to_c(path), &source)) return std::nullopt;
    return Source(source);
  }

  // Nothing if the store cannot list, as plain HTTP cannot: ask for well-known names then.
  [[nodiscard]] std::optional<std::vector<Entry>> list(std::string_view path = {}) const {
    std::vector<Entry> entries;
    const lens_entry_sink sink = sink_into(entries);
    if (!succeeds_unless(LENS_UNSUPPORTED, target_->list, to_c(path), &sink)) return std::nullopt;
    return entries;
  }

  [[nodiscard]] std::string name_of(std::string_view path) const {
    std::string name;
    const lens_sink sink = sink_into(name);
    call(target_->name_of, target_, to_c(path), &sink);
    return name;
  }

 private:
  template <class Function, class... Arguments>
  bool succeeds_unless(lens_status expected, Function function, Arguments... arguments) const {
    try {
      call(function, target_, arguments...);
      return true;
    } catch (const Error& error) {
      if (error.status() != expected) throw;
      return false;
    }
  }

  const lens_target* target_;
};

}  // namespace lens
