#include "verify/sha256.hpp"

#include <set>

#include "io/read_ahead.hpp"
#include "scan/reading.hpp"
#include "scan/wire.hpp"
#include "support/monitor.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"
#include "verify/seen_bytes.hpp"

namespace lens::core {
namespace {

// The Hub keeps larger files outside Git.
constexpr std::uint64_t max_git_blob_bytes = 10 << 20;

class Digest {
 public:
  explicit Digest(const DigestOffer& offer) : offer_(offer), state_(offer.plugin->create(offer.table)) {}

  void add(std::string_view bytes) { offer_.plugin->call(offer_.table.update, state_.get(), to_c(bytes)); }

  std::string finish() { return offer_.plugin->call_for_text(offer_.table.finish, state_.get()); }

 private:
  const DigestOffer& offer_;
  Owned state_;
};

struct Hashed {
  FileSource* file;
  ExpectedSha256 expected;
};

std::string digest_after(std::string_view start, const Hashed& hashed, const DigestOffer& offer, Progress& progress) {
  Digest digest(offer);
  digest.add(start);
  Buffer buffer;
  const std::uint64_t offset = hashed.expected.offset;
  read_in_steps(*hashed.file, offset, hashed.file->size() - offset, buffer,
                [&](const std::byte* bytes, std::size_t count) {
                  digest.add({reinterpret_cast<const char*>(bytes), count});
                  progress.advance(count);
                });
  return digest.finish();
}

// The hash of the content, or that of Git's blob if it is the expected one. A store does not say which it gives.
std::string digest_of(const Hashed& hashed, const DigestOffer& offer, Progress& progress) {
  const std::string& expected = hashed.expected.hex;
  const std::string content = digest_after("", hashed, offer, progress);
  const bool is_of_blob =
      content != expected && hashed.file->size() <= max_git_blob_bytes &&
      digest_after(fmt::format("blob {}", hashed.file->size()) + '\0', hashed, offer, progress) == expected;
  return is_of_blob ? expected : content;
}

std::vector<std::string> digests_of(const std::vector<Hashed>& files, const DigestOffer& digest, unsigned workers) {
  std::vector<Need> needs;
  std::uint64_t total = 0;
  for (const auto& [file, expected] : files) {
    const auto start = static_cast<double>(total);
    total += file->size();
    if (file->is_remote()) needs.push_back({{file, 0, file->size()}, file, start, static_cast<double>(total), false});
  }
  // Remote files are fetched one after the other, so only one can be hashed at a time.
  if (!needs.empty()) workers = 1;
  const ReadAhead read_ahead(std::move(needs), fetch_budget_bytes, workers);
  Progress progress(total);
  std::vector<std::string> digests(files.size());
  parallel_for(files.size(), workers, [&](std::size_t i) { digests[i] = digest_of(files[i], digest, progress); });
  for (const Hashed& hashed : files) hashed.file->check_unchanged();
  return digests;
}

std::vector<std::string> digests_in_shares(const std::vector<Hashed>& files, const DigestOffer& digest,
                                           const Workers& workers) {
  std::vector<std::uint64_t> sizes;
  for (const Hashed& hashed : files) sizes.push_back(hashed.file->size());
  const std::vector<unsigned> owners = assign_to_ranks(sizes, workers.cluster.size());
  std::vector<std::size_t> share;
  std::vector<Hashed> own_files;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (owners[i] != workers.cluster.rank()) continue;
    share.push_back(i);
    own_files.push_back(files[i]);
  }
  std::vector<std::string> found;
  workers.cluster.together(
      "which files to hash", [&] { found = digests_of(own_files, digest, workers.threads); },
      [&] { return WireWriter()(sizes).bytes(); });
  std::vector<std::string> digests(files.size());
  const auto take = [&](std::string_view bytes) {
    WireReader{bytes}(share, found);
    for (std::size_t i = 0; i < share.size(); ++i) digests.at(share[i]) = found.at(i);
  };
  const std::string own = WireWriter()(share, found).bytes();
  take(own);
  workers.cluster.share(own, take);
  return digests;
}

// Whether any tensor in each file was read.
std::map<const FileSource*, bool> files_with_tensors(const Checkpoint& checkpoint) {
  std::map<const FileSource*, bool> files;
  for (const Tensor& tensor : checkpoint.tensors) {
    for (const Piece& piece : tensor.pieces)
      files[piece.storage->declared().in_file().file] |= tensor.state == TensorState::read;
  }
  files.erase(nullptr);
  return files;
}

std::vector<Hashed> files_to_hash(Checkpoint& checkpoint, Sha256 wanted) {
  std::vector<Hashed> files;
  for (FileSource* file : checkpoint.open->targets.open_files()) {
    if (ExpectedSha256 expected = file->expected_sha256(); !expected.hex.empty())
      files.push_back({file, std::move(expected)});
  }
  if (files.empty() && wanted == Sha256::required) {
    checkpoint.add_failure(unsupported(fmt::format(
        "no SHA-256 is known for {}. The Hub gives one, and so does a SHA256SUMS beside local files; for other "
        "checkpoints use --seal or --manifest.",
        checkpoint.target)));
  }
  if (files.empty()) return files;
  const std::map<const FileSource*, bool> with_tensors = files_with_tensors(checkpoint);
  if (wanted == Sha256::required) {
    std::set<const FileSource*> known;
    for (const Hashed& hashed : files) known.insert(hashed.file);
    for (const FileSource* file : checkpoint.open->targets.open_files()) {
      if (known.contains(file) || !with_tensors.contains(file)) continue;
      checkpoint.add_failure(
          unsupported(fmt::format("no SHA-256 is known for {}. Use --manifest for it.", file->name())));
    }
  }
  std::erase_if(files, [&](const Hashed& hashed) {
    const auto holder = with_tensors.find(hashed.file);
    const bool is_left_out = wanted != Sha256::required && holder != with_tensors.end() && !holder->second;
    return is_left_out || is_known_to_be_lost(checkpoint, hashed.file->name());
  });
  return files;
}

Finding mismatch(const Hashed& hashed, const std::string& digest) {
  const auto& [hex, origin, offset] = hashed.expected;
  const std::string remedy =
      origin.empty() ? "" : fmt::format("{} {}, or ", offset > 0 ? "remove" : "update or delete", origin);
  return {.rule = rule_id::checksum_mismatch,
          .message = fmt::format("the {} is {}, and should be {}{}",
                                 offset > 0 ? "SHA-256 of the file's data" : "file's SHA-256", digest, hex,
                                 origin.empty() ? "" : " according to " + origin),
          .file = std::string(hashed.file->name()),
          .offset = offset,
          .length = hashed.file->size() - offset,
          .advice =
              fmt::format("Download or copy the file again. If it was changed on purpose, {}use --no-hashes.", remedy),
          .key = "sha256:" + digest};
}

}  // namespace

