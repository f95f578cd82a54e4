#include "shards.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "lib/file_names/file_names.hpp"

namespace model_folder {
namespace {

constexpr std::size_t max_shards = 100'000;
constexpr std::size_t head_bytes = 4096;

std::string tensors_counted(std::size_t count) { return fmt::format("{} tensor{}", count, count == 1 ? "" : "s"); }

// The names that the numbering of `files` implies, but that are not among them. Stops at `limit`.
Names gaps_in_numbering(const Names& files, std::size_t limit) {
  const auto shard = files.empty() ? std::nullopt : file_names::as_shard(files.front());
  if (!shard) return {};
  const std::set<std::string> present(files.begin(), files.end());
  const std::uint32_t first = present.contains(shard->sibling(0)) ? 0 : 1;
  Names gaps;
  for (std::uint32_t number = first; number < first + shard->count && gaps.size() < limit; ++number) {
    if (std::string name = shard->sibling(number); !present.contains(name)) gaps.push_back(std::move(name));
  }
  return gaps;
}

// Indexes that name each other would be opened without end.
bool can_be_shard(const Folder& folder, const std::string& path) {
  if (!stays_inside(path) || file_names::is_index(path, folder.file_types()) || path.ends_with(pipeline_file))
    return false;
  const auto source = folder.open(path);
  return !source || !begins_like_an_index(source->read_some(0, head_bytes));
}

class IndexCheck {
 public:
  IndexCheck(Folder& folder, const std::string& index_name, const Index& index, const Place& place)
      : folder_(folder),
        index_name_(index_name),
        index_(index),
        place_(place),
        is_whole_(!index.fault),
        presence_(index.entries.size(), Presence::nowhere) {
    if (index.fault) {
      folder_.catalog().add(*index.fault);
    } else if (place.has_hub_loader && !index.has_metadata) {
      folder_.catalog().add(
          lens::Finding{.rule = lens::rule_id::malformed,
                        .message = "The shard index has no object 'metadata', without which from_pretrained fails.",
                        .advice = R"(Add "metadata": {} beside its "weight_map".)",
                        .file = index_name,
                        .key = "metadata"});
    }
    Positions* last = nullptr;
    for (std::size_t i = 0; i < index.entries.size(); ++i) {
      if (last == nullptr || index.entries[i].shard.data() != index.entries[i - 1].shard.data())
        last = &indexed_[index.entries[i].shard];
      last->push_back(i);
    }
    if (indexed_.size() > max_shards) {
      throw lens::unsupported(fmt::format("{} names more than {} files, which is the limit. Check them in groups.",
                                          index_name, max_shards));
    }
  }

  void run() {
    Names files = readable_shards();
    const std::vector<lens::Part> parts = folder_.open_parts(files);
    std::vector<Positions> held(files.size());
    folder_.catalog().for_each(files.size(), [&](std::size_t i) { held[i] = positions_of(parts[i]); });
    for (std::size_t i = 0; i < files.size(); ++i) {
      for (const std::size_t position : held[i]) {
        if (position == unlisted || presence_[position] == Presence::as_indexed) continue;
        presence_[position] = index_.entries[position].shard == files[i] ? Presence::as_indexed : Presence::elsewhere;
      }
    }
    for (std::size_t i = 0; i < files.size(); ++i) check_shard(files[i], parts[i], held[i]);
    add_omitted_shards(files);
  }

 private:
  using Tensors = std::vector<std::string_view>;
  using Positions = std::vector<std::size_t>;  // among the index's entries
  static constexpr std::size_t unlisted = SIZE_MAX;
  enum class Presence : std::uint8_t { nowhere, elsewhere, as_indexed };

  [[nodiscard]] Positions positions_of(const lens::Part& part) const {
    Positions positions;
    for (const std::string_view tensor : part.tensor_names())
      positions.push_back(index_.position_of(tensor).value_or(unlisted));
    return positions;
  }

  [[nodiscard]] Tensors names_at(const Positions& positions) const {
    Tensors names;
    for (const std::size_t position : positions) names.push_back(index_.entries[position].tensor);
    return names;
  }

