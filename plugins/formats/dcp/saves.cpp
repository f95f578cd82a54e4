#include "formats/dcp/saves.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "formats/dcp/metadata.hpp"
#include "lib/zip/zip.hpp"

namespace dcp {
namespace {

constexpr std::size_t head_bytes = 64;
constexpr std::uint32_t max_ranks = 200'000;
constexpr std::string_view first_data_name = "__0_0.distcp";
// A rank with nothing to save leaves an empty file, or an empty safetensors header.
constexpr std::uint64_t max_idle_file_bytes = 128;

std::string rank_metadata_name(std::uint32_t rank) { return fmt::format("__{}{}", rank, metadata_name); }

// Some servers answer every name with a page.
bool begins_like_data(std::string_view head) {
  return head.starts_with(zip::local_signature) || head.starts_with("\x28\xB5\x2F\xFD") || head.find("{\"") == 8;
}

// A rank's data file proves that it took part, even if its metadata is gone.
std::uint32_t count_ranks(const Folder& folder) {
  std::uint32_t count = 0;
  if (!folder.is_listed()) {
    while (count <= max_ranks && folder.guess(rank_metadata_name(count))) ++count;
    return count;
  }
  bool has_metadata = false;
  for (const std::string& name : folder.files()) {
    const auto rank = rank_of(name, metadata_name);
    has_metadata = has_metadata || rank;
    if (const auto any = rank ? rank : rank_of(name, data_suffix)) count = std::max(count, *any + 1);
  }
  return has_metadata ? count : 0;
}

Plan read_rank(const Folder& folder, std::uint32_t rank) {
  const std::string name = rank_metadata_name(rank);
  if (const auto metadata = folder.guess(name)) return read_metadata(*metadata);
  return Plan::lost_to({.rule = lens::rule_id::missing_shard,
                        .message = fmt::format("each rank saved its own metadata, but {} is not there", name),
                        .file = folder.name_of(name)});
}

Plan read_ranks(const Folder& folder, std::uint32_t count, lens::Catalog& catalog) {
  if (count > max_ranks) {
    throw lens::unsupported(fmt::format("its files are numbered past the limit of {} ranks", max_ranks));
  }
  std::vector<Plan> ranks(count);
  catalog.for_each(count, [&](std::size_t rank) { ranks[rank] = read_rank(folder, static_cast<std::uint32_t>(rank)); });
  return merge(std::move(ranks));
}

lens::Finding unfinished(const Folder& folder, std::string_view file, std::string message) {
  return {.rule = lens::rule_id::unfinished_save,
          .message = std::move(message),
          .advice =
              "If this is a copy, copy .metadata too: `cp folder/*` skips it. If the save is still running, wait. "
              "Otherwise resume from the checkpoint before.",
          .file = folder.name_of(file)};
}

Plan read_unfinished(const Folder& folder) {
  Plan plan;
  const auto draft = folder.guess(unfinished_metadata_name);
  if (!draft) {
    plan.report(unfinished(folder, metadata_name,
                           "the folder has data files but no .metadata, which a save writes last. Without it their "
                           "tensors have neither names nor places"));
    return plan;
  }
  if (Plan drafted = read_metadata(*draft); drafted.cause_of_gaps == nullptr) plan = std::move(drafted);
  plan.report(unfinished(folder, unfinished_metadata_name,
                         plan.files.empty() ? "the save stopped while it was writing its metadata"
                                            : "the save stopped before it renamed .metadata.tmp to .metadata. The "
                                              "tensors were checked against that file"));
  return plan;
}

}  // namespace

bool holds_save(const Folder& folder) {
  const auto is_ours = [](const std::string& name) {
    return name.ends_with(data_suffix) || rank_of(name, metadata_name);
  };
  if (std::ranges::any_of(folder.files(), is_ours)) return true;
  const auto metadata = folder.guess(metadata_name);
  if (metadata && begins_like_metadata(metadata->read_some(0, head_bytes))) return true;
  const auto data = folder.guess(first_data_name);
  return data && begins_like_data(data->read_some(0, head_bytes));
}

Plan read_save(const Folder& folder, lens::Catalog& catalog) {
  if (const auto metadata = folder.guess(metadata_name)) {
    Plan plan = read_metadata(*metadata);
    if (folder.has_file(unfinished_metadata_name)) {
      plan.report(unfinished(folder, unfinished_metadata_name,
                             "a later save into this folder did not finish, so .metadata is older than the data"));
    }
    return plan;
  }
  if (const std::uint32_t ranks = count_ranks(folder); ranks > 0) return read_ranks(folder, ranks, catalog);
  // A server that refuses dot files has not shown that the save is unfinished: this throws its refusal.
  if (const auto metadata = folder.open(metadata_name)) return read_metadata(*metadata);
  return read_unfinished(folder);
}

void enter_files(const Plan& plan, const Folder& folder, lens::Catalog& catalog) {
  std::set<std::string_view> used;
  for (const DataFile& file : plan.files) used.insert(file.path);
  std::vector<std::string> unused;
  for (const std::string& name : folder.files()) {
    if (rank_of(name, metadata_name) && folder.has_file(metadata_name)) {
      catalog.add_file(folder.path_of(name), LENS_FILE_ALTERNATIVE, "torch takes .metadata instead");
    } else if (used.contains(name) || name == metadata_name || name == unfinished_metadata_name ||
               rank_of(name, metadata_name)) {
      catalog.add_file(folder.path_of(name), LENS_FILE_PART);
    } else if (name.ends_with(data_suffix)) {
      unused.push_back(name);
    }
  }
  std::vector<std::uint64_t> sizes(unused.size());
  catalog.for_each(unused.size(), [&](std::size_t i) {
    if (const auto file = folder.guess(unused[i])) sizes[i] = file->size();
  });
  for (std::size_t i = 0; i < unused.size(); ++i) {
    const std::string path = folder.path_of(unused[i]);
    if (sizes[i] <= max_idle_file_bytes) {
      catalog.add_file(path, LENS_FILE_UNRELATED);
    } else if (!plan.files.empty() && plan.cause_of_gaps == nullptr) {
      catalog.add_file(path, LENS_FILE_ALTERNATIVE, "the metadata does not name it: an earlier save left it");
    } else {
      // A finding says what is wrong with the metadata.
      catalog.add_file(path, LENS_FILE_PART, "no readable metadata of this checkpoint names it");
    }
  }
}

}  // namespace dcp
