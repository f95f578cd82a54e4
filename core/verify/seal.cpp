// Finds seals, and makes them.
#include "verify/seal.hpp"

#include <isa-l/crc64.h>

#include <set>

#include "model/geometry.hpp"
#include "support/address.hpp"

#include "support/monitor.hpp"
#include "support/text.hpp"
#include "verify/seen_bytes.hpp"

namespace lens::core {
namespace {

// Fewer bytes than this between two tensors are a gap, and no header.
constexpr std::uint64_t min_gap_bytes = 256;
// So that a file's line stays within the limit.
constexpr std::size_t max_ranges = 16'384;
constexpr std::string_view zstd_magic = "\x28\xB5\x2F\xFD";

using Ranges = ManifestFile::Ranges;

Ranges outside_of(Ranges storages, std::uint64_t size, std::uint64_t min_bytes) {
  std::ranges::sort(storages);
  Ranges rest;
  std::uint64_t end = 0;
  for (const auto& [offset, length] : storages) {
    if (offset > size || length == 0) continue;
    if (offset >= end + (end == 0 ? 1 : min_bytes)) rest.emplace_back(end, offset - end);
    end = std::max(end, offset + std::min(length, size - offset));
  }
  if (end < size) rest.emplace_back(end, size - end);
  return rest.size() <= max_ranges ? rest : Ranges{{0, size}};
}

// From its first element to its last. A storage may hold more, such as all of a pickle.
FileRange bytes_of(const Tensor& tensor, const Piece& piece) {
  const Extent& storage = piece.storage->exact();
  const Layout& layout = piece.storage->layout_or(piece.layout);
  const std::uint64_t units = span_elements(piece.extent.empty() ? tensor.unit_shape() : piece.extent, layout.strides);
  return storage.source->in_file(storage.offset + layout.offset, units * tensor.unit_bytes());
}

std::string_view last_segment_of(std::string_view name) { return name.substr(name.rfind('/') + 1); }

// The file's name is taken as it stands in its address, where it may be escaped.
std::string own_seal_address(const Target& file) {
  std::string address = file.address_of(seal_name);
  return address.insert(address.rfind(seal_name), std::string(last_segment_of(file.name())) + '.');
}

class SealSearch {
 public:
  explicit SealSearch(Checkpoint& checkpoint)
      : checkpoint_(checkpoint), targets_(checkpoint.open->targets), root_(targets_.root()) {}

  std::vector<Seal> run() {
    if (root_.source() != nullptr) {
      // A query is a signature or an id, which is for this file alone.
      if (!parts_of_address(root_.address()).query.empty()) return {};
      read(own_seal_address(root_), {"", Seal::Scope::same, "", root_.name()}, false);
      read(root_.address_of(seal_name), {"", Seal::Scope::whole_folder, "", ""}, false);
      // Any shard of a model may lead to the others, and the seal lies beside the one that was named.
      for (const auto& [path, file] : files_by_path(checkpoint_)) {
        if (!path.empty() && !file->is_remote())
          read(root_.address_of(fmt::format("{}.{}", path, seal_name)),
               {"", Seal::Scope::part, path.substr(0, path.rfind('/') + 1), std::string(file->name())}, false);
      }
      return std::move(seals_);
    }
    std::map<std::string, std::map<std::string, FileSource*>> folders{{"", {}}};
    for (const auto& [path, file] : files_by_path(checkpoint_)) {
      for (std::size_t slash = path.find('/'); slash != path.npos; slash = path.find('/', slash + 1))
        folders.try_emplace(path.substr(0, slash + 1));
      folders[path.substr(0, path.rfind('/') + 1)][path] = file;
    }
    for (const auto& [folder, files] : folders) search(folder, files);
    return std::move(seals_);
  }

 private:
  // Nothing if it cannot be listed.
  std::optional<std::set<std::string>> seals_listed_in(const std::string& folder) {
    std::set<std::string> paths;
    try {
      for (const Entry& entry : targets_.list(root_.address_of(folder.substr(0, folder.size() - 1)))) {
        if (is_seal(entry.name)) paths.insert(folder + entry.name);
      }
    } catch (const Error& error) {
      if (error.status() >= LENS_CANCELLED) throw;
      return std::nullopt;
    }
    return paths;
  }

  void search(const std::string& folder, const std::map<std::string, FileSource*>& files) {
    const std::optional<std::set<std::string>> listed = seals_listed_in(folder);
    const auto look_for = [&](const std::string& path, const Seal& seal, bool is_likely) {
      if (listed ? listed->contains(path) : is_likely) read(root_.address_of(path), seal, listed.has_value());
    };
    look_for(folder + std::string(seal_name), {"", folder.empty() ? Seal::Scope::same : Seal::Scope::part, folder, ""},
             folder.empty());
    for (const auto& [path, file] : files) {
      const std::string name(file->name());
      look_for(fmt::format("{}.{}", path, seal_name), {"", Seal::Scope::part, folder, name},
               folder.empty() && checkpoint_.file_sizes.size() <= max_guesses &&
                   targets_.file_types().is(path, LENS_TYPE_WEIGHTS));
    }
  }

