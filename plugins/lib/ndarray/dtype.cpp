#include "lib/ndarray/dtype.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "lib/torch/numpy.hpp"

namespace ndarray {
namespace {

using pickle::Kind;
using pickle::Node;

constexpr int max_record_depth = 16;
constexpr std::size_t max_fields = 1 << 16;
constexpr std::size_t max_field_name_bytes = 1024;

void check_depth(int depth) {
  if (depth > max_record_depth) throw lens::unsupported("its records are nested deeper than the limit of 16");
}

void check_field_count(std::size_t count) {
  if (count > max_fields) throw lens::unsupported("the records' fields are above the limit of 65,536");
}

Content content_of(char kind) {
  if (kind == 'O') return Content::objects;
  if (kind == 'S' || kind == 'U') return Content::text;
  return kind == 'M' || kind == 'm' ? Content::dates : Content::unknown;
}

// From a code without its byte order: a letter, a size, and for dates a unit.
Dtype scalar(std::string_view code, bool is_big_endian) {
  const auto invalid = [&] { return lens::damaged(fmt::format("'{}' is not a NumPy dtype", code.substr(0, 32))); };
  if (code.empty() || std::string_view("biufcOSUVMmW").find(code.front()) == std::string_view::npos) throw invalid();
  Field field{"", std::string(code), content_of(code.front())};
  std::uint64_t count = sizeof(void*);
  const auto [end, error] = std::from_chars(code.data() + 1, code.data() + code.size(), count);
  if (error != std::errc() && field.content != Content::objects) throw invalid();
  if (end != code.data() + code.size() && (field.content != Content::dates || *end != '[')) throw invalid();
  if (const auto dtype = torch::numpy::dtype_of_code(code)) {
    field.content = Content::numbers;
    field.dtype = *dtype;
    field.is_big_endian = is_big_endian;
  }
  return {lens::checked_multiply(count, code.front() == 'U' ? 4 : 1), {std::move(field)}};
}

Dtype repeated(Dtype base, const lens::Shape& shape) {
  lens::Shape strides(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = base.bytes;
    base.bytes = lens::checked_multiply(base.bytes, shape[axis]);
  }
  for (Field& field : base.fields) {
    field.shape.insert(field.shape.begin(), shape.begin(), shape.end());
    field.stride_bytes.insert(field.stride_bytes.begin(), strides.begin(), strides.end());
    if (field.shape.size() > LENS_MAX_RANK) throw lens::unsupported("a field has more axes than the limit of 32");
  }
  return base;
}

void add_member(Dtype& record, const Node& name, const Dtype& member, std::uint64_t offset_bytes) {
  if (!name.is_string()) throw lens::damaged("a field of its records has no name");
  check_field_count(record.fields.size() + member.fields.size());
  for (Field field : member.fields) {
    field.name = fmt::format("{}{}{}", name.text(), field.name.empty() ? "" : ".", field.name);
    if (!name.is_loaded() || field.name.size() > max_field_name_bytes) {
      throw lens::unsupported("a field's name is above the limit of 1024 bytes");
    }
    field.offset_bytes = lens::checked_add(field.offset_bytes, offset_bytes);
    record.fields.push_back(std::move(field));
  }
}

Dtype of_typestr(std::string_view text) {
  const char order = !text.empty() && std::string_view("<>|=").find(text.front()) != text.npos ? text.front() : '\0';
  Dtype type = scalar(text.substr(order != '\0' ? 1 : 0), order == '>');
  // ml_dtypes' types lose their names here, but unlike plain bytes they have a byte order. Only one has two bytes,
  // and only one calls itself a float.
  Field& field = type.fields.front();
  if ((order == '<' || order == '>') && (field.code == "V2" || field.code == "f1")) {
    field.content = Content::numbers;
    field.dtype = field.code == "V2" ? LENS_BF16 : LENS_F8_E5M2;
    field.is_big_endian = order == '>';
  }
  return type;
}

lens::Shape read_repeats(const Node& node) {
  return node.is(Kind::integer) ? lens::Shape{torch::read_size(node)} : torch::read_shape(node);
}

Dtype of_descr(const Node& descr, int depth) {
  check_depth(depth);
  if (descr.is(Kind::text)) return of_typestr(descr.text());
  if (descr.is(Kind::tuple)) return repeated(of_descr(descr[0], depth + 1), read_repeats(descr[1]));
  if (!descr.is(Kind::list)) throw lens::damaged("its dtype is neither a text nor a list of fields");
  Dtype record;
  for (const Node* item : descr.items()) {
    const Node& entry = *item;
    Dtype member = of_descr(entry[1], depth + 1);
    if (entry.items().size() > 2) member = repeated(std::move(member), read_repeats(entry[2]));
    const Node& name = entry[0].is(Kind::tuple) ? entry[0][1] : entry[0];  // after a title
    const bool is_padding = name.text().empty() && entry[1].text().starts_with("|V");
    if (!is_padding) add_member(record, name, member, record.bytes);
    record.bytes = lens::checked_add(record.bytes, member.bytes);
  }
  return record;
}

// A type that another package adds to NumPy is given by its class.
Dtype of_class(const Node& node) {
  Field field{"", std::string(node.arguments()[0].path())};
  const torch::ElementType* type = torch::type_named(node.arguments()[0].name());
  if (type == nullptr || !type->label.empty()) return {torch::read_size(node.state()[5]), {std::move(field)}};
  field.content = Content::numbers;
  field.dtype = type->dtype;
  field.is_big_endian = node.state()[1].text() == ">";
  return {type->bytes(), {std::move(field)}};
}

}  // namespace

bool Dtype::has_objects() const { return std::ranges::count(fields, Content::objects, &Field::content) > 0; }

Dtype dtype_of_descr(const Node& descr) { return of_descr(descr, 0); }

const Dtype& PickledDtypes::read(const Node& node, int depth) {
  if (const auto found = known_.find(&node); found != known_.end()) return found->second;
  check_depth(depth);
  Dtype type = read_new(node, depth);
  return known_.emplace(&node, std::move(type)).first->second;
}

// The state is a version, the byte order, a base type with a shape, the fields' names, the fields and the size.
Dtype PickledDtypes::read_new(const Node& node, int depth) {
  const auto read_part = [&](const Node& part) -> const Dtype& {
    const Dtype& type = read(part, depth + 1);
    if ((field_count_ += type.fields.size() + 1) > 8 * max_fields) check_field_count(field_count_);
    return type;
  };
  const Node& state = node.state();
  if (node.callable().name() == "_convert_to_stringdtype_kwargs") return scalar("O", false);
  if (!node.is(Kind::object)) throw lens::damaged("it has no dtype");
  if (node.callable().path() != "numpy.dtype") {
    throw lens::unsupported(fmt::format("its dtype is made by '{}', which is not known", node.callable().path()));
  }
  if (state[2].is(Kind::tuple)) return repeated(read_part(state[2][0]), read_repeats(state[2][1]));
  if (state[3].is(Kind::tuple)) {
    Dtype record{torch::read_size(state[5]), {}};
    std::unordered_map<std::string_view, const Node*> members;
    const Node::Items entries = state[4].entries();
    if ((field_count_ += entries.size() / 2) > 8 * max_fields) check_field_count(field_count_);
    for (std::size_t i = 0; i < entries.size(); i += 2) members[entries[i]->text()] = entries[i + 1];
    for (const Node* name : state[3].items()) {
      const auto found = members.find(name->text());
      if (found == members.end()) throw lens::damaged("a field of its records has no dtype");
      const Dtype& member = read_part((*found->second)[0]);
      const std::uint64_t offset = torch::read_size((*found->second)[1]);
      if (lens::checked_add(offset, member.bytes) > record.bytes)
        throw lens::damaged("a field lies outside its record");
      add_member(record, *name, member, offset);
    }
    return record;
  }
  if (node.arguments()[0].is(Kind::global)) return of_class(node);
  return scalar(node.arguments()[0].text(), state[1].text() == ">");
}

}  // namespace ndarray
