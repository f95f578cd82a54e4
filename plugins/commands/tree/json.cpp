#include <lens/text.hpp>

#include "output.hpp"

namespace lens::tree {
namespace {

void write_parts(const Node& node, Json& json) {
  json.key("parts").begin_array();
  for (std::size_t i = 0; i < node.part_bytes.size(); ++i) {
    const Part& part = node.weight->parts[i];
    json.begin_object();
    json.key("name").value(part.name);
    json.key("dtype").value(part.dtype);
    json.key("shape").value(part.shape);
    json.key("bytes").value(node.part_bytes[i]);
    json.end();
  }
  json.end();
}

void write_weight(const Node& node, Json& json) {
  const Weight& weight = *node.weight;
  json.key("dtype").value(unless_empty(weight.dtype));
  json.key("shape").value(weight.shape);
  json.key("scheme").value(unless_empty(weight.scheme));
  if (!node.tied_to.empty()) json.key("tied_to").value(node.tied_to);
  if (!weight.note.empty()) json.key("note").value(weight.note);
  if (weight.is_lost) json.key("lost").value(true);
  if (weight.is_undecodable) json.key("undecodable").value(true);
  if (!weight.parts.empty()) write_parts(node, json);
}

void write_members(const Node& node, Json& json) {
  json.key("name").value(node.name);
  json.key("bytes").value(node.bytes);
  json.key("count").value(node.count);
  json.key("tensor_count").value(node.tensors);
  if (node.weight != nullptr) write_weight(node, json);
  json.key("children").begin_array();
  for (const Node& child : node.children) {
    json.begin_object(child.children.empty() ? Json::Style::compact : Json::Style::lines);
    write_members(child, json);
    json.end();
  }
  json.end();
}

void write_parameters(const Total& total, Json& json) {
  json.key("parameter_count").value(total.parameters);
  json.key("bits_per_parameter").value(total.bits_per_parameter());
}

}  // namespace

void write_json(const Contents& contents, Json& json) {
  json.key("tree").begin_object();
  write_members(contents.root, json);
  write_parameters(total_of(contents.weights), json);
  json.key("types").begin_array();
  for (const Total& total : totals_by_type(contents.weights)) {
    json.begin_object(Json::Style::compact);
    json.key("type").value(total.type);
    json.key("bytes").value(total.bytes);
    json.key("tensor_count").value(total.tensors);
    write_parameters(total, json);
    json.end();
  }
  json.end();
  json.end();
}

void write_table(const Contents& contents, Json& rows) {
  rows.row("name", "dtype", "shape", "scheme", "bytes", "parameters", "tied_to");
  for (const Weight& weight : contents.weights) {
    rows.row(weight.name, weight.dtype, bracketed(weight.shape), unless_empty(weight.scheme), weight.bytes,
             weight.parameters, unless_empty(weight.tied_to));
  }
}

}  // namespace lens::tree
