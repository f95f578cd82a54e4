#include "formats/orbax/json.hpp"

#include <fmt/core.h>

#include "formats/orbax/faults.hpp"

namespace orbax {
namespace {

constexpr std::uint64_t max_json_bytes = 128 << 20;
// _METADATA has about 20 for each array.
constexpr std::size_t max_json_values = 3'000'000;

class TreeBuilder final : public json_walk::Visitor {
 public:
  void visit(const json_walk::Value& value) override {
    if (++count_ > max_json_values) {
      throw lens::unsupported(fmt::format("the metadata has more than {} values, which is the limit", max_json_values));
    }
    Json& node = value.depth == 0 ? root : path_[value.depth - 1]->members.emplace_back();
    node = {value.type, std::string(value.key), std::string(value.text), value.natural};
    if (value.type == json_walk::Type::natural) node.spelling = std::to_string(value.natural);
    path_.resize(value.depth);
    path_.push_back(&node);
  }

  Json root;

 private:
  std::vector<Json*> path_;
  std::size_t count_ = 0;
};

// Python writes NaN and Infinity bare, as in the metrics of a run that has diverged. Offsets stay as they are.
void blank_non_finite_numbers(std::string& text) {
  bool is_quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') is_quoted = !is_quoted;
    if (is_quoted) {
      if (text[at] == '\\') ++at;
      continue;
    }
    for (const std::string_view word : {"NaN", "Infinity"}) {
      if (text.compare(at, word.size(), word) == 0)
        text.replace(at, word.size(), fmt::format("{:<{}}", 0, word.size()));
    }
  }
}

lens::Error not_a(const char* kind, std::string_view name) {
  return lens::damaged(fmt::format("the metadata's '{}' is not {}", name, kind));
}

}  // namespace

const Json& Json::operator[](std::string_view name) const {
  static const Json absent;
  for (const Json& member : members) {
    if (member.key == name) return member;
  }
  return absent;
}

const Json& Json::require(std::string_view name) const {
  const Json& member = (*this)[name];
  if (member.is_null()) throw lens::damaged(fmt::format("the metadata lacks '{}'", name));
  return member;
}

const std::vector<Json>& Json::list(std::string_view name) const {
  const Json& member = require(name);
  if (member.type != json_walk::Type::array) throw not_a("a list", name);
  return member.members;
}

std::string Json::text(std::string_view name, const char* if_absent) const {
  if (if_absent != nullptr && (*this)[name].is_null()) return if_absent;
  const Json& member = require(name);
  if (!member.is_text()) throw not_a("text", name);
  return member.spelling;
}

bool Json::flag(std::string_view name, bool if_absent) const {
  const Json& member = (*this)[name];
  if (member.is_null()) return if_absent;
  if (member.type != json_walk::Type::boolean) throw not_a("true or false", name);
  return member.spelling == "true";
}

lens::Shape Json::naturals(std::string_view name) const {
  lens::Shape numbers;
  for (const Json& member : list(name)) {
    if (member.type != json_walk::Type::natural) throw not_a("a list of lengths", name);
    numbers.push_back(member.natural);
  }
  return numbers;
}

Json parse_object(std::string text, const std::string& file) {
  blank_non_finite_numbers(text);
  TreeBuilder builder;
  if (const auto error = json_walk::walk(text, builder)) {
    if (!error->ends_early) throw malformed(file, "the metadata is not JSON: " + error->cause, error->offset_bytes);
    throw Fault({.rule = "truncated",
                 .message = fmt::format("the metadata ends after {} bytes, before its JSON does", text.size()),
                 .file = file,
                 .offset_bytes = text.size()});
  }
  if (!builder.root.is_object()) throw malformed(file, "the metadata is not a JSON object");
  return std::move(builder.root);
}

Json read_object(const lens::Source& file) {
  if (file.size() > max_json_bytes)
    throw lens::unsupported(file.name() + " is above the limit of 128 MiB for metadata");
  return parse_object(file.read(0, file.size()), file.name());
}

}  // namespace orbax
