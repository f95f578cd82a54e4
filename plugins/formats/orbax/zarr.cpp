#include "formats/orbax/zarr.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace orbax {
namespace {

lens::Error not_read(const char* feature, std::string_view name) {
  return lens::unsupported(fmt::format("lens does not read zarr's {} '{}'", feature, name));
}

void read_shape_and_type(const Json& metadata, std::int64_t version, std::string_view type, ZarrArray& array) {
  if (require(metadata, "zarr_format").integer() != version)
    throw lens::damaged("the metadata has the wrong zarr_format");
  lens::Shape shape = lengths_in(metadata, "shape");
  if (shape.size() > LENS_MAX_RANK) throw lens::unsupported(fmt::format("more than {} axes", LENS_MAX_RANK));
  array.shape = std::move(shape);
  array.type = element_type(type);
  if (array.type.dtype == 0) throw not_read("data type", type);
  array.axis_order.resize(array.shape.size());
  std::iota(array.axis_order.begin(), array.axis_order.end(), 0);
  // Only a number or a complex number's two are of use, and the rest may be large.
  const auto is_small = [](const Json& part) { return part.members().empty() && part.text().size() <= 64; };
  const Json& fill = metadata["fill_value"];
  if (!is_small(fill) && (fill.members().size() != 2 || !std::ranges::all_of(fill.members(), is_small))) {
    throw lens::damaged("the fill value is not a number");
  }
  array.fill_value = fill;
}

lens::Shape block_shape(const Json& parent, std::string_view name, const ZarrArray& array) {
  lens::Shape shape = lengths_in(parent, name);
  if (shape.size() != array.shape.size() || std::ranges::count(shape, 0) > 0) {
    throw lens::damaged(fmt::format("the metadata's '{}' does not give a length for each axis", name));
  }
  return shape;
}

std::string separator_in(const Json& parent, std::string_view name, const char* if_absent) {
  std::string separator = text_in(parent, name, if_absent);
  if (separator != "." && separator != "/") throw lens::damaged("the separator of chunk keys is neither . nor /");
  return separator;
}

void set_compression(const std::string& name, ZarrArray& array) {
  if (name != "zstd") throw not_read("codec", name);
  array.is_zstd = true;
}

std::string name_of(const Json& extension) {
  return !extension.text().empty() ? std::string(extension.text()) : text_in(extension, "name");
}

bool is_big_endian(const Json& bytes_codec) {
  const std::string order = text_in(bytes_codec["configuration"], "endian", "little");
  if (order != "little" && order != "big") throw lens::damaged("the byte order is neither little nor big");
  return order == "big";
}

void transpose(const Json& codec, ZarrArray& array) {
  lens::Shape order = lengths_in(codec["configuration"], "order");
  if (!std::ranges::is_permutation(order, array.axis_order))
    throw lens::damaged("a transposition repeats or omits an axis");
  for (std::uint64_t& axis : order) axis = array.axis_order[axis];
  array.axis_order = std::move(order);
}

void read_chunk_codecs(const std::vector<Json>& codecs, ZarrArray& array) {
  auto codec = codecs.begin();
  for (; codec != codecs.end() && name_of(*codec) == "transpose"; ++codec) transpose(*codec, array);
  if (codec == codecs.end()) throw lens::damaged("no codec turns the array into bytes");
  if (name_of(*codec) != "bytes") throw not_read("codec", name_of(*codec));
  array.is_big_endian = is_big_endian(*codec++);
  if (codec != codecs.end()) set_compression(name_of(*codec++), array);
  if (codec != codecs.end()) throw not_read("codec after compression", name_of(*codec));
}

void read_sharding(const Json& sharding, ZarrArray& array) {
  array.chunk_shape = block_shape(sharding, "chunk_shape", array);
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (array.cell_shape[axis] % array.chunk_shape[axis] != 0)
      throw lens::damaged("the chunks do not divide their shard");
  }
  const std::string location = text_in(sharding, "index_location", "end");
  if (location != "start" && location != "end") throw lens::damaged("the index is at neither end of its shard");
  const std::vector<Json>& codecs = list_in(sharding, "index_codecs");
  if (codecs.empty()) throw lens::damaged("no codec turns the index into bytes");
  for (std::size_t i = 0; i < codecs.size(); ++i) {
    const bool is_usual =
        i == 0 ? name_of(codecs[i]) == "bytes" && !is_big_endian(codecs[i]) : i == 1 && name_of(codecs[i]) == "crc32c";
    if (!is_usual) throw not_read("index codec", name_of(codecs[i]));
  }
  array.index = {location == "start", codecs.size() == 2};
  read_chunk_codecs(list_in(sharding, "codecs"), array);
}

}  // namespace

std::string ZarrArray::key_of(const lens::Shape& cell) const {
  std::string key = keys_begin_with_c ? "c" : "";
  for (const std::uint64_t position : cell) key += (key.empty() ? "" : separator) + std::to_string(position);
  return key.empty() ? "0" : key;
}

void read_zarr2(const Json& metadata, ZarrArray& array) {
  const std::string type = !require(metadata, "dtype").text().empty() ? text_in(metadata, "dtype") : "structured";
  read_shape_and_type(metadata, 2, std::string_view(type).substr(type.find_first_of("<>|") == 0 ? 1 : 0), array);
  array.is_big_endian = type.starts_with('>');
  array.cell_shape = array.chunk_shape = block_shape(metadata, "chunks", array);
  array.separator = separator_in(metadata, "dimension_separator", ".");
  const std::string order = text_in(metadata, "order");
  if (order != "C" && order != "F") throw lens::damaged("the order is neither C nor F");
  if (order == "F") std::ranges::reverse(array.axis_order);
  if (const Json& filters = metadata["filters"]; !filters.members().empty()) {
    throw not_read("filter", text_in(filters.members().front(), "id"));
  }
  if (const Json& compressor = metadata["compressor"]) set_compression(text_in(compressor, "id"), array);
}

void read_zarr3(const Json& metadata, ZarrArray& array) {
  if (text_in(metadata, "node_type") != "array") throw not_read("node type", text_in(metadata, "node_type"));
  read_shape_and_type(metadata, 3, name_of(require(metadata, "data_type")), array);
  const Json& grid = require(metadata, "chunk_grid");
  if (name_of(grid) != "regular") throw not_read("chunk grid", name_of(grid));
  array.cell_shape = array.chunk_shape = block_shape(grid["configuration"], "chunk_shape", array);
  const Json& keys = require(metadata, "chunk_key_encoding");
  array.keys_begin_with_c = name_of(keys) == "default";
  if (!array.keys_begin_with_c && name_of(keys) != "v2") throw not_read("key encoding", name_of(keys));
  array.separator = separator_in(keys["configuration"], "separator", array.keys_begin_with_c ? "/" : ".");
  if (const Json& transformers = metadata["storage_transformers"]; !transformers.members().empty()) {
    throw not_read("storage transformer", name_of(transformers.members().front()));
  }
  const std::vector<Json>& codecs = list_in(metadata, "codecs");
  if (codecs.empty() || name_of(codecs.front()) != "sharding_indexed") return read_chunk_codecs(codecs, array);
  if (codecs.size() > 1) throw not_read("codec around a shard", name_of(codecs[1]));
  read_sharding(require(codecs.front(), "configuration"), array);
}

}  // namespace orbax