  void read(const std::string& address, Seal seal, bool is_listed) {
    seal.name = targets_.transport().display(address);
    const bool is_guess = !is_listed && !targets_.transport().is_local();
    if (is_guess && answers_every_name_) return;
    try {
      // Apart from the checkpoint's own, since it is none of its files.
      Targets apart(targets_.transport());
      const Target& file = apart.file(address);
      answers_every_name_ = is_guess && !view(file.abi()->head).starts_with(zstd_magic);
      if (answers_every_name_)
        return log_note(fmt::format("no seal was verified: what is served as {} is none", seal.name));
      std::uint64_t done = 0;
      const auto read_next = [&](std::span<char> buffer) {
        const std::size_t count =
            file.source()->read_some(done, reinterpret_cast<std::byte*>(buffer.data()), buffer.size());
        done += count;
        return count;
      };
      seal.content = ManifestFile::read(read_next, {});
      seals_.push_back(std::move(seal));
    } catch (const Error& error) {
      if (error.status() >= LENS_CANCELLED) throw;
      report(error, seal.name, is_listed, is_guess);
    }
  }

  void report(const Error& error, const std::string& name, bool is_listed, bool is_guess) {
    if ((error.status() == LENS_NOT_FOUND && !is_listed) || (error.status() == LENS_DENIED && is_guess)) return;
    // A web address may be that of a program, which takes no other name.
    if (error.status() == LENS_UNAVAILABLE && is_guess && !has_literal_paths(scheme_of(name)))
      return log_note(fmt::format("no seal was verified, since the server gave no answer for {}", name));
    if (error.status() == LENS_DAMAGED) {
      return checkpoint_.add_failure(unsupported(
          fmt::format("{} is not a seal, or is damaged: {}. Copy it again, or delete it to go without its proof.", name,
                      error.what())));
    }
    const bool lacks_place = !std::string_view(error.what()).starts_with(name) && error.status() == LENS_UNSUPPORTED;
    checkpoint_.add_failure(lacks_place ? unsupported(name + ' ' + error.what()) : error);
  }

  // A server that cannot list is asked for the seals of single files only if there are few.
  static constexpr std::size_t max_guesses = 4;

  Checkpoint& checkpoint_;
  Targets& targets_;
  const Target& root_;
  std::vector<Seal> seals_;
  bool answers_every_name_ = false;  // as a web server may, with a page
};

}  // namespace

std::map<std::string, FileSource*> files_by_path(const Checkpoint& checkpoint) {
  const Targets& targets = checkpoint.open->targets;
  const std::string start = targets.root().start_of_names();
  std::map<std::string, FileSource*> files;
  for (FileSource* file : targets.open_files()) {
    if (file == targets.root().source()) {
      files[""] = file;
    } else if (file->name().starts_with(start)) {
      files.emplace(file->name().substr(start.size()), file);
    }
  }
  return files;
}

std::string checksum_of(FileSource& file, const Ranges& ranges) {
  std::uint64_t crc = 0;
  Buffer buffer;
  for (const auto& [offset, length] : ranges) {
    read_in_steps(file, offset, length, buffer, [&](const std::byte* bytes, std::size_t count) {
      crc = crc64_ecma_refl(crc, reinterpret_cast<const unsigned char*>(bytes), count);
    });
  }
  file.check_unchanged();
  return fmt::format("{:016x}", crc);
}

std::optional<ManifestFile::Start> start_of(const Tensor& tensor,
                                            const std::map<const FileSource*, std::size_t>& files) {
  const auto file = files.find(file_holding(tensor));
  if (file == files.end()) return std::nullopt;
  const Piece& first = tensor.pieces.front();
  return ManifestFile::Start{file->second, first.storage->declared().in_file().offset + first.layout.offset,
                             tensor.pieces.size()};
}

std::vector<Seal> find_seals(Checkpoint& checkpoint) { return SealSearch(checkpoint).run(); }

std::string seal_path_of(const Checkpoint& checkpoint) {
  const Target& root = checkpoint.open->targets.root();
  return root.source() != nullptr ? own_seal_address(root) : root.address_of(seal_name);
}

ManifestFile make_seal(const Checkpoint& checkpoint) {
  // What the host fetches for a tensor may have a header of its own around the values, or be compressed with more.
  std::map<const FileSource*, Ranges> fetched, values;
  for (const Tensor& tensor : checkpoint.tensors) {
    for (const Piece& piece : tensor.pieces) {
      const bool is_located = tensor.state == TensorState::read;
      const FileRange envelope = piece.storage->declared().in_file();
      const FileRange own = is_located ? bytes_of(tensor, piece) : envelope;
      const FileRange whole = piece.storage->is_deferred() ? envelope : own;
      fetched[whole.file].emplace_back(whole.offset, whole.length);
      if (own.is_verbatim) values[own.file].emplace_back(own.offset, own.length);
    }
  }
  ManifestFile seal;
  std::map<const FileSource*, std::size_t> positions;
  for (const auto& [path, file] : files_by_path(checkpoint)) {
    if (!is_utf8(path))
      throw unsupported(fmt::format("{} cannot be sealed, since its name is not UTF-8. Rename it.", file->name()));
    if (!positions.emplace(file, seal.files.size()).second) continue;
    const Ranges headers = outside_of(std::move(fetched[file]), file->size(), min_gap_bytes);
    std::ranges::copy(headers, std::back_inserter(values[file]));
    const Ranges gaps = outside_of(std::move(values[file]), file->size(), 1);
    seal.files.push_back(
        {path, file->size(), {headers, checksum_of(*file, headers)}, {gaps, checksum_of(*file, gaps)}});
  }
  for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
    ManifestFile::Entry& entry =
        seal.entries.emplace_back(ManifestFile::entry_of(checkpoint.tensors[i], checkpoint.tensors));
    entry.hash = *checkpoint.tensors[checkpoint.untied(i)].hash;
    entry.start = start_of(checkpoint.tensors[i], positions);
  }
  std::ranges::stable_sort(seal.entries, {}, &ManifestFile::Entry::name);
  return seal;
}

}  // namespace lens::core
