#include "formats/orbax/records.hpp"

#include <fmt/core.h>

#include "formats/orbax/faults.hpp"
#include "formats/orbax/streams.hpp"

namespace orbax {
namespace {

constexpr std::string_view manifest_magic = "\x0c\xdb\x3a\x2a";
constexpr std::string_view node_magic = "\x0c\xdb\x20\xde";
constexpr std::size_t fixed_header_bytes = 12;
constexpr std::size_t smallest_record_bytes = fixed_header_bytes + 2 + crc_bytes;
// Orbax lets a node grow to 100,000,000 bytes.
constexpr std::size_t max_record_bytes = 128 << 20;
constexpr std::uint64_t max_tree_bytes = 512 << 20;
// What a row of a table and a node cost beyond their own bytes.
constexpr std::uint64_t row_bytes = 256;
constexpr std::uint64_t node_bytes = 2048;

using Column = std::vector<std::uint64_t>;
using FileTable = std::vector<std::shared_ptr<const DataPath>>;

// Tables are stored column by column.
class Fields {
 public:
  Fields(std::string_view bytes, TreeBudget& budget) : rest_(bytes), budget_(budget) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view take(std::uint64_t length) {
    if (length > rest_.size()) throw lens::damaged("a field runs past its end");
    const std::string_view field = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return field;
  }

  unsigned byte() { return static_cast<unsigned char>(take(1)[0]); }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
      const std::uint64_t next = byte();
      if (shift == 63 && next > 1) throw lens::damaged("a number does not fit in 64 bits");
      value |= (next & 0x7F) << shift;
      if (next < 0x80) return value;
    }
  }

  std::size_t row_count() {
    const std::uint64_t count = varint();
    if (count > rest_.size()) throw lens::damaged("a table has more rows than bytes");
    budget_.spend(count * row_bytes);
    return count;
  }

  Column column(std::size_t count) {
    Column values(count);
    for (std::uint64_t& value : values) value = varint();
    return values;
  }

  // Strings that each repeat the start of the one before. `third`, if given, receives the column between their lengths
  // and their bytes.
  std::vector<std::string> strings(std::size_t count, std::string_view prefix, Column* third) {
    if (count == 0) return {};
    const Column repeated = column(count - 1);
    const Column added = column(count);
    if (third != nullptr) *third = column(count);
    std::vector<std::string> all(count);
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0 && repeated[i - 1] > all[i - 1].size() - prefix.size()) {
        throw lens::damaged("a name repeats more than the name before it holds");
      }
      all[i] = i == 0 ? prefix : std::string_view(all[i - 1]).substr(0, prefix.size() + repeated[i - 1]);
      all[i] += take(added[i]);
      if (third != nullptr && (*third)[i] > all[i].size() - prefix.size()) {
        throw lens::damaged("a prefix is longer than its name");
      }
      budget_.spend(all[i].size());
    }
    return all;
  }

  FileTable files(std::string_view base) {
    Column base_bytes;
    FileTable table;
    for (std::string& path : strings(row_count(), base, &base_bytes)) {
      table.push_back(std::make_shared<DataPath>(DataPath{std::move(path), base.size() + base_bytes[table.size()]}));
    }
    return table;
  }

 private:
  std::string_view rest_;
  TreeBudget& budget_;
};

DataRange range_in(const FileTable& files, std::uint64_t file, std::uint64_t offset, std::uint64_t length) {
  if (file >= files.size()) throw lens::damaged("it refers to a file that it does not list");
  lens::checked_add(offset, length);
  return {files[file], offset, length};
}

std::string body_of(std::string_view record, std::string_view magic, TreeBudget& budget) {
  Fields header(record.substr(0, record.size() - crc_bytes), budget);
  if (header.take(magic.size()) != magic) throw lens::damaged("it begins like another kind of record");
  if (little_endian(header.take(8)) != record.size()) throw lens::damaged("its length is not the one that it declares");
  const std::uint64_t version = header.varint();
  const std::uint64_t compression = header.varint();
  if (version != 0 || compression > 1) {
    throw lens::unsupported(
        fmt::format("lens does not read OCDBT version {} with compression {}", version, compression));
  }
  std::string body = compression == 0 ? std::string(header.rest()) : unzstd(header.rest(), max_record_bytes);
  if (body.size() > max_record_bytes)
    throw lens::unsupported("an OCDBT record decodes to more than the limit of 128 MiB");
  budget.spend(node_bytes + std::max(body.size(), record.size()));
  return body;
}

template <class Parse>
auto read_record(const lens::Source& file, const DataRange& at, std::string_view magic, TreeBudget& budget,
                 Parse parse) {
  const char* kind = magic == manifest_magic ? "the OCDBT manifest" : "a node of the OCDBT index";
  if (at.length > max_record_bytes) throw lens::unsupported(fmt::format("{} is above the limit of 128 MiB", kind));
  try {
    if (at.length < smallest_record_bytes) throw lens::damaged("it is too short to be one");
    const std::string record = file.read(at.offset, at.length);
    if (!ends_with_its_crc(record)) {
      throw checksum_mismatch(file.name(), fmt::format("{} is not what was saved: it fails its CRC-32C", kind),
                              at.offset, at.length);
    }
    const std::string body = body_of(record, magic, budget);
    Fields fields(body, budget);
    return parse(fields);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    throw malformed(file.name(), fmt::format("{} is not valid: {}", kind, error.what()), at.offset, at.length);
  }
}

