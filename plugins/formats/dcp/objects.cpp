#include "formats/dcp/steps.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <tuple>

#include <lens/vocabulary/metadata.hpp>

#include "formats/dcp/metadata.hpp"
#include "formats/dcp/progress.hpp"
#include "lib/codecs/codecs.hpp"
#include "lib/codecs/memory_source.hpp"
#include "lib/torch/outline.hpp"
#include "lib/torch/unsafe.hpp"
#include "lib/torch/walk.hpp"
#include "lib/zip/zip.hpp"

namespace dcp {
namespace {

// Neighbouring objects are fetched together, up to this size. A larger one is read in place.
constexpr std::uint64_t run_bytes = 1 << 20;
// A rank writes its objects in a row, so each file has one run unless they are large.
constexpr std::size_t spare_remote_runs = 256;
constexpr std::uint64_t max_remote_bytes = 256 << 20;
// A longer member is read in place, since its objects need memory too. A remote one would be fetched twice.
constexpr std::uint64_t max_held_bytes = max_remote_bytes;
constexpr std::uint64_t max_decoded_bytes = 1 << 30;

struct Inspection {
  Object* object;
  std::vector<lens::Finding> findings = {};
  std::vector<Scalar> scalars = {};
  std::string outline = {};
  std::optional<lens::Source> with_tensors = std::nullopt;
};

using Run = std::span<Inspection>;

std::uint64_t length_of(Run run) { return run.back().object->item.end() - run.front().object->item.offset_bytes; }

std::vector<Run> runs_of(std::vector<Inspection>& inspections) {
  std::vector<Run> runs;
  for (Inspection& inspection : inspections) {
    const Item& item = inspection.object->item;
    const Item* last = runs.empty() ? nullptr : &runs.back().back().object->item;
    if (last != nullptr && last->file == item.file && last->end() == item.offset_bytes &&
        length_of(runs.back()) + item.length_bytes <= run_bytes) {
      runs.back() = Run(runs.back().data(), runs.back().size() + 1);
    } else {
      runs.emplace_back(&inspection, 1);
    }
  }
  return runs;
}

void drop_runs_past_remote_limits(std::vector<Run>& runs, const Plan& plan) {
  std::size_t runs_left = plan.files.size() + spare_remote_runs;
  std::uint64_t bytes_left = max_remote_bytes;
  std::erase_if(runs, [&](Run run) {
    if (!plan.files[run.front().object->item.file].source->is_remote()) return false;
    if (runs_left > 0 && length_of(run) <= bytes_left) {
      --runs_left;
      bytes_left -= length_of(run);
      return false;
    }
    for (Inspection& inspection : run) {
      inspection.object->unread_reason = fmt::format(
          "this Python object may hold tensors, but remote ones are read only up to {} MiB, in one request per file "
          "and {} more. Check a local copy, or leave it out with --exclude",
          max_remote_bytes >> 20, spare_remote_runs);
    }
    return true;
  });
}

// The frame does not declare its size, and a ZIP is read from its end.
lens::Source decompress(const lens::Source& stored) {
  const ScopedDecoder stream{stored.decode(codecs::zstd())};
  std::uint64_t size = 0;
  std::string block(16 << 10, '\0');
  while (const std::size_t count = stream.source.read_some(size, block.data(), block.size())) {
    size += count;
    if (size > max_decoded_bytes) throw lens::unsupported("it decompresses to more than the limit of 1 GiB");
  }
  return stored.decode(codecs::zstd(), size);
}

class Inspector {
 public:
  Inspector(Inspection& result, const lens::Source& file) : result_(result), object_(*result.object), file_(file) {}

  // `fetched` is the stored item, if that is remote and small.
  void inspect(std::optional<std::string_view> fetched) {
    std::optional<lens::Source> archive;
    try {
      // A copy in memory spares the format that reads a remote object's tensors a second request.
      const lens::Source stored =
          fetched ? file_.from_memory(*fetched) : file_.slice(object_.item.offset_bytes, object_.item.length_bytes);
      archive = object_.item.coding == Coding::zstd_archive ? decompress(stored) : stored;
      const bool has_tensors = archive->size() > run_bytes
                                   ? inspect_archive(*archive)
                                   : inspect_archive(codecs::MemorySource(archive->read(0, archive->size())).source());
      if (has_tensors) result_.with_tensors = archive;
    } catch (const lens::Error& error) {
      if (!pickle::is_about_content(error)) throw;
      if (error.status() == LENS_DAMAGED) {
        report(lens::rule_id::malformed, fmt::format("the object '{}' cannot be read: {}", object_.name, error.what()));
      } else {
        object_.unread_reason = error.what();
      }
    }
    if (archive) archive->rest();
  }

