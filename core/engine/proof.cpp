#include "engine/proof.hpp"

#include <filesystem>

#include "scan/scan.hpp"
#include "support/text.hpp"

namespace lens::core {

void Proof::verify(Checkpoint& checkpoint, bool has_read_weights) {
  const bool is_to_seal = run_.options.seals && has_read_weights;
  const auto lacks_hash = [](const Tensor& tensor) {
    return tensor.selected && tensor.is_readable() && !tensor.is_alias() && tensor.hash->empty();
  };
  if (has_read_weights && (is_sealed() || is_to_seal) && std::ranges::any_of(checkpoint.tensors, lacks_hash))
    scan(checkpoint, run_.hashers(), run_.workers());
  bool is_broken = false, needs_seal = true;
  for (const Seal& seal : std::exchange(seals_, {})) {
    const SealMatch match = verify_seal(seal, checkpoint, run_.options.selection, has_read_weights);
    is_broken |= match == SealMatch::broken;
    // A run that leaves tensors out would replace their hashes with none.
    if (seal.scope == Seal::Scope::same)
      needs_seal = match == SealMatch::broken || (match == SealMatch::lacking && checkpoint.coverage().unselected == 0);
  }
  if (has_read_weights) verify_sha256(checkpoint, run_.options.sha256, run_.registry, run_.workers());
  if (!is_to_seal || !needs_seal || !run_.workers().cluster.is_first()) return;
  path_ = seal_path_of(checkpoint);
  if (!is_broken) new_seal_ = make_seal(checkpoint);
}

void Proof::write_seal(Checkpoint& checkpoint) {
  const std::string path = std::exchange(path_, {});
  if (path.empty()) return;
  try {
    if (!new_seal_) {
      throw unsupported(fmt::format(
          "{} is not sealed again, because it has changed since it was. If that was meant, delete {} first.",
          checkpoint.target, listed(checkpoint.seals)));
    }
    // A link came with the checkpoint, and may lead anywhere.
    if (std::error_code absent; std::filesystem::is_symlink(path, absent))
      throw unsupported(fmt::format("{} is a link, and is not written through. Delete it, and seal again.", path));
    // The Trainer deletes the saves whose folders have the oldest times, so a seal must not make one look new.
    const std::filesystem::path folder = std::filesystem::path(path).replace_filename(".");
    std::error_code ignored;
    const auto time = std::filesystem::last_write_time(folder, ignored);
    Output out(path);
    new_seal_->write(out, {});
    out.commit();
    if (!ignored) std::filesystem::last_write_time(folder, time, ignored);
    checkpoint.written_seal = path;
  } catch (const Error& error) {
    throw_if_cancelled();
    checkpoint.add_failure(error);
  }
  new_seal_.reset();
}

}  // namespace lens::core