void skip_configuration(Fields& fields) {
  constexpr std::size_t uuid_bytes = 16;
  fields.take(uuid_bytes);
  if (fields.varint() != 0) throw lens::unsupported("lens does not read OCDBT's numbered manifests");
  fields.column(2);                          // the largest inline value and node
  fields.byte();                             // the arity of the tree of versions
  if (fields.varint() != 0) fields.take(4);  // zstd's level
}

std::optional<NodeReference> latest_root(Fields& fields, const std::string& base) {
  skip_configuration(fields);
  const FileTable files = fields.files(base);
  const std::size_t versions = fields.row_count();
  if (versions == 0) throw lens::damaged("it lists no version");
  fields.column(versions);  // their numbers, which rise
  const auto height = static_cast<unsigned char>(fields.take(versions).back());
  const std::uint64_t file = fields.column(versions).back();
  const std::uint64_t offset = fields.column(versions).back();
  const std::uint64_t length = fields.column(versions).back();
  if (offset == lens::unknown && length == lens::unknown) return std::nullopt;
  return NodeReference{range_in(files, file, offset, length), height};
}

void check_order(const std::vector<std::string>& keys) {
  if (keys.empty()) throw lens::damaged("it has no keys");
  for (std::size_t i = 1; i < keys.size(); ++i) {
    if (keys[i] <= keys[i - 1]) throw lens::damaged("its keys are out of order");
  }
}

std::vector<LeafEntry> leaf_entries(Fields& fields, const FileTable& files, const NodeReference& self) {
  std::vector<std::string> keys = fields.strings(fields.row_count(), self.key_prefix, nullptr);
  check_order(keys);
  const Column lengths = fields.column(keys.size());
  const Column kinds = fields.column(keys.size());
  std::size_t indirect = 0;
  for (const std::uint64_t kind : kinds) {
    if (kind > 1) throw lens::damaged("a value is neither inline nor in a file");
    indirect += kind;
  }
  const Column file = fields.column(indirect);
  const Column offset = fields.column(indirect);
  std::vector<LeafEntry> entries(keys.size());
  for (std::size_t i = 0, next = 0; i < keys.size(); next += kinds[i++]) {
    entries[i].key = std::move(keys[i]);
    if (kinds[i] == 0) {
      entries[i].inline_value = fields.take(lengths[i]);
    } else {
      entries[i].range = range_in(files, file[next], offset[next], lengths[i]);
    }
  }
  return entries;
}

std::vector<NodeReference> children_of(Fields& fields, const FileTable& files, const NodeReference& self,
                                       TreeBudget& budget) {
  Column shared;
  const std::vector<std::string> keys = fields.strings(fields.row_count(), self.key_prefix, &shared);
  check_order(keys);
  const Column file = fields.column(keys.size());
  const Column offset = fields.column(keys.size());
  const Column length = fields.column(keys.size());
  for (int statistic = 0; statistic < 3; ++statistic) fields.column(keys.size());
  std::vector<NodeReference> children;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    budget.spend(node_bytes + 2 * keys[i].size());
    children.push_back({range_in(files, file[i], offset[i], length[i]), self.height - 1,
                        keys[i].substr(0, self.key_prefix.size() + shared[i]), keys[i],
                        i + 1 < keys.size() ? keys[i + 1] : self.end_key});
  }
  return children;
}

}  // namespace

void TreeBudget::spend(std::uint64_t bytes) {
  if ((spent_bytes_ += bytes) > max_tree_bytes) {
    throw lens::unsupported("the OCDBT index needs more than the limit of 512 MiB of memory");
  }
}

std::optional<NodeReference> read_manifest(const lens::Source& file, const std::string& base, TreeBudget& budget) {
  if (file.size() < fixed_header_bytes) throw truncated(file, smallest_record_bytes);
  const std::string header = file.read(0, fixed_header_bytes);
  const std::uint64_t declared = little_endian(header.substr(manifest_magic.size()));
  if (!header.starts_with(manifest_magic))
    throw malformed(file.name(), "this does not begin like an OCDBT manifest", 0);
  if (declared > file.size() && declared <= max_record_bytes) throw truncated(file, declared);
  return read_record(file, {nullptr, 0, file.size()}, manifest_magic, budget,
                     [&](Fields& fields) { return latest_root(fields, base); });
}

Node read_node(const lens::Source& file, const NodeReference& reference, TreeBudget& budget) {
  const DataRange& at = reference.range;
  if (at.offset + at.length > file.size()) throw truncated(file, at.offset + at.length);
  return read_record(file, at, node_magic, budget, [&](Fields& fields) {
    // Heights fall on the way down, so a tree cannot hold a cycle.
    if (fields.byte() != reference.height) throw lens::damaged("its height is not the one that its parent gives");
    const FileTable files = fields.files(std::string_view(at.file->path).substr(0, at.file->base_bytes));
    Node node;
    if (reference.height == 0) {
      node.entries = leaf_entries(fields, files, reference);
    } else {
      node.children = children_of(fields, files, reference, budget);
    }
    if (!fields.rest().empty()) throw lens::damaged("bytes follow its last field");
    return node;
  });
}

}  // namespace orbax
