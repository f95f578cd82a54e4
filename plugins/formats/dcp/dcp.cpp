// Torch Distributed Checkpoints. docs/formats/dcp.md says what is read.
#include <fmt/core.h>

#include <algorithm>

#include <lens/sdk/export.hpp>

#include "formats/dcp/hugging_face.hpp"
#include "formats/dcp/megatron.hpp"
#include "formats/dcp/metadata.hpp"
#include "formats/dcp/saves.hpp"
#include "formats/dcp/steps.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/pickle/input.hpp"
#include "lib/torch/census.hpp"
#include "lib/torch/item.hpp"
#include "lib/zip/zip.hpp"

namespace dcp {
namespace {

struct Found {
  Folder folder;
  std::string iteration = {};    // the subfolder that a Megatron run's tracker names
  bool has_bad_tracker = false;  // it names none, so that is the latest
  bool is_hugging_face = false;
};

bool has_shards(const Folder& folder) { return std::ranges::any_of(folder.files(), hugging_face::is_shard); }

std::optional<Found> find_iteration(const Folder& run) {
  const auto tracker = run.guess(megatron::tracker_name);
  if (!tracker) return std::nullopt;
  if (const auto iteration = megatron::named_iteration(*tracker)) {
    const Folder latest = run.below(*iteration);
    // verl has a tracker of the same name for folders of its own.
    const auto is_verl_step = [](const std::string& name) { return name.starts_with("global_step_"); };
    const bool is_gone = run.is_listed() && latest.files().empty() && latest.folders().empty() &&
                         !file_names::has_weights(run) && std::ranges::none_of(run.folders(), is_verl_step);
    if (is_gone || holds_save(latest)) return Found{latest, *iteration};
    return std::nullopt;
  }
  std::string last;
  for (const std::string& name : run.folders()) {
    if (megatron::is_iteration(name)) last = std::max(last, name);
  }
  if (last.empty() || !holds_save(run.below(last))) return std::nullopt;
  return Found{run.below(last), last, true};
}

std::optional<Found> find_checkpoint(const Folder& top) {
  if (holds_save(top)) return Found{top};
  if (has_shards(top)) return Found{.folder = top, .is_hugging_face = true};
  // Consolidated files hold the same weights as sharded/, and they are what gets loaded.
  if (top.has_folder("sharded") && !file_names::has_weights(top)) {
    const Folder sharded = top.below("sharded");
    if (has_shards(sharded)) return Found{.folder = sharded, .is_hugging_face = true};
  }
  return find_iteration(top);
}

// A bytes item that is handed to the format of torch.save has the name of the data file around it.
bool is_one_object(const lens::Target& target) {
  if (!target.head().starts_with(zip::local_signature)) return false;
  const auto end = zip::find_end(target.source());
  if (!end || end->end_offset != target.source().size() ||
      end->directory_offset + end->directory_bytes != end->records_offset) {
    return false;
  }
  try {
    torch::read_item(target.source());
    return false;
  } catch (const lens::Error& error) {
    if (!pickle::is_about_content(error)) throw;
    return true;
  }
}

void add_plan(Plan plan, const Folder& folder, lens::Catalog& catalog) {
  const bool is_megatron = !plan.files.empty() && megatron::check_config(plan, folder, catalog);
  if (is_megatron) megatron::add_common_state(plan, folder);
  open_data_files(plan, folder, catalog);
  if (is_megatron) megatron::unstack(plan);
  torch::Census census;
  for (const Tensor& tensor : plan.tensors) census.add(tensor.spec.name);
  for (const Object& object : plan.objects) census.add(object.name);
  census.judge(folder.name_of(""), catalog);
  add_tensors(plan, catalog);
  add_objects(plan, folder, catalog);
  for (const lens::Finding& finding : plan.findings) catalog.add(finding);
  enter_files(plan, folder, catalog);
  if (is_megatron) megatron::add_digests(folder, catalog);
}

// A pickle or an array in an object's bytes has the data file's name too. No data file begins like either.
bool is_inside_an_object(std::string_view head) {
  return head.starts_with("\x93NUMPY") || (head.size() > 8 && head[0] == '\x80' && head[2] != '\0' && head[8] != '{');
}

void describe_file(const lens::Target& target, lens::Catalog& catalog) {
  const std::string name = target.file_name();
  if (!name.ends_with(metadata_name) && !begins_like_metadata(target.head())) {
    throw lens::unsupported(fmt::format("{} {}. Name the checkpoint's folder instead.", target.name(),
                                        name.ends_with(data_suffix)
                                            ? "is one data file of a distributed checkpoint, and has no names or shapes"
                                            : "is not the metadata of a distributed checkpoint"));
  }
  const Folder folder(target);
  add_plan(rank_of(name, metadata_name) ? read_save(folder, catalog) : read_metadata(target.source()), folder, catalog);
}

void enter_run(const Folder& run, const Found& found, lens::Catalog& catalog) {
  catalog.add_file(megatron::tracker_name, LENS_FILE_PART);
  for (const std::string& other : run.folders()) {
    if (!megatron::is_iteration(other) || other == found.iteration) continue;
    catalog.add_file(other, LENS_FILE_ALTERNATIVE, fmt::format("{} is the iteration to load", found.iteration));
  }
  if (!found.has_bad_tracker) return;
  catalog.add(lens::Finding{.rule = lens::rule_id::malformed,
                            .message = "the file holds neither an iteration's number nor 'release', so Megatron stops",
                            .advice = "Write the number of the latest whole iteration into it.",
                            .file = run.name_of(megatron::tracker_name)});
}

void describe_folder(const lens::Target& target, lens::Catalog& catalog) {
  const Folder top(target);
  const auto found = find_checkpoint(top);
  if (!found) {
    // If the store refused the guesses, that is the cause, and this throws it.
    if (const auto metadata = top.open(metadata_name)) return add_plan(read_metadata(*metadata), top, catalog);
    throw lens::unsupported(target.name() + " has neither .metadata nor .distcp files. Name the folder of one save.");
  }
  const Folder& folder = found->folder;
  if (!found->iteration.empty()) {
    enter_run(top, *found, catalog);
    if (!holds_save(folder)) {
      return catalog.add(lens::Finding{
          .rule = lens::rule_id::missing_shard,
          .message = fmt::format("{} names {}, which is absent or empty", megatron::tracker_name, found->iteration),
          .advice = "Restore that folder, or write the number of an iteration that exists into the file.",
          .file = top.name_of(found->iteration)});
    }
    // As a folder of its own, so that what else lies in it is read as if it had been named.
    if (folder.is_listed() && !file_names::has_index(folder))
      return catalog.adopt(catalog.open_folder(found->iteration));
  }
  add_plan(found->is_hugging_face ? hugging_face::read_shards(folder, catalog) : read_save(folder, catalog), folder,
           catalog);
}

struct Dcp {
  static constexpr const char* id = "dcp";
  static constexpr const char* description = "A Torch Distributed Checkpoint, read in place";
  static constexpr std::array file_types{
      lens::FileType{LENS_TYPE_PIECE, "*.distcp"},
      lens::FileType{LENS_TYPE_MARKER, ".metadata metadata.json __0_0.distcp latest_checkpointed_iteration.txt"},
      lens::FileType{LENS_TYPE_SUPPORT, "integrity.json"}};

  static std::uint32_t probe(const lens::Target& target) {
    if (target.is_folder()) {
      const Folder top(target);
      // A folder with an index holds what the index lists.
      return !file_names::has_index(top) && find_checkpoint(top) ? LENS_MATCH_LIKELY : LENS_MATCH_NONE;
    }
    if (begins_like_metadata(target.head())) return LENS_MATCH_CERTAIN;
    const std::string name = target.file_name();
    if (name.ends_with(data_suffix)) {
      return is_one_object(target) || is_inside_an_object(target.head()) ? LENS_MATCH_NONE : LENS_MATCH_CERTAIN;
    }
    return name == metadata_name || rank_of(name, metadata_name) ? LENS_MATCH_POSSIBLE : LENS_MATCH_NONE;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    if (target.is_folder()) return describe_folder(target, catalog);
    describe_file(target, catalog);
  }
};

}  // namespace
}  // namespace dcp

LENS_PLUGIN("dcp", "Reads Torch Distributed Checkpoints", lens::format<dcp::Dcp>())