 private:
  // Returns whether it is to be handed to the format of torch.save, which reports whatever else it finds.
  bool inspect_archive(const lens::Source& archive) {
    const auto end = zip::find_end(archive);
    if (!end) throw lens::damaged("it is not the ZIP archive that torch.save writes");
    std::optional<codecs::MemorySource> held_pickle;
    std::optional<lens::Source> pickled;
    for (const zip::Member& member : zip::read_directory(archive, *end)) {
      if (member.method != zip::stored) throw lens::damaged("a member of its archive is compressed");
      // Storages are verified as their tensors are scanned.
      if (member.name.find("/data/") != std::string::npos) continue;
      if (member.stored_bytes > max_decoded_bytes) throw lens::unsupported("it is above the limit of 1 GiB");
      const bool is_pickle = member.name.ends_with("/data.pkl");
      std::optional<codecs::MemorySource> held_other;
      const lens::Source content = member.stored_bytes > max_held_bytes
                                       ? zip::open(archive, member)
                                       : (is_pickle ? held_pickle : held_other)
                                             .emplace(archive.read(zip::locate(archive, member), member.stored_bytes))
                                             .source();
      if (const std::uint32_t crc = zip::crc32(content); member.crc != 0 && crc != member.crc) {
        report(lens::rule_id::checksum_mismatch,
               fmt::format("the object '{}' is not what was saved: its CRC-32 is {:08x}, and the "
                           "file recorded {:08x}",
                           object_.name, crc, member.crc));
        result_.findings.back().key = fmt::format("{}:{:08x}", object_.name, crc);
        return false;
      }
      if (is_pickle) pickled = content;
    }
    if (!pickled) throw lens::damaged("its archive has no data.pkl");
    return inspect_pickle(*pickled);
  }

  bool inspect_pickle(const lens::Source& source) {
    pickle::Document document(pickle::limits_for(object_.item.coding == Coding::zstd_archive));
    try {
      pickle::Input input(source, 0);
      const pickle::Node& root = document.load(input);
      if (!object_.is_repeat) {
        result_.scalars = progress_in(object_.name, root);
        if (!torch::find_tensors(document, root).empty()) return true;
        result_.outline = torch::outline(document, root, object_.name).state;
      }
    } catch (const lens::Error&) {
      check_imports(document, source);
      throw;
    }
    check_imports(document, source);
    return false;
  }

  void check_imports(const pickle::Document& document, const lens::Source& source) {
    const std::string subject = fmt::format("the object '{}'", object_.name);
    if (auto finding = unsafe_finding(torch::unsafe_imports(document, source), subject, file_.name())) {
      result_.findings.push_back(std::move(*finding));
    }
  }

  void report(const char* rule, std::string message) {
    result_.findings.push_back({.rule = rule,
                                .message = std::move(message),
                                .file = file_.name(),
                                .offset_bytes = object_.item.offset_bytes,
                                .length_bytes = object_.item.length_bytes,
                                .key = object_.name,
                                .size = static_cast<double>(object_.item.length_bytes)});
  }

  Inspection& result_;
  Object& object_;
  lens::Source file_;
};

void inspect_run(Run run, const Plan& plan) {
  const Item& first = run.front().object->item;
  const lens::Source file = *plan.files[first.file].source;
  if (!file.is_remote() || length_of(run) > run_bytes) {
    for (Inspection& inspection : run) Inspector(inspection, file).inspect(std::nullopt);
    return;
  }
  const std::string bytes = file.read(first.offset_bytes, length_of(run));
  for (Inspection& inspection : run) {
    const Item& item = inspection.object->item;
    Inspector(inspection, file)
        .inspect(std::string_view(bytes).substr(item.offset_bytes - first.offset_bytes, item.length_bytes));
  }
}

// A file that was overwritten damages all of its objects, and that is one finding.
void report(std::vector<Inspection>& inspections, Plan& plan) {
  lens::Finding* previous = nullptr;
  for (Inspection& inspection : inspections) {
    for (lens::Finding& finding : inspection.findings) {
      if (previous != nullptr && previous->rule == finding.rule && previous->file == finding.file &&
          finding.offset_bytes != lens::unknown &&
          previous->offset_bytes + previous->length_bytes == finding.offset_bytes) {
        previous->length_bytes += finding.length_bytes;
        previous->size += finding.size;
      } else {
        previous = plan.report(std::move(finding));
      }
    }
  }
}

}  // namespace

void add_objects(Plan& plan, const Folder& folder, lens::Catalog& catalog) {
  std::vector<Inspection> inspections;
  for (Object& object : plan.objects) {
    if (object.item.fault == nullptr && object.unread_reason.empty()) inspections.push_back({&object});
  }
  std::ranges::sort(inspections, {}, [](const Inspection& inspection) {
    return std::tie(inspection.object->item.file, inspection.object->item.offset_bytes);
  });
  std::vector<Run> runs = runs_of(inspections);
  drop_runs_past_remote_limits(runs, plan);
  catalog.for_each(runs.size(), [&](std::size_t i) { inspect_run(runs[i], plan); });
  report(inspections, plan);

  std::vector<Scalar> scalars;
  for (Inspection& inspection : inspections) std::ranges::move(inspection.scalars, std::back_inserter(scalars));
  add_progress(std::move(scalars), catalog);
  std::string outline;
  for (const Inspection& inspection : inspections)
    outline.append(outline.empty() || inspection.outline.empty() ? "" : ",").append(inspection.outline);
  if (!outline.empty())
    catalog.add(lens::Document{lens::document_name::state, "", folder.name_of(metadata_name), '{' + outline + '}'});
  for (const Inspection& inspection : inspections) {
    if (!inspection.with_tensors) continue;
    catalog.adopt(catalog.open_nested(*inspection.with_tensors), inspection.object->name + '.');
    inspection.with_tensors->rest();
  }
  for (const Object& object : plan.objects) {
    if (object.unread_reason.empty()) continue;
    catalog.add(lens::TensorSpec{.name = object.name, .state = LENS_TENSOR_UNDECODABLE, .note = object.unread_reason});
  }
}

}  // namespace dcp
