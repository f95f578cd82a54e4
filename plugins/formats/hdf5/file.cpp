#include "formats/hdf5/file.hpp"

#include <fmt/core.h>

#include <unordered_map>
#include <unordered_set>

#include <lens/text.hpp>

#include "formats/hdf5/datasets.hpp"
#include "formats/hdf5/walk.hpp"

namespace hdf5 {
namespace {

using lens::with_commas;

constexpr std::uint64_t smallest_user_block = 512;
constexpr std::uint64_t smallest_file_bytes = 48;
constexpr std::uint64_t old_superblock_bytes = 96;

std::string dotted(std::string path) {
  std::ranges::replace(path, '/', '.');
  return path;
}

bool is_readable_dataset(const Object& object) {
  return object.kind == Object::Kind::dataset && object.damage.empty() && object.unread_reason.empty();
}

class Description {
 public:
  Description(const File& file, std::uint64_t superblock, lens::Catalog& catalog)
      : file_(file),
        size_(file.source.size()),
        superblock_(superblock),
        header_(file.source.read_some(superblock, old_superblock_bytes)),
        catalog_(catalog),
        contents_(walk(file.source)),
        cut_(file.cut),
        tensors_(file, catalog) {}

  void add() {
    if (!cut_) find_cut();
    for (const Entry& entry : contents_.entries) check(*entry.object);
    find_overlaps();
    for (const Entry& entry : contents_.entries) add(entry);
    const std::string& version = contents_.keras_version;
    if (!version.empty() && version.size() < 32 &&
        version.find_first_not_of("0123456789.-devrctf") == std::string::npos) {
      catalog_.add_fact("keras_version", '"' + version + '"');
    }
    report();
  }

 private:
  [[nodiscard]] std::uint64_t in_file(std::uint64_t offset) const {
    return file_.offset_bytes == lens::unknown || offset >= size_ ? lens::unknown : file_.offset_bytes + offset;
  }

  [[nodiscard]] int version() const { return header_.size() > signature.size() ? header_[signature.size()] : 0; }

  // A writer sets this bit of the superblock, and clears it as it closes the file.
  [[nodiscard]] bool is_open_for_writing() const {
    const std::size_t flags_at = version() < 2 ? 20 : 11;
    return header_.size() > flags_at && (header_[flags_at] & 1) != 0;
  }

  void find_cut() {
    const std::uint64_t needed = contents_.declared_bytes;
    if (needed > size_) {
      cut_ = {.rule = lens::rule_id::truncated,
              .message = fmt::format("the file ends after {} bytes, but its superblock declares {}", with_commas(size_),
                                     with_commas(needed)),
              .length_bytes = needed - size_};
    } else if (needed == 0 && header_.size() < (version() < 2 ? old_superblock_bytes : smallest_file_bytes)) {
      cut_ = {.rule = lens::rule_id::truncated,
              .message = fmt::format("the file ends after {} bytes, in its superblock", size_)};
    } else if (needed == 0) {
      // The library reads the root group as it opens the file, so it has not said what the superblock declares.
      if (const std::uint64_t end = declared_end(); end > size_ && end != lens::unknown) {
        contents_.declared_bytes = end;
        find_cut();
      }
    }
    if (!cut_) return;
    cut_->file = file_.source.name();
    cut_->offset_bytes = file_.offset_bytes == 0 ? size_ : lens::unknown;
  }

  // The superblock's third address, if addresses have the usual 8 bytes.
  [[nodiscard]] std::uint64_t declared_end() const {
    const std::size_t width_at = version() < 2 ? 13 : 9;
    const std::size_t end_at = version() == 0 ? 40 : version() == 1 ? 44 : 28;
    std::uint64_t end = lens::unknown;
    if (version() <= 3 && header_[width_at] == 8) header_.copy(reinterpret_cast<char*>(&end), sizeof end, end_at);
    return end;
  }

  // A header with a checksum was verified before it was parsed, so a version that the library lacks is a newer one.
  [[nodiscard]] bool is_too_new(const Object& object) const {
    return object.damage.starts_with("bad version number for") && object.address < size_ &&
           file_.source.read_some(superblock_ + object.address, 4) == "OHDR";
  }

