#include "verify/sha256.hpp"

#include <set>

#include "io/read_ahead.hpp"
#include "scan/reading.hpp"
#include "scan/wire.hpp"
#include "support/monitor.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::size_t step_bytes = 256 << 10;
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

// The hash of the content, or that of Git's blob if it is the expected one. A store does not say which it gives.
std::string digest_of(FileSource& file, const DigestOffer& offer, Progress& progress) {
  Digest content(offer), blob(offer);
  blob.add(fmt::format("blob {}", file.size()) + '\0');
  Buffer buffer;
  for (std::uint64_t done = 0; done < file.size(); done += step_bytes) {
    const std::size_t count = file.read_some(done, buffer.reserve(step_bytes), step_bytes);
    const std::string_view bytes(reinterpret_cast<const char*>(buffer.data()), count);
    content.add(bytes);
    if (file.size() <= max_git_blob_bytes) blob.add(bytes);
    progress.advance(count);
  }
  return blob.finish() == file.expected_sha256() ? std::string(file.expected_sha256()) : content.finish();
}

std::vector<std::string> digests_of(const std::vector<FileSource*>& files, const DigestOffer& digest,
                                    unsigned workers) {
  std::vector<Need> needs;
  std::uint64_t total = 0;
  for (FileSource* file : files) {
    const auto start = static_cast<double>(total);
    total += file->size();
    if (file->is_remote()) needs.push_back({{file, 0, file->size()}, file, start, static_cast<double>(total), false});
  }
  // Remote files are fetched one after the other, so only one can be hashed at a time.
  if (!needs.empty()) workers = 1;
  const ReadAhead read_ahead(std::move(needs), fetch_budget_bytes, workers);
  Progress progress(total);
  std::vector<std::string> digests(files.size());
  parallel_for(files.size(), workers, [&](std::size_t i) { digests[i] = digest_of(*files[i], digest, progress); });
  for (const FileSource* file : files) file->check_unchanged();
  return digests;
}

std::vector<std::string> digests_in_shares(const std::vector<FileSource*>& files, const DigestOffer& digest,
                                           const Workers& workers) {
  std::vector<std::uint64_t> sizes;
  for (const FileSource* file : files) sizes.push_back(file->size());
  const std::vector<unsigned> owners = assign_to_ranks(sizes, workers.cluster.size());
  std::vector<std::size_t> share;
  std::vector<FileSource*> own_files;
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

}  // namespace

void verify_sha256(Checkpoint& checkpoint, const DigestOffer& sha256, const Workers& workers) {
  std::vector<FileSource*> files = checkpoint.open->targets.open_files();
  // A cut file needs no second proof.
  const auto is_cut = [&](const FileSource* file) {
    return std::ranges::any_of(checkpoint.findings, [&](const Finding& finding) {
      return finding.rule == rule_id::truncated && finding.file == file->name();
    });
  };
  std::erase_if(files, [](const FileSource* file) { return file->expected_sha256().empty(); });
  if (files.empty()) {
    return checkpoint.add_failure(unsupported(fmt::format(
        "no SHA-256 is known for {}. The Hub, its local cache and Megatron's integrity.json give one; for other "
        "checkpoints use --manifest.",
        checkpoint.target)));
  }
  std::set<std::string_view> known;
  for (const FileSource* file : files) known.insert(file->name());
  for (const Tensor& tensor : checkpoint.tensors) {
    for (const Piece& piece : tensor.pieces) {
      const std::string_view name = piece.storage->declared().source->name();
      if (known.insert(name).second)
        checkpoint.add_failure(unsupported(fmt::format("no SHA-256 is known for {}. Use --manifest for it.", name)));
    }
  }
  std::erase_if(files, is_cut);
  const std::vector<std::string> digests = digests_in_shares(files, sha256, workers);
  std::unordered_set<const FileSource*> proven;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (digests[i] == files[i]->expected_sha256()) {
      proven.insert(files[i]);
      checkpoint.proven_files.emplace_back(files[i]->name());
      continue;
    }
    checkpoint.findings.push_back(
        {.rule = rule_id::checksum_mismatch,
         .message = fmt::format("the file's SHA-256 is {}, and should be {}", digests[i], files[i]->expected_sha256()),
         .file = std::string(files[i]->name()),
         .offset = 0,
         .length = files[i]->size(),
         .key = "sha256:" + digests[i]});
  }
  std::uint64_t proven_bytes = 0;
  for (const Tensor& tensor : checkpoint.tensors) {
    const auto is_proven = [&](const Piece& piece) {
      return proven.contains(piece.storage->declared().in_file().file);
    };
    if (tensor.is_readable() && !tensor.is_alias() && !tensor.pieces.empty() &&
        std::ranges::all_of(tensor.pieces, is_proven)) {
      proven_bytes += tensor.stored_bytes();
    }
  }
  checkpoint.bytes_checksummed = std::max(checkpoint.bytes_checksummed, proven_bytes);
}

}  // namespace lens::core
