#include "formats/numpy/npy.hpp"

#include <fmt/core.h>

#include <lens/sdk/export.hpp>

#include "formats/numpy/header.hpp"
#include "lib/ndarray/objects.hpp"
#include "lib/pth/payloads.hpp"

namespace npy {
namespace {

constexpr std::size_t max_arrays_in_a_row = 100'000;

class ArrayFile {
 public:
  ArrayFile(const lens::Source& file, lens::Catalog& catalog)
      : file_(file), catalog_(catalog), arrays_(catalog), region_{{file, 0, file.size()}} {}

  void describe() {
    for (std::size_t count = 0; add_next(count); ++count) {
      lens::throw_if_cancelled();
      if (offset_ == file_.size()) return;
      if (!magic.starts_with(file_.read_some(offset_, magic.size()))) {
        return pth::Payloads(catalog_).add_rest(file_, offset_);
      }
      if (count + 1 == max_arrays_in_a_row) {
        throw lens::unsupported("it holds more arrays in a row than the limit of 100,000. Save them with np.savez.");
      }
    }
  }

 private:
  // False if nothing can follow.
  bool add_next(std::size_t position) {
    const std::string name = position == 0 ? "tensor" : fmt::format("tensor#{}", position + 1);
    std::optional<Header> header;
    try {
      header = read_header(file_, offset_);
    } catch (const lens::Error& error) {
      if (error.status() != LENS_DAMAGED) throw;
      arrays_.add_lost(name);
      return report(lens::rule_id::malformed,
                    fmt::format("the array at byte {} cannot be read: {}", offset_, error.what()), offset_);
    }
    if (!header) {
      arrays_.add_lost(name);
      return report(lens::rule_id::truncated, fmt::format("the file ends at byte {}, inside a header", file_.size()),
                    file_.size());
    }
    if (header->dtype.has_objects()) return add_objects(position == 0 ? "" : name, header->data_offset);
    arrays_.add(name, header->array(), region_);
    offset_ = header->end_offset;
    return offset_ <= file_.size() ||
           report(lens::rule_id::truncated, fmt::format("the file ends at byte {} of {}", file_.size(), offset_),
                  file_.size(), offset_ - file_.size());
  }

  bool add_objects(const std::string& prefix, std::uint64_t data_offset) {
    ndarray::Objects objects(false);
    pickle::Input input(file_, data_offset);
    objects.load(input);
    objects.check_imports(file_, catalog_);
    const std::optional<lens::Error>& failure = objects.failure();
    if (failure && failure->status() == LENS_UNSUPPORTED) {
      arrays_.add_unread(prefix.empty() ? "tensor" : prefix, failure->what());
      return false;
    }
    objects.add_to(arrays_, region_.storage, prefix);
    offset_ = input.position();
    if (!failure && prefix.empty() && offset_ == file_.size()) objects.judge_save(file_, catalog_);
    if (!failure) return true;
    if (!objects.ends_early()) return report(lens::rule_id::malformed, failure->what(), offset_);
    return report(lens::rule_id::truncated, fmt::format("the file ends at byte {}, inside its pickle", file_.size()),
                  file_.size());
  }

  bool report(const char* rule, std::string message, std::uint64_t offset, std::uint64_t length = lens::unknown) {
    catalog_.add(lens::Finding{rule, std::move(message), "", arrays_.take_names().lost, file_.name(), offset, length});
    return false;
  }

  lens::Source file_;
  lens::Catalog& catalog_;
  ndarray::Arrays arrays_;
  ndarray::Region region_;
  std::uint64_t offset_ = 0;
};

}  // namespace

void describe_arrays(const lens::Source& file, lens::Catalog& catalog) { ArrayFile(file, catalog).describe(); }

}  // namespace npy