  void check(Object& object) const {
    if (is_too_new(object)) {
      object.unread_reason = "it uses a newer version of the format than this libhdf5 reads (" + object.damage + ")";
      object.damage.clear();
    }
    if (!is_readable_dataset(object)) return;
    Type& type = object.dataset.type;
    // Keras's .h5 files do not say what their one opaque type is.
    if (type.is_opaque && type.bytes == 2 && !contents_.keras_version.empty()) type.dtype = LENS_BF16;
    if (type.dtype == 0) {
      object.unread_reason = fmt::format("lens has no dtype for its HDF5 type ({}, {} bytes)", type.name, type.bytes);
      return;
    }
    object.damage = size_fault(object.dataset);
    for (const ByteRange& range : ranges_of(object.dataset)) {
      if (range.end > std::min(size_, contents_.declared_bytes))
        object.damage = "its data lies past the end of the file";
    }
  }

  void find_overlaps() {
    std::vector<std::pair<ByteRange, const Entry*>> ranges;
    std::unordered_set<const Object*> seen;
    for (const Entry& entry : contents_.entries) {
      if (!is_readable_dataset(*entry.object) || !seen.insert(entry.object.get()).second) continue;
      for (const ByteRange& range : ranges_of(entry.object->dataset)) ranges.emplace_back(range, &entry);
    }
    std::ranges::stable_sort(ranges, {}, [](const auto& range) { return range.first.offset; });
    for (std::size_t i = 1, furthest = 0; i < ranges.size(); ++i) {
      if (ranges[i].first.offset < ranges[furthest].first.end) {
        for (const std::size_t at : {i, furthest}) ranges[at].second->object->damage = "its data overlaps other data";
      }
      if (ranges[i].first.end > ranges[furthest].first.end) furthest = i;
    }
  }

  // The paths `a/b` and `a.b` must not share a name.
  std::string name_for(const std::string& path) {
    std::string name = path.empty() ? "/" : dotted(path);
    if (names_.contains(name)) name = '/' + path;
    names_.insert(name);
    return name;
  }

  void add(const Entry& entry) {
    const Object& object = *entry.object;
    if (!object.damage.empty()) {
      damaged_.push_back(&entry);
      if (object.kind != Object::Kind::group && !entry.path.empty()) add_lost(entry);
      return;
    }
    if (object.kind == Object::Kind::no_numbers)
      return catalog_.add_left_out(dotted(entry.path), "it holds no numbers");
    if (object.kind != Object::Kind::dataset && object.unread_reason.empty()) return;
    if (const std::uint64_t count = is_readable_dataset(object) ? lost_values(entry.path, object.dataset) : 0) {
      unwritten_.push_back(add_lost(entry));
      unwritten_count_ += static_cast<double>(count);
      return;
    }
    // Hard links get the same pieces, by which the host sees that they are tied.
    const bool is_shared = entry.object.use_count() > 1;
    const auto known = shared_.find(&object);
    lens::TensorSpec tensor = known != shared_.end() ? known->second : tensor_of(entry.object);
    if (is_shared) shared_.try_emplace(&object, tensor);
    tensor.name = name_for(entry.path);
    catalog_.add(tensor);
  }

  lens::TensorSpec tensor_of(const std::shared_ptr<Object>& object) {
    std::string reason = object->unread_reason;
    try {
      if (reason.empty()) return tensors_.describe({object, &object->dataset});
    } catch (const lens::Error& error) {
      if (error.status() != LENS_UNSUPPORTED) throw;
      reason = error.what();
    }
    const Type& type = object->dataset.type;
    return {.name = "",
            .dtype = type.dtype,
            .shape = object->dataset.shape,
            .dtype_name = type.dtype == 0 ? type.name : "",
            .state = LENS_TENSOR_UNDECODABLE,
            .note = reason};
  }

  std::string add_lost(const Entry& entry) {
    const Dataset& dataset = entry.object->dataset;
    lost_.push_back(name_for(entry.path));
    const bool has_shape = product(dataset.shape, dataset.type.bytes) != lens::unknown;
    catalog_.add(lens::TensorSpec{.name = lost_.back(),
                                  .dtype = dataset.type.dtype,
                                  .shape = has_shape ? dataset.shape : lens::Shape(),
                                  .state = LENS_TENSOR_LOST});
    return lost_.back();
  }

