#include "json.hpp"

#include <algorithm>
#include <charconv>
#include <lens/sdk/error.hpp>

namespace json_walk {
namespace {

// Orbax's metadata has about 20 for each array.
constexpr std::size_t max_values = 3'000'000;

template <class Number>
std::optional<Number> parsed(Type type, const std::string& text) {
  if (type != Type::natural && type != Type::number) return std::nullopt;
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

}  // namespace

class Json::Builder final : public Visitor {
 public:
  explicit Builder(Json& root) : root_(&root) {}

  void visit(const Value& value) override {
    if (++count_ > max_values) throw lens::unsupported("a JSON document has more than 3,000,000 values");
    path_.resize(value.depth);
    Json& node = path_.empty() ? *root_ : path_.back()->members_.emplace_back();
    node.type_ = value.type;
    node.key_ = value.key;
    node.text_ = value.type == Type::natural ? std::to_string(value.natural) : std::string(value.text);
    path_.push_back(&node);
  }

 private:
  Json* root_;
  std::vector<Json*> path_;
  std::size_t count_ = 0;
};

Json Json::parse(std::string_view text, std::optional<SyntaxError>* error) {
  Json root;
  Builder builder(root);
  const std::optional<SyntaxError> found = walk(text, builder, Dialect::python);
  if (error != nullptr) *error = found;
  return found ? Json() : std::move(root);
}

const Json& Json::operator[](std::string_view key) const {
  static const Json absent;
  // Of two equal keys, Python keeps the last.
  const auto found = std::find_if(members_.rbegin(), members_.rend(), [&](const Json& one) { return one.key_ == key; });
  return found == members_.rend() ? absent : *found;
}

std::string_view Json::text() const { return type_ == Type::string ? text_ : std::string_view(); }
std::optional<std::int64_t> Json::integer() const { return parsed<std::int64_t>(type_, text_); }
std::optional<double> Json::number() const { return parsed<double>(type_, text_); }
std::optional<bool> Json::flag() const {
  return type_ == Type::boolean ? std::optional(text_ == "true") : std::nullopt;
}

bool Json::is_true() const {
  return flag().value_or(false) || number().value_or(0) != 0 || !text().empty() || !members_.empty();
}

std::span<const Json> Json::items() const {
  return type_ == Type::array ? std::span(members_) : std::span(this, *this ? 1 : 0);
}

}  // namespace json_walk
