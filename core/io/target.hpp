// The files and folders of one checkpoint.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include <lens/sdk/file_type.hpp>

#include "io/file_source.hpp"
#include "io/members.hpp"

namespace lens::core {

class Targets;

class Target {
 public:
  // `source` is null for a folder, and `archive` for what lies in none.
  Target(Targets& owner, std::string address, std::string name, Source* source, const Members* archive = nullptr);
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;

  [[nodiscard]] const lens_target* abi() const { return &abi_; }
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Source* source() const { return source_; }

  // The address of a path in this folder, or beside this file. A path that leaves the folder is damage.
  [[nodiscard]] std::string address_of(std::string_view path) const;
  // These take such a path.
  [[nodiscard]] std::string name_of(std::string_view path) const;
  [[nodiscard]] const Target& file(std::string_view path) const;
  [[nodiscard]] const Target& folder(std::string_view path) const;

  // A source that this file holds, with the same files beside it.
  [[nodiscard]] const Target& nested(Source& member) const;
  // The files that this target and others of its checkpoint have opened, by name.
  [[nodiscard]] std::vector<std::string_view> opened_names() const;

  // What the printable names of the files in this folder, or beside this file, begin with.
  [[nodiscard]] std::string start_of_names() const;

 private:
  [[nodiscard]] Source& open(std::string_view path) const;

  Targets& owner_;
  const Members* archive_;
  std::string address_;
  std::string name_;
  Source* source_;
  std::string head_;
  lens_target abi_;
};

// Opens and lists each address once, and keeps everything open. Safe on any thread.
class Targets {
 public:
  explicit Targets(const Transport& transport, FileTypes file_types = {})
      : transport_(transport), file_types_(file_types) {}

  [[nodiscard]] const Transport& transport() const { return transport_; }
  [[nodiscard]] FileTypes file_types() const { return file_types_; }

  // What the user named: a file or a folder.
  const Target& root(const std::string& address);
  [[nodiscard]] const Target& root() const { return *root_; }
  // Whether the store could not tell if that folder exists.
  [[nodiscard]] bool root_is_doubtful() const { return root_is_doubtful_; }

  const Target& file(const std::string& address);
  const Target& folder(const std::string& address);
  // An empty archive, to be filled before any of it is opened.
  Members& add_archive(const Target& file);
  // A file or a folder.
  const Target& in_archive(const Members& archive, const std::string& address);
  FileSource& open(const std::string& address);
  const std::vector<Entry>& list(const std::string& address);

  // What a server did not serve was taken to be absent. Asks for all of it once more, and throws if some is there.
  void confirm_refusals();

  // Leaves a file that is no part of the checkpoint out of `open_files`.
  void disown(const std::string& address);
  [[nodiscard]] std::vector<FileSource*> open_files() const;
  [[nodiscard]] std::string address_of(const FileSource& file) const;
  // Small remote reads are bound by round trips, and not by CPUs.
  [[nodiscard]] unsigned useful_threads(unsigned workers) const;

 private:
  friend class Target;

  struct Slot {
    std::mutex mutex;
    std::string name;
    std::unique_ptr<FileSource> file;
    std::optional<Error> open_failure;
    std::optional<std::vector<Entry>> entries;
    bool is_disowned = false;
  };

  Slot& slot(const std::string& address);
  std::uint32_t open_into(Slot& slot, const std::string& address, bool file_only);
  const Target& keep(std::unique_ptr<Target> target);

  const Transport& transport_;
  FileTypes file_types_;
  const Target* root_ = nullptr;
  bool root_is_doubtful_ = false;
  std::atomic<unsigned> parallel_reads_ = 0;
  mutable std::mutex mutex_;
  std::map<std::string, Slot> slots_;
  std::deque<Members> archives_;
  std::set<std::string_view> opened_members_;
  std::vector<std::unique_ptr<Target>> targets_;
};

}  // namespace lens::core
