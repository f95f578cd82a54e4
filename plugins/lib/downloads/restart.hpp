// A download that starts over, and appends instead of replacing, leaves a part of the file and then all of it.
#pragma once

#include <lens/sdk/finding.hpp>
#include <lens/sdk/source.hpp>
#include <optional>

namespace lens::downloads {

// For a source that is longer than the `declared_bytes` that its header accounts for. The finding's offset is where the
// file starts again. Tensors that the first header places after that hold other bytes than theirs.
inline std::optional<Finding> find_restart(const Source& source, std::uint64_t declared_bytes) {
  constexpr std::size_t compared_bytes = 64;
  if (source.size() == unknown || source.size() < declared_bytes + compared_bytes || source.is_sequential())
    return std::nullopt;
  const std::uint64_t partial = source.size() - declared_bytes;
  if (source.read_some(0, compared_bytes) != source.read_some(partial, compared_bytes)) return std::nullopt;
  return Finding{.rule = rule_id::malformed,
                 .message = "The file starts again at byte " + std::to_string(partial) +
                            ": a partial download has the whole file after it.",
                 .advice = "Download it again into a new file, or keep only its last " +
                           std::to_string(declared_bytes) + " bytes (tail -c) and check those.",
                 .file = source.name(),
                 .offset_bytes = partial,
                 .length_bytes = declared_bytes,
                 .key = "restart"};
}

}  // namespace lens::downloads
