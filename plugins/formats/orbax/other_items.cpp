#include "formats/orbax/item.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "formats/orbax/json.hpp"
#include "lib/file_names/file_names.hpp"

namespace orbax {
namespace {

constexpr std::size_t max_item_entries = 100'000;
constexpr std::size_t max_item_depth = 16;
constexpr std::uint64_t max_proto_bytes = 128 << 20;

// Its fields are known only to its schema. That leaves the quotes and the brackets, and the newline after each field.
void check_text_proto(const lens::Source& file) {
  if (file.size() > max_proto_bytes)
    throw lens::unsupported(file.name() + " is above the limit of 128 MiB for a proto");
  const std::string text = file.read(0, file.size());
  std::int64_t depth = 0;
  char closer = 0;  // of the string or the comment that is open
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == 0 || depth < 0) throw malformed(file.name(), "the file is no proto in text form", at);
    if (closer != 0) {
      if (letter == '\\' && closer != '\n') ++at;
      if (letter == closer) closer = 0;
    } else if (letter == '"' || letter == '\'' || letter == '#') {
      closer = letter == '#' ? '\n' : letter;
    } else {
      depth += (letter == '{' ? 1 : 0) - (letter == '}' ? 1 : 0);
    }
  }
  if (depth != 0 || closer != 0 || !text.ends_with('\n')) throw truncated(file, file.size() + 1);
}

class OtherItem {
 public:
  OtherItem(Handler handler, Reading& reading) : handler_(handler), reading_(reading) {}

  bool add(const Folder& folder, const std::string& prefix, std::size_t depth = 0) {
    if (!folder.is_listed()) return add_by_guessing(folder, prefix);
    entries_ += folder.files().size() + folder.folders().size();
    if (entries_ > max_item_entries || depth > max_item_depth) {
      throw lens::unsupported(fmt::format("{} is past the limit of {} files in an item, or {} folders deep.",
                                          folder.name(), max_item_entries, max_item_depth));
    }
    for (const std::string& name : folder.files()) add_file(folder, name, prefix);
    for (const std::string& name : folder.folders()) {
      const Folder below = folder.below(name);
      if (is_item(below)) {
        add_tree(folder, name, prefix);
      } else {
        add(below, prefix + name + '.', depth + 1);
      }
    }
    if (handler_ == Handler::random_key && depth == 0) require_both_halves(folder);
    return !folder.files().empty() || !folder.folders().empty();
  }

 private:
  void add_tree(const Folder& folder, const std::string& name, const std::string& prefix) {
    if (handler_ != Handler::random_key) return add_item(folder.below(name), prefix + name + '.', reading_);
    // Only a part of its own can be marked as no weights.
    const lens::Part key = reading_.catalog.open_folder(folder.path_of(name));
    reading_.catalog.mark_side(key);
    reading_.catalog.adopt(key, prefix + name + '.');
  }

  void add_file(const Folder& folder, const std::string& name, const std::string& prefix) {
    if (name == step_file || name == commit_file || name.starts_with('.')) return;
    if (file_names::is_weights(name, folder.file_types())) return add_weights(folder, name, prefix);
    if (handler_ == Handler::proto || name.ends_with(".pbtxt")) {
      reading_.check(folder, name, check_text_proto);
    } else if (handler_ != Handler::custom || name.ends_with(".json") || name == "metadata") {
      reading_.check(folder, name, check_json);
    } else {
      reading_.record(folder.path_of(name),
                      {nullptr, fmt::format("{} was saved by a custom handler and may hold weights, but lens has no "
                                            "reader for it. Name the other items to check only those.",
                                            folder.name_of(name))});
    }
  }

  void add_weights(const Folder& folder, const std::string& name, const std::string& prefix) {
    const Failure failure = attempt(folder.name_of(name), [&] {
      const lens::Part part = reading_.catalog.open_parts({folder.path_of(name)}).front();
      if (part.exists()) reading_.catalog.adopt(part, prefix + name.substr(0, name.rfind('.') + 1));
    });
    reading_.record(folder.path_of(name), failure);
  }

  // A key is an array in one folder, and JSON that tells its kind in another.
  void require_both_halves(const Folder& folder) {
    const auto& names = folder.folders();
    if (names.empty()) return;
    const std::string key = names.front().substr(0, names.front().rfind("_metadata"));
    if (!folder.lists(key) || !folder.guess(key + "_metadata/metadata")) {
      reading_.lacks(folder.name(), "the random key lacks its array or its metadata");
    }
  }

  bool add_by_guessing(const Folder& folder, const std::string& prefix) {
    if (handler_ == Handler::json) {
      return std::ranges::any_of(std::array{"metadata", "metrics", "data.json"},
                                 [&](const char* name) { return reading_.check(folder, name, check_json); }) ||
             cannot_list(folder);
    }
    if (handler_ == Handler::proto)
      return reading_.check(folder, "proto.pbtxt", check_text_proto) || cannot_list(folder);
    if (handler_ != Handler::random_key) return cannot_list(folder);
    for (const std::string name : {"jax_random_key", "np_random_key"}) {
      if (!reading_.check(folder, name + "_metadata/metadata", check_json)) continue;
      add_tree(folder, name, prefix);
      return true;
    }
    return cannot_list(folder);
  }

  bool cannot_list(const Folder& folder) {
    reading_.catalog.add_unchecked(
        fmt::format("{} is an item whose files cannot be guessed, and its server cannot list them. Check a local copy, "
                    "or name the other items.",
                    folder.name()));
    return true;
  }

  Handler handler_;
  Reading& reading_;
  std::size_t entries_ = 0;
};

}  // namespace

Handler handler_named(std::string_view name) {
  const auto is = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
  };
  if (is({"PyTreeCheckpointHandler", "StandardCheckpointHandler", "PyTreeHandler", ".ArrayCheckpointHandler"}))
    return Handler::tree;
  if (is({".JsonCheckpointHandler", ".JsonHandler", ".MetricsHandler"})) return Handler::json;
  if (is({".ProtoCheckpointHandler", ".ProtoHandler"})) return Handler::proto;
  return is({"RandomKeyCheckpointHandler"}) ? Handler::random_key : Handler::custom;
}

bool add_other_item(const Folder& item, Handler handler, const std::string& prefix, Reading& reading) {
  return OtherItem(handler, reading).add(item, prefix);
}

}  // namespace orbax
