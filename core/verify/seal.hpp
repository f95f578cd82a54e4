// A seal is a manifest that lies with its checkpoint, and also covers the bytes that are in no tensor.
#pragma once

#include "catalog/classify.hpp"
#include "catalog/open_files.hpp"
#include "verify/manifest_file.hpp"

namespace lens::core {

struct Seal {
  // How what it seals stands to the checkpoint.
  enum class Scope { same, part, whole_folder };

  std::string name;  // safe to print
  Scope scope;
  std::string folder;   // from the checkpoint's, with its slash
  std::string subject;  // the printable name of the file that it is named after, if any
  ManifestFile content = {};
};

// Those of a checkpoint, of its parts, and of the folder that a lone file lies in. One that cannot be read gives the
// checkpoint a failure.
std::vector<Seal> find_seals(Checkpoint& checkpoint);

enum class SealMatch {
  broken,
  lacking,  // nothing has changed, but there is more to be sealed
  whole
};

// Adds findings, and counts what is proven. Of the tensors, it judges those that have a hash.
SealMatch verify_seal(const Seal& seal, Checkpoint& checkpoint, const Selection& selection, bool has_read_weights);

// Of a local checkpoint whose tensors have their hashes.
std::string seal_path_of(const Checkpoint& checkpoint);
ManifestFile make_seal(const Checkpoint& checkpoint);

// What `make_seal` and `verify_seal` share.
std::string checksum_of(FileSource& file, const ManifestFile::Ranges& ranges);
std::optional<ManifestFile::Start> start_of(const Tensor& tensor,
                                            const std::map<const FileSource*, std::size_t>& files);
// The path of each open file from the checkpoint's folder. That of a target that is a file is empty.
std::map<std::string, FileSource*> files_by_path(const Checkpoint& checkpoint);

}  // namespace lens::core
