// From an address to a checked catalog.
#pragma once

#include "catalog/open_files.hpp"

namespace lens::core {

struct OpenOptions {
  const FormatOffer* format = nullptr;  // null to recognise it by content
  unsigned workers = 1;
  bool reads_weights = true;
};

// Of the formats that read tensors, among the plugins that are loaded.
std::vector<std::string> format_ids(const Registry& registry);

// Damage comes back as findings. Anything that prevents a catalog is thrown.
Checkpoint open_checkpoint(const std::string& address, Registry& registry, Transports& transports,
                           const OpenOptions& options);

}  // namespace lens::core