  // One finding for the file: a cut or an unfinished save explains whatever else is wrong.
  void report() {
    // Under the old superblock, some writers leave the bit set in a finished file.
    if (!cut_ && is_open_for_writing() && (version() >= 3 || !damaged_.empty() || size_ > contents_.declared_bytes)) {
      cut_ = {.rule = lens::rule_id::unfinished_save,
              .message = "the file was never closed: its writer was killed, or is still running",
              .advice = "Wait for the save to end, or go back to the previous checkpoint.",
              .file = file_.source.name()};
    }
    if (cut_) {
      std::vector<std::string> unlisted;
      for (const Entry* entry : damaged_) {
        if (entry->object->kind != Object::Kind::dataset) unlisted.push_back('/' + entry->path);
      }
      if (!unlisted.empty()) cut_->message += ". More may be lost under " + lens::listed(unlisted);
      cut_->tensors = lost_;
      if (cut_->length_bytes != lens::unknown) cut_->size = static_cast<double>(cut_->length_bytes);
      catalog_.add(*cut_);
    } else if (!damaged_.empty()) {
      report_damage();
    } else {
      report_absences();
    }
  }

  void report_absences() {
    if (!unwritten_.empty()) {
      catalog_.add(lens::Finding{
          .rule = lens::rule_id::missing_tensor,
          .message =
              fmt::format("{:.0f} values were never written: the file has their shape, but no data", unwritten_count_),
          .advice = "h5py reads them as a fill value, without a word. Save the model again, or go back one checkpoint.",
          .tensors = unwritten_,
          .file = file_.source.name(),
          .key = "unwritten",
          .size = unwritten_count_});
    }
    if (!contents_.absent_paths.empty()) {
      lens::Finding finding{
          .rule = lens::rule_id::missing_tensor,
          .message = "Keras lists it among the model's layers or weights, but the file does not hold it",
          .advice = "Get a fresh copy, or save the model again.",
          .file = file_.source.name(),
          .key = "listed"};
      std::ranges::transform(contents_.absent_paths, std::back_inserter(finding.tensors), dotted);
      catalog_.add(finding);
    }
  }

  void report_damage() {
    std::vector<std::string> faults;
    for (const Entry* entry : damaged_) {
      const bool is_start = entry->path.empty() && entry->object->kind != Object::Kind::group;
      faults.push_back(fmt::format("{} ({})", is_start ? "the superblock or the root group" : '/' + entry->path,
                                   entry->object->damage));
    }
    const std::uint64_t address = damaged_.front()->object->address;
    catalog_.add(
        lens::Finding{.rule = lens::rule_id::malformed,
                      .message = fmt::format("the HDF5 metadata is damaged at {}{}", lens::listed(faults),
                                             contents_.is_abandoned ? ". The rest of the file was not examined" : ""),
                      .tensors = lost_,
                      .file = file_.source.name(),
                      .offset_bytes = in_file(address == root_address ? superblock_ : superblock_ + address),
                      .key = "metadata",
                      .size = static_cast<double>(damaged_.size())});
  }

  const File& file_;
  std::uint64_t size_;
  std::uint64_t superblock_;
  std::string header_;
  lens::Catalog& catalog_;
  Contents contents_;
  std::optional<lens::Finding> cut_;
  Tensors tensors_;
  std::unordered_map<const Object*, lens::TensorSpec> shared_;
  std::unordered_set<std::string> names_;
  std::vector<const Entry*> damaged_;
  std::vector<std::string> lost_;
  std::vector<std::string> unwritten_;  // those of them that only lack data
  double unwritten_count_ = 0;
};

}  // namespace

std::optional<std::uint64_t> find_superblock(const lens::Source& source) {
  for (std::uint64_t offset = 0; offset < source.size(); offset = std::max(2 * offset, smallest_user_block)) {
    const std::string bytes = source.read_some(offset, signature.size());
    if (bytes == signature) return offset;
    if (bytes.size() < signature.size()) break;
  }
  return std::nullopt;
}

void describe_file(const File& file, lens::Catalog& catalog) {
  if (file.source.size() == lens::unknown) {
    throw lens::unsupported(file.source.name() + " holds HDF5 in a stream of unknown length. Decompress it first.");
  }
  if (const auto superblock = find_superblock(file.source)) return Description(file, *superblock, catalog).add();
  if (file.cut) return catalog.add(*file.cut);
  const bool is_cut = signature.starts_with(file.source.read_some(0, signature.size()));
  catalog.add(
      lens::Finding{.rule = is_cut ? lens::rule_id::truncated : lens::rule_id::malformed,
                    .message = is_cut ? "the file ends in its HDF5 signature" : "the HDF5 signature is overwritten",
                    .file = file.source.name(),
                    .offset_bytes = is_cut && file.offset_bytes == 0 ? file.source.size() : file.offset_bytes});
}

}  // namespace hdf5
