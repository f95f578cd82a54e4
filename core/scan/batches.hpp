// What one worker takes from the queue at a time.
#pragma once

#include <span>

#include "scan/worker.hpp"

namespace lens::core {

// One piece of work, all that lie in one compressed stream, or many small ones.
using Batch = std::span<const Work>;

std::vector<Batch> batches_of(const std::vector<Work>& work);

// The first few of a batch of small ones.
Batch next_to_preload(Batch batch);

// Reads one side's tensors of those at once, if they lie close together in one file.
void preload(const Checkpoint& checkpoint, Batch batch, std::size_t side, ReadSpace& space);

}  // namespace lens::core