void verify_sha256(Checkpoint& checkpoint, Sha256 wanted, Registry& registry, const Workers& workers) {
  if (wanted == Sha256::never || (wanted == Sha256::if_local && !checkpoint.open->targets.transport().is_local()))
    return;
  const std::vector<Hashed> files = files_to_hash(checkpoint, wanted);
  if (files.empty()) return;
  const DigestOffer* sha256 = registry.find_digest(LENS_DIGEST_SHA256);
  if (sha256 == nullptr)
    throw plugin_error("no plugin computes SHA-256. Reinstall lens; `lens plugins` shows what it has.");
  const std::vector<std::string> digests = digests_in_shares(files, *sha256, workers);
  std::unordered_set<const FileSource*> proven;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (digests[i] != files[i].expected.hex) {
      checkpoint.findings.push_back(mismatch(files[i], digests[i]));
      continue;
    }
    proven.insert(files[i].file);
    checkpoint.proven_files.emplace_back(files[i].file->name());
  }
  const auto is_proven = [&](const Piece& piece) { return proven.contains(piece.storage->declared().in_file().file); };
  for (Tensor& tensor : checkpoint.tensors) {
    // Tensors that were not read would make up for others that were read and are not proven.
    const bool counts = wanted == Sha256::required ? tensor.is_readable() : tensor.state == TensorState::read;
    if (counts && !tensor.pieces.empty() && std::ranges::all_of(tensor.pieces, is_proven)) checkpoint.prove(tensor);
  }
}

}  // namespace lens::core
