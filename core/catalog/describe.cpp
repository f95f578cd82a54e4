#include "catalog/describe.hpp"

#include "catalog/collector.hpp"
#include "catalog/limits.hpp"
#include "catalog/validate.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

bool is_auxiliary(const FormatOffer& format) { return (format.table.flags & LENS_FORMAT_AUXILIARY) != 0; }

std::uint32_t probe(const FormatOffer& format, const Target& target) {
  std::uint32_t match = LENS_MATCH_NONE;
  try {
    format.plugin->call(format.table.probe, target.abi(), &match);
  } catch (const Error& error) {
    // A probe that trips over the content has only shown that the target is not its own.
    if (error.status() != LENS_DAMAGED && error.status() != LENS_NOT_FOUND) throw;
  }
  return match;
}

struct Recognition {
  const FormatOffer* format = nullptr;
  std::uint32_t match = LENS_MATCH_NONE;
};

void probe_all(std::span<const FormatOffer* const> formats, const Target& target, const FormatOffer* forced,
               Recognition& best) {
  for (const FormatOffer* format : formats) {
    if (best.match >= LENS_MATCH_CERTAIN) return;
    if (forced != nullptr && format != forced && !is_auxiliary(*format)) continue;
    if (const std::uint32_t match = probe(*format, target); match > best.match) best = {format, match};
  }
}

Recognition recognise_by_content(const Target& target, Registry& registry) {
  Recognition best;
  for (std::size_t round = 0; round < registry.format_rounds() && best.match < LENS_MATCH_POSSIBLE; ++round) {
    probe_all(registry.formats_of_round(round), target, nullptr, best);
  }
  return best;
}

const FormatOffer* best_format(const Target& target, const DescribeContext& context) {
  const FormatOffer* forced = context.options.format;
  if (forced == nullptr) return recognise_by_content(target, context.registry).format;
  Recognition best;
  probe_all(context.registry.formats(), target, forced, best);
  if (best.match > LENS_MATCH_LAST_RESORT) return best.format;
  if (context.is_named) return forced;
  // --format speaks of the model, and not of the files beside it.
  best = recognise_by_content(target, context.registry);
  return best.match > LENS_MATCH_LAST_RESORT || target.source() == nullptr ? best.format : forced;
}

const FormatOffer* recognise(const Target& target, const DescribeContext& context) {
  if (target.source() != nullptr) return best_format(target, context);
  if (context.has_inventory) {
    const FormatOffer* format = best_format(target, context);
    return format == nullptr || is_auxiliary(*format) ? nullptr : format;
  }
  for (const FormatOffer* format : context.registry.formats()) {
    if ((format->table.flags & LENS_FORMAT_INVENTORY) != 0 && probe(*format, target) > LENS_MATCH_NONE) return format;
  }
  return best_format(target, context);
}

Error unrecognised(const Target& target, const Targets& targets, const Registry& registry) {
  if (targets.root_is_doubtful()) {
    return not_found(target.name() + ": no such file, and no checkpoint in a folder of that name. Check the address.");
  }
  const std::vector<std::string> ids = format_ids(registry);
  if (ids.empty()) return plugin_error("no plugin reads any format. Reinstall lens; `lens plugins` shows what it has.");
  if (target.source() == nullptr) {
    return unsupported(
        fmt::format("the folder {} holds no checkpoint that lens reads ({}). Name the checkpoint's own "
                    "folder or file.",
                    target.name(), joined(ids, ", ")));
  }
  return unsupported(
      fmt::format("{} is in no format that lens reads ({}). If it should be, name the format with --format "
                  "to see what is wrong with it.",
                  target.name(), joined(ids, ", ")));
}

// The files that hold data count towards the size, whichever format opened them.
void add_file_sizes(Checkpoint& checkpoint, unsigned workers) {
  const auto file_at = [&](std::size_t i) { return checkpoint.open->storages[i]->declared().in_file().file; };
  std::vector<const FileSource*> files(checkpoint.open->storages.size());
  parallel_for_tensors(files.size(), workers, [&](std::size_t i) { files[i] = file_at(i); });
  for (const FileSource* file : std::span(files.begin(), std::unique(files.begin(), files.end()))) {
    if (file != nullptr) checkpoint.file_sizes.emplace(file->name(), file->size());
  }
}

