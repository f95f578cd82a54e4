#include "engine/store.hpp"

#include <filesystem>
#include <lens/sdk/tensor.hpp>

#include "verify/seal.hpp"

namespace lens::core {
namespace {

constexpr std::size_t max_store_depth = 64;

// The same for all ways to one local file.
std::string identity_of(const std::string& name) {
  if (!scheme_of(name).empty()) return name.substr(0, name.find_last_not_of('/') + 1);
  std::error_code absent;
  const std::filesystem::path path = std::filesystem::canonical(name, absent);
  return absent ? name : path.string();
}

bool is_link(const std::string& name) {
  std::error_code absent;
  return scheme_of(name).empty() && std::filesystem::is_symlink(name, absent);
}

const FormatOffer& finder_in(const Registry& registry) {
  for (const FormatOffer* format : registry.formats()) {
    if ((format->table.flags & LENS_FORMAT_INVENTORY) != 0 && format->table.find_checkpoints != nullptr) return *format;
  }
  throw plugin_error("no plugin finds the checkpoints in a folder. Reinstall lens; `lens plugins` shows what it has.");
}

}  // namespace

Store::Store(Run& run) : run_(run) {
  for (const std::string& target : run.targets()) {
    const std::string address = run.transports.locate(target);
    const Transport& transport = run.transports.for_address(address);
    try {
      if (Targets(transport).root(address).source() == nullptr) {
        walk(address, transport, 0);
        continue;
      }
    } catch (const Error&) {
      // It is met again in its turn.
      throw_if_cancelled();
    }
    candidates_.push_back({.address = address, .name = transport.display(address), .is_named = true});
  }
  for (; !linked_folders_.empty(); linked_folders_.pop_front()) {
    const auto& [address, depth] = linked_folders_.front();
    walk(address, run.transports.for_address(address), depth);
  }
  std::ranges::move(linked_files_, std::back_inserter(candidates_));
}

void Store::walk(const std::string& address, const Transport& transport, std::size_t depth) {
  throw_if_cancelled();
  const std::string name = transport.display(address);
  if (!walked_.insert(identity_of(name)).second) return;
  std::vector<std::string> below;
  try {
    if (depth > max_store_depth) {
      throw unsupported(fmt::format("{} lies more than {} folders deep, which is the limit. Name it as a target.", name,
                                    max_store_depth));
    }
    Targets targets(transport, run_.registry.file_types());
    const Target& folder = targets.folder(address);
    bool is_sealed = false;
    for (const Entry& entry : transport.list_anew(address)) {
      is_sealed |= entry.name == seal_name;
      if (entry.name.starts_with('.') || has_word("lost+found site-packages node_modules", entry.name)) continue;
      if (entry.kind != LENS_ENTRY_FILE) {
        below.push_back(folder.address_of(entry.name));
      } else if (targets.file_types().is(entry.name, LENS_TYPE_WEIGHTS | LENS_TYPE_ARRAYS | LENS_TYPE_PIECE)) {
        size_bytes_ += entry.size_bytes;
      }
    }
    add_candidates(folder, transport, is_sealed);
  } catch (const Error& error) {
    throw_if_cancelled();
    candidates_.push_back({.address = address, .name = name, .is_folder = true, .failure = error});
  }
  for (const std::string& inner : below)
    is_link(inner) ? void(linked_folders_.emplace_back(inner, depth + 1)) : walk(inner, transport, depth + 1);
}

void Store::add_candidates(const Target& folder, const Transport& transport, bool is_sealed) {
  std::vector<std::string> names;
  const lens_entry_sink sink{&names, [](void* context, lens_str name, uint32_t /*kind*/) {
                               static_cast<std::vector<std::string>*>(context)->push_back(copied(name));
                             }};
  const FormatOffer& finder = finder_in(run_.registry);
  finder.plugin->call(finder.table.find_checkpoints, folder.abi(), &sink);
  if (is_sealed && !contains(names, "")) names.emplace(names.begin());
  for (const std::string& name : names) {
    const std::string address = name.empty() ? folder.address() : folder.address_of(name);
    (!name.empty() && is_link(address) ? linked_files_ : candidates_)
        .push_back({.address = address,
                    .name = transport.display(address),
                    .is_folder = name.empty(),
                    .has_loose_files = name.empty() && names.size() > 1 && !is_sealed});
  }
}

void Store::add_parts(const Checkpoint& checkpoint) {
  const Targets& targets = checkpoint.open->targets;
  const auto identity = [&](const std::string& path) {
    return identity_of(targets.transport().display(targets.root().address_of(path)));
  };
  for (const auto& [path, file] : files_by_path(checkpoint)) {
    parts_.insert(identity_of(std::string(file->name())));
    if (path.find('/') != path.npos) parts_.insert(identity(path.substr(0, path.rfind('/'))));
  }
  if (checkpoint.open->is_archive) return;
  for (const auto& [path, entry] : checkpoint.inventory.entries()) {
    if (entry.kind == FileKind::part) parts_.insert(identity(path));
    if (entry.kind == FileKind::alternative)
      alternatives_.insert(targets.transport().display(targets.root().address_of(path)));
  }
}

bool Store::is_covered(const Candidate& candidate) const { return parts_.contains(identity_of(candidate.name)); }

bool Store::is_unread_alternative(const Candidate& candidate) const {
  std::string path = candidate.name;
  const std::string file = path.substr(path.rfind('/') + 1);
  const FileTypes types = run_.registry.file_types();
  if (candidate.is_folder || candidate.is_named || !types.is(file, LENS_TYPE_EXPORT | LENS_TYPE_RUNTIME) ||
      types.is(file, LENS_TYPE_WEIGHTS | LENS_TYPE_ARRAYS))
    return false;
  while (!alternatives_.contains(path) && path.find('/') != path.npos) path.erase(path.rfind('/'));
  return alternatives_.contains(path);
}

}  // namespace lens::core
