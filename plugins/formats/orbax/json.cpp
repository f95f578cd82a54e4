#include "formats/orbax/json.hpp"

#include <fmt/core.h>

#include "formats/orbax/faults.hpp"

namespace orbax {
namespace {

constexpr std::uint64_t max_json_bytes = 128 << 20;

lens::Error not_a(const char* kind, std::string_view name) {
  return lens::damaged(fmt::format("the metadata's '{}' is not {}", name, kind));
}

std::string json_text_of(const lens::Source& file) {
  if (file.size() > max_json_bytes) throw lens::unsupported(file.name() + " is above the limit of 128 MiB for JSON");
  return file.read(0, file.size());
}

[[noreturn]] void refuse(const json_walk::SyntaxError& error, std::uint64_t size, const std::string& file) {
  if (error.is_limit) throw lens::unsupported(fmt::format("{} is not read: {}", file, error.cause));
  if (!error.ends_early) throw malformed(file, "the file is not JSON: " + error.cause, error.offset_bytes);
  throw Fault({.rule = lens::rule_id::truncated,
               .message = fmt::format("the file ends after {} bytes, before its JSON does", size),
               .file = file,
               .offset_bytes = size});
}

}  // namespace

const Json& require(const Json& parent, std::string_view name) {
  const Json& member = parent[name];
  if (!member) throw lens::damaged(fmt::format("the metadata lacks '{}'", name));
  return member;
}

const std::vector<Json>& list_in(const Json& parent, std::string_view name) {
  const Json& member = require(parent, name);
  if (member.type() != json_walk::Type::array) throw not_a("a list", name);
  return member.members();
}

std::string text_in(const Json& parent, std::string_view name, const char* if_absent) {
  if (if_absent != nullptr && !parent[name]) return if_absent;
  const Json& member = require(parent, name);
  if (member.type() != json_walk::Type::string) throw not_a("text", name);
  return std::string(member.text());
}

bool flag_in(const Json& parent, std::string_view name, bool if_absent) {
  const Json& member = parent[name];
  if (member && !member.flag()) throw not_a("true or false", name);
  return member.flag().value_or(if_absent);
}

lens::Shape lengths_in(const Json& parent, std::string_view name) {
  lens::Shape lengths;
  for (const Json& member : list_in(parent, name)) {
    const std::int64_t length = member.integer().value_or(-1);
    if (length < 0) throw not_a("a list of lengths", name);
    lengths.push_back(static_cast<std::uint64_t>(length));
  }
  return lengths;
}

Json parse_object(std::string_view text, const std::string& file) {
  std::optional<json_walk::SyntaxError> error;
  Json root = Json::parse(text, &error);
  if (error) refuse(*error, text.size(), file);
  if (root.type() != json_walk::Type::object) throw malformed(file, "the metadata is not a JSON object");
  return root;
}

Json read_object(const lens::Source& file) { return parse_object(json_text_of(file), file.name()); }

void check_json(const lens::Source& file) {
  const auto error = json_walk::check(json_text_of(file), json_walk::Dialect::python);
  if (error) refuse(*error, file.size(), file.name());
}

}  // namespace orbax
