// The format of torch.save before version 1.6: five pickles in a row, then the storages.
#pragma once

#include "lib/pickle/document.hpp"
#include "lib/pth/storages.hpp"

namespace pth {

bool has_legacy_magic(std::string_view head);

struct LegacyFile {
  pickle::Document document;
  const pickle::Node* root = nullptr;  // set once its pickle has been read, even if `load` fails later
  Storages storages;                   // those that are whole
  std::uint64_t expected_bytes = 0;

  void load(const lens::Source& source);
};

void describe_legacy(const lens::Source& source, lens::Catalog& catalog);

// What pickle.dump writes.
void describe_plain_pickle(const lens::Source& source, lens::Catalog& catalog);

}  // namespace pth
