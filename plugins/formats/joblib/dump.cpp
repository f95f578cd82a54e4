#include "formats/joblib/dump.hpp"

#include <fmt/core.h>

#include "formats/joblib/stream.hpp"
#include "lib/ndarray/objects.hpp"
#include "lib/pickle/opcodes.hpp"
#include "lib/pickle/start.hpp"
#include "lib/pth/payloads.hpp"
#include "lib/pth/saves.hpp"
#include "lib/torch/numpy.hpp"

namespace joblib {
namespace {

class Dump {
 public:
  Dump(const lens::Source& file, std::string_view head, lens::Catalog& catalog)
      : file_(file),
        head_(head),
        catalog_(catalog),
        compression_(find_compression(head)),
        objects_(compression_ != nullptr),
        arrays_(catalog) {}

  void describe() {
    const lens::Storage storage = compression_ != nullptr ? load_compressed() : load_plain();
    const lens::Source content = storage.source;
    const bool is_unsafe = check_imports(content);
    const std::optional<lens::Error>& failure = objects_.failure();
    if (failure && failure->status() == LENS_UNSUPPORTED) {
      // Damage can look like anything, and a refusal must not hide what was found.
      if (damage_) return catalog_.add(*damage_);
      if (!is_unsafe) throw lens::Error(*failure);
      return arrays_.add_unread("tensor", failure->what());
    }
    if (!damage_ && failure) damage_ = damage_of_pickle(*failure);
    objects_.add_to(arrays_, storage, "");
    if (compression_ != nullptr) catalog_.add_fact("compression", fmt::format(R"("{}")", compression_->name));
    pth::add_metadata(objects_.root(), catalog_);
    if (damage_) return report_damage();
    objects_.judge_save(content, catalog_);
    note_rest(content);
  }

 private:
  lens::Storage load_plain() {
    load(file_);
    return {file_, 0, file_.size()};
  }

  lens::Storage load_compressed() {
    Stream stream(file_, *compression_);
    load(stream.forwards());
    const lens::Source content = stream.finish();
    damage_ = stream.damage();
    if (!damage_) pth::Payloads(catalog_).add_rest(file_, stream.consumed_bytes());
    if (damage_ || !compression_->has_checksum(head_)) return {content, 0, content.size()};
    // The stream's own checksum has proven the content. This one proves that the scan sees the same.
    return {content, 0, content.size(), LENS_CHECKSUM_CRC32, stream.crc()};
  }

  void load(const lens::Source& source) {
    pickle::Input input(source, 0);
    objects_.load(input, [this](const pickle::Node& object, pickle::Input& rest) { take_array(object, rest); });
    end_offset_ = input.position();
    try {
      const char next = objects_.failure() ? '\0' : static_cast<char>(input.byte());
      goes_on_ = next == static_cast<char>(pickle::Op::PROTO) || pickle::is_first_opcode(next);
    } catch (const pickle::EndsEarly&) {
      goes_on_ = false;
    }
  }

  // joblib writes an array's data between the opcodes, straight after the object that describes it.
  void take_array(const pickle::Node& object, pickle::Input& input) {
    if (object.callable().path().ends_with("NDArrayWrapper") &&
        object.callable().path().find("joblib.") != std::string_view::npos) {
      throw lens::unsupported(
          "its arrays are in files beside it, as joblib wrote them before 0.10. Check those .npy files.");
    }
    if (!torch::numpy::is_joblib_wrapper(object)) return;
    has_spliced_data_ = true;
    const ndarray::Dtype& dtype = objects_.dtypes().read(object.attribute("dtype"));
    if (dtype.has_objects()) return objects_.document().splice_pickle(object, input);
    if (!object.attribute("numpy_array_alignment_bytes").is(pickle::Kind::none)) input.skip(input.byte());
    const std::uint64_t count = torch::element_count(torch::read_shape(object.attribute("shape")));
    objects_.document().splice_bytes(object, input, lens::checked_multiply(count, dtype.bytes));
  }

  bool check_imports(const lens::Source& content) {
    if (objects_.check_imports(content, catalog_)) return true;
    // A refused pickle does not pass anyway, and a second copy of its objects would double what the refusal costs.
    if (!has_spliced_data_ || (objects_.failure() && objects_.failure()->status() == LENS_UNSUPPORTED)) return false;
    // pickle.load takes the first array's data for opcodes. In an honest file it fails there at once.
    ndarray::Objects plain(compression_ != nullptr);
    pickle::Input input(content, 0);
    plain.load(input);
    content.rest();
    return plain.check_imports(content, catalog_);
  }

  [[nodiscard]] lens::Finding damage_of_pickle(const lens::Error& failure) const {
    const bool is_cut = objects_.ends_early();
    if (compression_ != nullptr) {
      return {
          .rule = is_cut ? lens::rule_id::truncated : lens::rule_id::malformed,
          .message = fmt::format("the {} stream is whole, but in its content {}", compression_->name, failure.what()),
          .file = file_.name()};
    }
    if (!is_cut) return {lens::rule_id::malformed, failure.what(), "", {}, file_.name(), end_offset_ - 1};
    return {.rule = lens::rule_id::truncated,
            .message = fmt::format("the file ends at byte {}, inside its pickle", file_.size()),
            .file = file_.name(),
            .offset_bytes = file_.size()};
  }

  void report_damage() {
    ndarray::Names names = arrays_.take_names();
    // A decoder notices damage only some way after it, so nothing that it gave can be trusted.
    const bool is_all_suspect = compression_ != nullptr && damage_->offset_bytes == 0;
    damage_->tensors = std::move(is_all_suspect ? names.all : names.lost);
    if (objects_.failure()) damage_->message += ". Any later arrays are lost with their names";
    catalog_.add(*damage_);
  }

  void note_rest(const lens::Source& content) {
    if (!goes_on_) return pth::Payloads(catalog_).add_rest(content, end_offset_);
    arrays_.add_unread(
        fmt::format("(from byte {})", end_offset_),
        "the file holds several pickles in a row, and only the first is read. Save each to a file of its own");
  }

  lens::Source file_;
  std::string_view head_;
  lens::Catalog& catalog_;
  const Compression* compression_;
  ndarray::Objects objects_;
  ndarray::Arrays arrays_;
  std::optional<lens::Finding> damage_;
  std::uint64_t end_offset_ = 0;  // where the pickle ends or breaks, in the content
  bool goes_on_ = false;          // with another pickle
  bool has_spliced_data_ = false;
};

}  // namespace

void describe_dump(const lens::Source& file, std::string_view head, lens::Catalog& catalog) {
  Dump(file, head, catalog).describe();
}

}  // namespace joblib
