#include "header.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <lens/sdk/tensor.hpp>
#include <lens/text.hpp>
#include <lens/vocabulary/metadata.hpp>
#include <unordered_set>

#include "lib/json_walk/json_walk.hpp"
#include "lib/safetensors/header.hpp"
#include "metadata.hpp"

namespace lens::gguf {
namespace {

constexpr std::uint64_t max_keys = 65'536;
constexpr std::uint64_t max_key_bytes = 65'535;  // by the specification
// ggml allows 63 unless it is built for more, as image generators do.
constexpr std::uint64_t max_name_bytes = 512;
constexpr std::uint64_t least_key_bytes = 13;
constexpr std::uint64_t least_entry_bytes = 24;
constexpr std::size_t max_metadata_entries = 256;
constexpr std::size_t max_metadata_key_bytes = 128;
constexpr std::size_t max_declared_keys = 1024;
// A higher version is taken for damage, and not for the future.
constexpr std::uint32_t highest_plausible_version = 15;

class HeaderReader {
 public:
  HeaderReader(const Source& source, Header& header) : source_(source), cursor_(source), header_(header) {}

  void read() {
    read_version();
    const std::uint64_t tensors = cursor_.count(least_entry_bytes);
    const std::uint64_t keys = cursor_.count(least_key_bytes);
    // A count that was changed leads to other damage before it reaches a limit.
    for (std::uint64_t i = 0; i < keys; ++i) {
      if (i == max_keys) throw past_limit(max_keys, "keys");
      place_ = fmt::format("key {} of {}", i + 1, keys);
      read_key();
    }
    for (std::uint64_t i = 0; i < tensors; ++i) {
      if (i == max_tensors) throw past_limit(max_tensors, "tensors");
      place_ = fmt::format("entry {} of {} in the table of tensors", i + 1, tensors);
      read_entry();
    }
    header_.data_offset = header_.padded(cursor_.position());
  }

  [[nodiscard]] const std::string& place() const { return place_; }

 private:
  void read_version() {
    const std::string start = source_.read_some(0, magic.size());
    if (!magic.starts_with(start)) throw HeaderFault("the file does not begin with 'GGUF'", 0);
    cursor_.skip(magic.size());
    const auto version = cursor_.number<std::uint32_t>();
    if (version == 2 || version == 3) return;
    if (__builtin_bswap32(version) == 3) {
      throw unsupported(source_.name() +
                        " is a big-endian GGUF file, which lens does not read. Convert it with gguf-convert-endian on "
                        "the machine that it was made for.");
    }
    if (version == 0 || version > highest_plausible_version) {
      throw HeaderFault(fmt::format("{} is not a version of GGUF", version), magic.size());
    }
    throw unsupported(fmt::format("{} has version {} of GGUF, and lens reads 2 and 3. {}", source_.name(), version,
                                  version == 1 ? "Convert the model again." : "Upgrade lens."));
  }

  void read_key() {
    const std::uint64_t start = cursor_.position();
    const std::string key = cursor_.name(max_key_bytes);
    if (key.empty()) throw HeaderFault("the key has no name", start);
    if (key.size() <= max_metadata_key_bytes) place_ = fmt::format("the key '{}'", key);
    if (!keys_.insert(key).second) throw HeaderFault("it is there twice", start);
    Value value = read_value(cursor_);
    if (key == "general.alignment") {
      header_.alignment = value.natural.value_or(0);
      if (!std::has_single_bit(header_.alignment) || header_.alignment > UINT32_MAX) {
        throw HeaderFault(value.json + " is not a 32-bit power of two", start);
      }
    }
    if (key == "tokenizer.ggml.tokens") header_.has_vocabulary = true;
    if (key == "split.no") header_.split.index = value.natural;
    if (key == "split.count") header_.split.count = value.natural;
    if (key == "split.tensors.count") header_.split.tensor_count = value.natural;
    if (key.size() > max_metadata_key_bytes) return;
    declare(key, value.declared.value_or(value.json));
    if (header_.metadata.size() == max_metadata_entries) return;
    if (value.is_text && (safetensors::may_hold_secret(key) || safetensors::may_hold_secret(value.json))) return;
    header_.metadata.emplace_back(key, std::move(value.json));
  }

  void declare(const std::string& key, const std::string& json) {
    if (json.empty() || header_.declared.size() > max_declared_keys) return;
    const std::string name = json_walk::quoted(key);
    if (!json_walk::check(name)) header_.declared.push_back(name + ':' + json);
  }

  void read_entry() {
    const std::uint64_t start = cursor_.position();
    TableEntry entry{.name = cursor_.name(max_name_bytes), .shape = {}, .place_bytes = start};
    const auto rank = cursor_.number<std::uint32_t>();
    if (rank > LENS_MAX_RANK) throw HeaderFault(fmt::format("a tensor has {} axes", rank), start);
    entry.shape.resize(rank);
    // The fastest axis is stored first.
    for (std::size_t axis = rank; axis-- > 0;) entry.shape[axis] = cursor_.number<std::uint64_t>();
    entry.type_id = cursor_.number<std::uint32_t>();
    entry.offset_bytes = cursor_.number<std::uint64_t>();
    entry.length_bytes = cursor_.position() - start;
    header_.entries.push_back(std::move(entry));
  }

  [[nodiscard]] Error past_limit(std::uint64_t limit, std::string_view things) const {
    return unsupported(fmt::format("{} has more than {} {}, which is the limit. Check it against its source.",
                                   source_.name(), limit, things));
  }

  Source source_;
  Cursor cursor_;
  Header& header_;
  std::string place_ = "its first fields";
  std::unordered_set<std::string> keys_;
};

// Reports show the first few, which should describe the model and not its licence.
void order_metadata(Header& header) {
  std::ranges::stable_sort(header.metadata, {}, [](const auto& entry) {
    if (has_word("general.architecture general.name", entry.first)) return 0;
    const std::string_view group = std::string_view(entry.first).substr(0, entry.first.find('.'));
    return has_word("general tokenizer quantize split", group) ? 2 : 1;
  });
}

}  // namespace

Header read_header(const Source& source) {
  Header header;
  HeaderReader reader(source, header);
  try {
    reader.read();
  } catch (const HeaderFault& fault) {
    header.fault = {.rule = fault.is_cut ? rule_id::truncated : rule_id::malformed,
                    .message = fault.is_cut
                                   ? fmt::format("{}, inside the header, at {}", fault.what(), reader.place())
                                   : fmt::format("the header is broken at {}: {}", reader.place(), fault.what()),
                    .file = source.name(),
                    .offset_bytes = fault.offset_bytes};
    // Before the damage showed, anything may have been read as an entry.
    if (!fault.is_cut) header.entries.clear();
  }
  order_metadata(header);
  return header;
}

void add_document(const Source& source, const Header& header, bool is_whole, Catalog& catalog) {
  // With only some of the keys, the others would be taken at their defaults.
  if (header.fault || header.declared.empty() || header.declared.size() > max_declared_keys) return;
  const std::string json = '{' + joined(header.declared, ",") + '}';
  catalog.add(Document{document_name::gguf, "", source.name(), json, is_whole});
}

}  // namespace lens::gguf
