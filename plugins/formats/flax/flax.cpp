// Files written by flax.serialization. docs/formats/flax.md says what is read.
#include <lens/sdk/export.hpp>

#include "formats/flax/arrays.hpp"
#include "formats/flax/tree.hpp"
#include "lib/file_names/waiting_formats.hpp"

namespace flax {
namespace {

// Settings may come before the first array.
constexpr std::size_t max_probed_values = 100'000;

bool begins_tree(const msgpack::Value& root) { return root.member_count() > 0 || is_array(root); }

// There is no signature. But hardly anything else is maps with text for keys, up to something shaped like an array.
bool leads_to_an_array(const lens::Source& file) {
  struct Open {
    std::uint64_t owed;
    bool is_map;
  };
  msgpack::Reader reader(file);
  std::vector<Open> open{{1, false}};
  for (std::size_t i = 0; i < max_probed_values && !open.empty(); ++i) {
    const msgpack::Value value = reader.next();
    const bool is_key = open.back().is_map && open.back().owed % 2 == 0;
    const bool may_be_key = value.type == msgpack::Type::text || (value.type == msgpack::Type::integer && i > 1);
    if (is_key ? !may_be_key : i == 0 && !begins_tree(value)) return false;
    if (is_array(value)) return reader.next().member_count() == 3 && reader.next().type == msgpack::Type::list;
    if (value.has_payload()) reader.skip(value.number);
    if (--open.back().owed == 0) open.pop_back();
    if (value.member_count() > 0) open.push_back({value.member_count(), value.type == msgpack::Type::map});
  }
  return false;
}

struct Flax {
  static constexpr const char* id = "flax";
  static constexpr const char* description = "Flax's msgpack files";
  static constexpr std::array file_types{file_names::flax};

  static std::uint32_t probe(const lens::Target& target) {
    if (target.is_folder()) return LENS_MATCH_NONE;
    try {
      if (leads_to_an_array(target.source())) return LENS_MATCH_LIKELY;
    } catch (const lens::Error& error) {
      if (error.status() != LENS_DAMAGED) throw;
    }
    return file_names::flax.has_name(target.file_name()) ? LENS_MATCH_BY_NAME : LENS_MATCH_NONE;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    const lens::Source file = target.source();
    if (file.size() == lens::unknown)
      throw lens::unsupported("it is in a stream of unknown size. Decompress it first.");
    if (const msgpack::Value root = msgpack::Reader(file).next();
        root.type != msgpack::Type::map && !begins_tree(root)) {
      throw lens::unsupported(target.name() +
                              " does not begin with a msgpack map, so Flax did not write it. Check where it came "
                              "from, or name its format with --format.");
    }
    describe_tree(file, catalog);
  }
};

}  // namespace
}  // namespace flax

LENS_PLUGIN("flax", "Reads Flax's msgpack files", lens::format<flax::Flax>())