// What was never downloaded says nothing about the checkpoint that the user named.
void refuse_partial_copy(const Checkpoint& copy) {
  for (const Finding& finding : copy.findings) {
    if (finding.rule != rule_id::missing_shard) continue;
    throw unavailable(fmt::format("the local copy of the checkpoint lacks {}. Download the rest of it.", finding.file));
  }
}

// Shards repeat each other's metadata.
void drop_repeated_keys(std::vector<MetadataEntry>& metadata) {
  std::unordered_set<std::string> keys;
  std::erase_if(metadata, [&](const MetadataEntry& entry) { return !keys.insert(entry.key).second; });
}

}  // namespace

std::optional<Description> describe_target(const Target& target, const DescribeContext& context) {
  if (context.depth > limits::nesting) {
    throw unsupported(
        fmt::format("{} lies more than {} files deep, which is the limit. Check whether an index names "
                    "itself, or unpack the archives around it.",
                    target.name(), limits::nesting));
  }
  const FormatOffer* format = recognise(target, context);
  if (format == nullptr) return std::nullopt;

  Description description;
  Checkpoint& content = description.content;
  if (!is_auxiliary(*format)) content.format = format->table.id;
  if (target.source() != nullptr) {
    if (const FileSource* file = target.source()->in_file(0, 0).file)
      content.file_sizes.emplace(file->name(), file->size());
  }
  const Collector collector(*format, target, context, description);
  void* reader = nullptr;
  std::optional<Error> failure;
  try {
    format->plugin->call(format->table.describe, target.abi(), collector.abi(), &reader);
  } catch (const Error& error) {
    failure = error;
  }
  description.readers.emplace_back(reader, format->table.close);
  if (!failure) return description;

  const std::string message = failure->what();
  if (failure->status() == LENS_DAMAGED) {
    content.findings.push_back({.rule = rule_id::malformed, .message = message, .file = target.name()});
    return description;
  }
  const bool lacks_place = failure->status() == LENS_UNSUPPORTED && message.find(target.name()) == std::string::npos;
  throw lacks_place ? unsupported(target.name() + ": " + message) : *failure;
}

std::vector<std::string> format_ids(const Registry& registry) {
  std::vector<std::string> ids;
  for (const FormatOffer* format : registry.formats()) {
    if (!is_auxiliary(*format)) ids.emplace_back(format->table.id);
  }
  return ids;
}

bool is_recognised(const Target& target, Registry& registry) {
  const FormatOffer* format = recognise_by_content(target, registry).format;
  return format != nullptr && !is_auxiliary(*format);
}

Checkpoint open_checkpoint(const std::string& named, Registry& registry, Transports& transports,
                           const OpenOptions& options) {
  const std::string address = transports.locate(named);
  auto open = std::make_unique<OpenFiles>(transports.for_address(address), registry.file_types());
  const Target& target = open->targets.root(address);
  DtypeNames dtype_names;
  std::optional<Description> description = describe_target(target, {registry, open->targets, dtype_names, options});
  if (!description) throw unrecognised(target, open->targets, registry);

  if (address != named && open->targets.transport().is_local()) refuse_partial_copy(description->content);

  Checkpoint checkpoint = std::move(description->content);
  checkpoint.labels = std::move(dtype_names.labels);
  checkpoint.target = target.name();
  if (checkpoint.format.empty()) checkpoint.format = "unknown";
  open->readers = std::move(description->readers);
  open->storages = std::move(description->storages);
  open->is_archive = description->is_archive;
  checkpoint.open = std::move(open);
  add_file_sizes(checkpoint, options.workers);
  for (const auto& [path, entry] : checkpoint.inventory.entries()) {
    // It may have been opened for a comparison, and must not be read whole for its hash.
    if (entry.kind != FileKind::part && !description->is_archive)
      checkpoint.open->targets.disown(target.address_of(path));
    if (!entry.reason.empty()) checkpoint.left_out.push_back({path, entry.reason});
  }
  drop_repeated_keys(checkpoint.metadata);
  validate(checkpoint, options.workers);
  return checkpoint;
}

}  // namespace lens::core
