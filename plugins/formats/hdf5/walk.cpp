#include "formats/hdf5/walk.hpp"

#include <fmt/core.h>

#include <unordered_map>
#include <unordered_set>

#include "formats/hdf5/inspector.hpp"
#include "lib/alignment/names.hpp"

namespace hdf5 {
namespace {

constexpr std::size_t max_path_bytes = 128 << 20;  // of all paths together

class Walker {
 public:
  explicit Walker(const lens::Source& source) : source_(source), inspector_(source) {}

  Contents run() {
    pending_.push_back({"", root_address});
    visit_next(true);
    while (!pending_.empty() && !inspector_.is_exhausted()) visit_next(false);
    contents_.is_abandoned = !pending_.empty();
    std::erase_if(contents_.absent_paths, [&](const std::string& path) { return paths_.contains(path); });
    return std::move(contents_);
  }

 private:
  void visit_next(bool is_root) {
    Link link = std::move(pending_.back());
    pending_.pop_back();
    if (!contents_.keras_version.empty()) paths_.insert(link.name);
    if (!is_root && link.address == lens::unknown) {
      const auto outside = std::make_shared<Object>();
      outside->unread_reason = "it is an external link, which is not followed";
      return contents_.entries.push_back({std::move(link.name), outside});
    }
    // A group is entered once, which ends every cycle.
    if (const auto seen = objects_.find(link.address); seen != objects_.end()) {
      if (seen->second) contents_.entries.push_back({std::move(link.name), seen->second});
      return;
    }
    const auto object = std::make_shared<Object>(inspector_.inspect(link.address));
    if (is_root) contents_.declared_bytes = object->declared_file_bytes;
    const bool is_group = object->kind == Object::Kind::group;
    objects_[is_root ? object->address : link.address] = is_group ? nullptr : object;
    if (is_group) enter(link.name, std::move(object->group));
    if (!is_group || !object->damage.empty() || !object->unread_reason.empty()) {
      contents_.entries.push_back({std::move(link.name), object});
    }
  }

  void enter(const std::string& path, Group group) {
    if (contents_.keras_version.empty()) contents_.keras_version = group.keras_version;
    if (contents_.keras_version.empty()) group.promised_paths.clear();
    for (const std::string& promised : group.promised_paths) count_path(path, promised);
    for (const Link& link : group.links) count_path(path, link.name);
    const std::string prefix = path.empty() ? "" : path + '/';
    for (const std::string& promised : group.promised_paths) contents_.absent_paths.push_back(prefix + promised);
    std::ranges::sort(group.links,
                      [](const Link& a, const Link& b) { return lens::alignment::natural_less(b.name, a.name); });
    for (const Link& link : group.links) pending_.push_back({prefix + link.name, link.address});
  }

  void count_path(const std::string& path, const std::string& name) {
    path_bytes_ += path.size() + name.size();
    if (path_bytes_ > max_path_bytes || ++path_count_ > max_links) {
      throw lens::unsupported(fmt::format("{} has more than {} paths, or {} MiB of them, which is the limit. Split it.",
                                          source_.name(), max_links, max_path_bytes >> 20));
    }
  }

  lens::Source source_;
  Inspector inspector_;
  Contents contents_;
  std::vector<Link> pending_;                                           // with whole paths for names
  std::unordered_map<std::uint64_t, std::shared_ptr<Object>> objects_;  // by address; null for groups
  std::unordered_set<std::string> paths_;                               // those that Keras may have promised
  std::size_t path_bytes_ = 0;
  std::size_t path_count_ = 0;
};

}  // namespace

Contents walk(const lens::Source& source) { return Walker(source).run(); }

}  // namespace hdf5
