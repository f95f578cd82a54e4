#include "split.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <charconv>

#include "lib/file_names/file_names.hpp"
#include "tensors.hpp"

namespace lens::gguf {
namespace {

constexpr std::uint32_t max_shards = 4096;
constexpr const char* fetch_one_set = "Fetch all the shards from one and the same quantization, under their own names.";

struct Shard {
  std::string path;
  std::optional<Source> source;  // nothing if it is missing
  std::optional<Header> header;  // nothing if it is no GGUF file
};

bool has_magic(const Source& source) { return source.read_some(0, magic.size()) == magic; }

// The name of a URL is percent-encoded, and a path that is opened beside it is not.
std::string plain_file_name(const Target& target) {
  std::string name = target.file_name();
  if (!target.name().starts_with("http://") && !target.name().starts_with("https://")) return name;
  for (auto at = name.find('%'); at != std::string::npos && at + 2 < name.size(); at = name.find('%', at + 1)) {
    unsigned char letter = 0;
    if (std::from_chars(&name[at + 1], &name[at + 3], letter, 16).ptr != &name[at + 3]) continue;
    name.replace(at, 3, 1, static_cast<char>(letter));
  }
  return name;
}

std::optional<file_names::ShardName> shard_name_of(const Target& target) {
  const auto name = file_names::as_shard(plain_file_name(target));
  return name && name->number >= 1 && name->number <= name->count && name->count > 1 ? name : std::nullopt;
}

std::vector<Shard> open_shards(const Target& target, const Header& own, const file_names::ShardName& name,
                               Catalog& catalog) {
  if (name.count > max_shards) {
    throw unsupported(
        fmt::format("the model has more than {} shards, which is the limit. Merge them with "
                    "llama-gguf-split.",
                    max_shards));
  }
  std::vector<Shard> shards(name.count);
  std::atomic<std::uint64_t> tensors = 0;
  catalog.for_each(shards.size(), [&](std::size_t i) {
    Shard& shard = shards[i];
    const bool is_target = i + 1 == name.number;
    shard.path = name.sibling(static_cast<std::uint32_t>(i + 1));
    shard.source = is_target ? target.source() : target.open(shard.path);
    if (!shard.source || !has_magic(*shard.source)) return;
    shard.header = is_target ? own : read_header(*shard.source);
    // The model's metadata is the first shard's.
    if (i > 0) {
      shard.header->metadata = {};
      shard.header->declared = {};
    }
    if ((tensors += shard.header->entries.size()) > max_tensors) {
      throw unsupported(fmt::format("its shards have more than {} tensors, which is the limit", max_tensors));
    }
  });
  return shards;
}

// What most shards say, so that the odd one is blamed even if it is the first.
std::optional<std::uint64_t> agreed_tensor_count(const std::vector<Shard>& shards) {
  std::vector<std::uint64_t> counts;
  for (const Shard& shard : shards) {
    if (shard.header && shard.header->split.tensor_count) counts.push_back(*shard.header->split.tensor_count);
  }
  if (counts.empty()) return std::nullopt;
  return std::ranges::max(counts, {}, [&](std::uint64_t count) { return std::ranges::count(counts, count); });
}

// Empty if the shard belongs where its name puts it.
std::string mismatch_of(const Split& split, std::uint64_t index, std::uint64_t count,
                        std::optional<std::uint64_t> tensor_count) {
  if (!split.index || !split.count) return "its metadata does not say that it is a shard";
  if (split.index != index || split.count != count) {
    return fmt::format("its metadata says that it is shard {} of {}", *split.index + 1, *split.count);
  }
  if (split.tensor_count == tensor_count) return "";
  return fmt::format("it belongs to a model of {} tensors, and not to this one of {}", split.tensor_count.value_or(0),
                     tensor_count.value_or(0));
}

// Another format can tell what the file is instead, such as a Git LFS pointer. It might be an index that leads back
// here, so only the first few are looked into.
void report_foreign(const Shard& shard, const Source& source, std::size_t earlier, Catalog& catalog) {
  constexpr std::size_t max_diagnoses = 4;
  if (earlier < max_diagnoses) {
    const Part part = catalog.open_parts({shard.path}).front();
    if (part.is_damaged() && part.tensor_names().empty()) return catalog.adopt(part);
  }
  catalog.add(Finding{rule_id::malformed, "this shard is not a GGUF file", fetch_one_set, {}, source.name(), 0});
}

void describe_renamed(const Target& target, const Header& header, Catalog& catalog) {
  Model(catalog).add(target.source(), header);
  const std::uint64_t number = header.split.index.value_or(0) + 1;
  const std::uint64_t count = header.split.count.value_or(0);
  catalog.add(Finding{
      .rule = rule_id::missing_shard,
      .message = fmt::format("this is shard {} of {}, but its name does not lead to the others", number, count),
      .advice = fmt::format("Name it NAME-{:05}-of-{:05}.gguf, and put the other shards beside it.", number, count),
      .file = target.name()});
}

}  // namespace

bool is_shard(const Target& target, const Header& header) {
  if (header.split.count > 1U) return true;
  // The keys that would tell come last in a header.
  return header.fault && target.head().starts_with(magic) && shard_name_of(target);
}

void describe_shards(const Target& target, const Header& header, Catalog& catalog) {
  const auto name = shard_name_of(target);
  if (!name) return describe_renamed(target, header, catalog);
  const std::vector<Shard> shards = open_shards(target, header, *name, catalog);
  const auto promised = agreed_tensor_count(shards);

  Model model(catalog);
  std::size_t whole_shards = 0;
  bool is_first_whole = false;
  std::size_t foreign_shards = 0;
  std::uint64_t tensors = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const Shard& shard = shards[i];
    const std::string place = fmt::format("shard {} of {}", i + 1, shards.size());
    if (!shard.source) {
      catalog.add(Finding{
          .rule = rule_id::missing_shard, .message = place + " is not there", .file = target.name_of(shard.path)});
    } else if (!shard.header) {
      report_foreign(shard, *shard.source, foreign_shards++, catalog);
    } else if (shard.header->fault) {
      model.add(*shard.source, *shard.header);
    } else if (const std::string why = mismatch_of(shard.header->split, i, shards.size(), promised); !why.empty()) {
      const std::string message = fmt::format("the file is named as {}, but {}", place, why);
      catalog.add(Finding{rule_id::malformed, message, fetch_one_set, {}, shard.source->name()});
    } else {
      model.add(*shard.source, *shard.header);
      ++whole_shards;
      is_first_whole |= i == 0;
      tensors += shard.header->entries.size();
    }
  }
  if (is_first_whole) {
    const bool is_whole = whole_shards == shards.size() && tensors == promised.value_or(tensors);
    add_document(*shards.front().source, *shards.front().header, is_whole, catalog);
  }
  if (whole_shards < shards.size() || !promised || tensors == *promised) return;
  catalog.add(
      Finding{.rule = tensors < *promised ? rule_id::missing_tensor : rule_id::malformed,
              .message = fmt::format("the shards hold {} tensors, but their metadata promises {}", tensors, *promised),
              .advice = fetch_one_set,
              .file = target.name_of(shards.front().path)});
}

}  // namespace lens::gguf