  Names readable_shards() {
    Names named;
    for (const auto& shard : indexed_) named.emplace_back(shard.first);
    std::vector<char> is_readable(named.size());
    folder_.catalog().for_each(named.size(), [&](std::size_t i) { is_readable[i] = can_be_shard(folder_, named[i]); });
    Names files;
    Positions lost;
    for (std::size_t i = 0; i < named.size(); ++i) {
      if (is_readable[i] != 0) {
        files.push_back(named[i]);
      } else {
        std::ranges::copy(indexed_.at(named[i]), std::back_inserter(lost));
      }
    }
    if (lost.empty()) return files;
    const std::string_view path = index_.entries[lost.front()].shard;
    report(lens::rule_id::malformed, index_name_, names_at(lost),
           fmt::format("The index names '{}', which is not a shard inside its folder. It was not read.",
                       path.substr(0, path.find('?'))),
           "Do not load this model: a loader would follow that path. Get the index from a source that you trust.");
    add_lost(lost);
    return files;
  }

  void check_shard(const std::string& file, const lens::Part& part, const Positions& held) {
    Positions absent = indexed_.at(file);
    std::erase_if(absent, [&](std::size_t position) { return presence_[position] == Presence::as_indexed; });
    if (!part.exists()) {
      if (folder_.has_file(file)) folder_.enter(file, LENS_FILE_PART);  // a link that leads nowhere
      report(lens::rule_id::missing_shard, folder_.name_of(file), names_at(absent),
             fmt::format("{} is absent. The index lists {} in it.", file, tensors_counted(absent.size())));
    } else if (part.is_damaged()) {
      adopt(folder_.catalog(), part, place_);
    } else if (is_copy_of_others(file, held)) {
      report(lens::rule_id::missing_tensor, part.name(), names_at(absent),
             fmt::format("{} holds tensors of {} instead of the {} that the index lists in it.", file,
                         index_.entries[held.front()].shard, tensors_counted(absent.size())));
      folder_.enter(file, LENS_FILE_PART, "it only repeats tensors of other shards");
    } else {
      adopt(folder_.catalog(), part, place_);
      report_absent(file, part, absent);
      if (is_whole_) report_unlisted(file, part, held);
    }
    add_lost(absent, part.is_damaged() ? part.name() : "");
  }

  [[nodiscard]] bool is_repeat(std::size_t position, std::string_view file) const {
    return position != unlisted && presence_[position] == Presence::as_indexed &&
           index_.entries[position].shard != file;
  }

  [[nodiscard]] bool is_copy_of_others(const std::string& file, const Positions& held) const {
    return !held.empty() && std::ranges::all_of(held, [&](std::size_t position) { return is_repeat(position, file); });
  }

  void report_absent(const std::string& file, const lens::Part& part, const Positions& absent) {
    if (absent.empty()) return;
    std::string message = fmt::format("{} lacks {} that the index lists in it.", file, tensors_counted(absent.size()));
    const auto moved = std::ranges::count_if(absent, [&](auto at) { return presence_[at] == Presence::elsewhere; });
    if (moved > 0) message += fmt::format(" Other shards hold {} of them, so the index may be stale.", moved);
    report(lens::rule_id::missing_tensor, part.name(), names_at(absent), message);
  }

  void report_unlisted(const std::string& file, const lens::Part& part, const Positions& held) {
    const Tensors names = part.tensor_names();
    Tensors extra;
    for (std::size_t i = 0; i < held.size(); ++i) {
      if (held[i] == unlisted || is_repeat(held[i], file)) extra.push_back(names[i]);
    }
    if (extra.empty()) return;
    report(lens::rule_id::unlisted_tensor, part.name(), extra,
           fmt::format("{} holds {} that the index does not list in it.", file, tensors_counted(extra.size())));
  }

  // A shard that belongs to the set by its number, but that the index never names.
  void add_omitted_shards(const Names& named) {
    constexpr std::size_t max_looked_for = 64;
    Names files = gaps_in_numbering(named, max_looked_for);
    folder_.look_for(files);
    std::erase_if(files, [&](const std::string& file) { return !folder_.has_file(file); });
    const std::vector<lens::Part> parts = folder_.open_parts(files);
    for (std::size_t i = 0; i < files.size(); ++i) {
      Tensors extra = parts[i].tensor_names();
      std::erase_if(extra, [&](auto tensor) { return index_.position_of(tensor).has_value(); });
      if (extra.empty() && !parts[i].is_damaged()) continue;
      adopt(folder_.catalog(), parts[i], place_);
      if (extra.empty() || !is_whole_) continue;
      report(lens::rule_id::unlisted_tensor, parts[i].name(), extra,
             fmt::format("The index never names {}, which holds {}.", files[i], tensors_counted(extra.size())));
    }
  }

