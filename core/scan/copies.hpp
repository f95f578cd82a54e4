// Reads a tensor together with its copies, and holds them against it.
#pragma once

#include <functional>

#include "scan/tensor_reader.hpp"

namespace lens::core {

// Gets the first element that differs in each read, on any thread.
using ReportDifference = std::function<void(std::size_t copy, std::uint64_t element)>;

std::shared_ptr<const Reader> comparing_reader(const Tensor& tensor, StorageScans& storages, ReportDifference report);

}  // namespace lens::core