  // The finding about a `damaged_shard` cannot know what the index promised from it.
  void add_lost(const Positions& positions, const std::string& damaged_shard = "") {
    for (const std::size_t position : positions) {
      if (presence_[position] != Presence::nowhere) continue;
      folder_.catalog().add(lens::TensorSpec{.name = place_.prefix + std::string(index_.entries[position].tensor),
                                             .state = LENS_TENSOR_LOST,
                                             .note = damaged_shard});
    }
  }

  void report(const char* rule, const std::string& file, const Tensors& tensors, const std::string& message,
              const char* advice = "") {
    lens::Finding finding{.rule = rule, .message = message, .advice = advice, .file = file};
    for (const std::string_view tensor : tensors) finding.tensors.push_back(place_.prefix + std::string(tensor));
    folder_.catalog().add(finding);
  }

  Folder& folder_;
  const std::string& index_name_;
  const Index& index_;
  const Place& place_;
  bool is_whole_;                                  // a damaged index omits tensors for that reason alone
  std::map<std::string_view, Positions> indexed_;  // by shard
  std::vector<Presence> presence_;                 // of each promised tensor
};

Content add_files(const Folder& folder, const Names& files, const Place& place) {
  const std::vector<lens::Part> parts = folder.open_parts(files);
  Content content = Content::nothing;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (!parts[i].exists()) folder.catalog().add(broken_link(folder, files[i]));
    content = std::max(content, adopt(folder.catalog(), parts[i], place));
  }
  return content;
}

// Numbered shards that have no index.
Content add_numbered(const Folder& folder, const Names& files, const Place& place) {
  const std::string index = file_names::as_shard(files.front()).value().unsharded() + ".index.json";
  folder.catalog().add(lens::Finding{
      .rule = lens::rule_id::unfinished_save,
      .message = fmt::format("There are numbered shards but no {}, so loaders will not find them.", index),
      .advice = "The index is written last. Download it too, or save the model again.",
      .file = folder.name_of(index)});
  if (const Names gaps = gaps_in_numbering(files, max_shards); !gaps.empty()) {
    folder.catalog().add(lens::Finding{.rule = lens::rule_id::missing_shard,
                                       .message = fmt::format("The numbered shards lack {}.", listed(gaps)),
                                       .file = folder.name_of(gaps.front()),
                                       .size = static_cast<double>(gaps.size())});
  }
  return add_files(folder, files, place);
}

}  // namespace

Content add_indexed(Folder& folder, const std::string& index_name, const Index& index, const Place& place) {
  IndexCheck(folder, index_name, index, place).run();
  return index.entries.empty() && !index.fault ? Content::nothing : Content::weights;
}

Content add_candidate(Folder& folder, const Candidate& candidate, const Place& place) {
  for (const std::string& file : candidate.files) folder.enter(file, LENS_FILE_PART);
  if (candidate.kind == Candidate::Kind::numbered) return add_numbered(folder, candidate.files, place);
  if (const auto source = candidate.kind == Candidate::Kind::index ? folder.open(candidate.file()) : std::nullopt) {
    // An index that yields nothing is opened as a file below, where a plugin may know what it really is.
    const Index index = read_index(*source);
    if (!index.entries.empty() || begins_like_an_index(source->read_some(0, head_bytes))) {
      return add_indexed(folder, source->name(), index, place);
    }
  }
  return add_files(folder, {candidate.file()}, place);
}

Content adopt(lens::Catalog& catalog, const lens::Part& part, const Place& place) {
  if (place.is_side) catalog.mark_side(part);
  catalog.adopt(part, place.prefix);
  if (!part.exists() || part.is_damaged()) return Content::weights;
  if (part.is_side()) return Content::side_file;
  return part.get()->tensor_count > 0 ? Content::weights : Content::nothing;
}

lens::Finding broken_link(const Folder& folder, const std::string& file) {
  return {.rule = lens::rule_id::missing_shard,
          .message = file + " is a link to a file that is absent.",
          .file = folder.name_of(file)};
}

}  // namespace model_folder
