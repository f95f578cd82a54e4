#include "io/target.hpp"

#include "support/parallel.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::size_t head_bytes = 4096;
// Enough to ask a remote folder for every well-known name at once.
constexpr unsigned threads_before_any_file = 16;

bool is_refusal(const Error& error) { return error.status() == LENS_NOT_FOUND || error.status() == LENS_DENIED; }

}  // namespace

Target::Target(Targets& owner, std::string address, std::string name, Source* source, const Members* archive)
    : owner_(owner), archive_(archive), address_(std::move(address)), name_(std::move(name)), source_(source) {
  if (source_ != nullptr) {
    head_.resize(head_bytes);
    head_.resize(source_->read_some(0, reinterpret_cast<std::byte*>(head_.data()), head_.size()));
  }
  abi_ = {
      sizeof(lens_target),
      this,
      to_c(name_),
      source_ != nullptr ? source_->abi() : nullptr,
      to_c(head_),
      guarded([](Target& self, lens_str path, const lens_source** out) { *out = self.open(view(path)).abi(); }),
      guarded([](Target& self, lens_str path, const lens_entry_sink* entries) {
        const std::string folder = self.address_of(view(path));
        for (const Entry& entry : self.archive_ != nullptr ? self.archive_->list(folder) : self.owner_.list(folder)) {
          if (!is_seal(entry.name)) entries->add(entries->context, to_c(entry.name), entry.kind);
        }
      }),
      guarded([](Target& self, lens_str path, const lens_sink* text) { write(text, self.name_of(view(path))); }),
      owner.file_types().get().data(),
      owner.file_types().get().size()};
}

std::string Target::address_of(std::string_view path) const {
  // Judged on the text: a Hub cache's links rightly lead out of the folder.
  std::vector<std::string> segments = split(path, '/');
  if (path.starts_with('/') || contains(segments, "..") || path.find('\0') != std::string_view::npos) {
    throw damaged(fmt::format("the path '{}' leads out of the checkpoint's folder, and was not read", path));
  }
  std::erase(segments, ".");
  if (archive_ == nullptr) return owner_.transport().join(address_, source_ == nullptr, joined(segments, "/"));
  std::erase(segments, "");
  segments.insert(segments.begin(), address_.substr(0, source_ == nullptr ? address_.size() : address_.rfind('/')));
  return joined(segments, "/");
}

std::string Target::name_of(std::string_view path) const {
  return archive_ != nullptr ? address_of(path) : owner_.transport().display(address_of(path));
}

Source& Target::open(std::string_view path) const {
  if (archive_ == nullptr) return owner_.open(address_of(path));
  Source& member = archive_->open(address_of(path));
  const std::lock_guard lock(owner_.mutex_);
  owner_.opened_members_.insert(member.name());
  return member;
}

const Target& Target::file(std::string_view path) const {
  Source& opened = open(path);
  return owner_.keep(std::make_unique<Target>(owner_, address_of(path), std::string(opened.name()), &opened, archive_));
}

const Target& Target::folder(std::string_view path) const {
  return owner_.keep(std::make_unique<Target>(owner_, address_of(path), name_of(path), nullptr, archive_));
}

const Target& Target::nested(Source& member) const {
  return owner_.keep(std::make_unique<Target>(owner_, address_, std::string(member.name()), &member, archive_));
}

std::vector<std::string_view> Target::opened_names() const {
  std::vector<std::string_view> names;
  for (const FileSource* opened : owner_.open_files()) names.push_back(opened->name());
  const std::lock_guard lock(owner_.mutex_);
  names.insert(names.end(), owner_.opened_members_.begin(), owner_.opened_members_.end());
  return names;
}

std::string Target::start_of_names() const {
  std::string start = name_of("x");
  start.pop_back();
  return start;
}

const Target& Targets::root(const std::string& address) {
  Slot& opened = slot(address);
  root_is_doubtful_ = open_into(opened, address, false) == LENS_ENTRY_MAYBE_FOLDER;
  root_ = &keep(std::make_unique<Target>(*this, address, opened.name, opened.file.get()));
  return *root_;
}

const Target& Targets::file(const std::string& address) {
  FileSource& source = open(address);
  return keep(std::make_unique<Target>(*this, address, std::string(source.name()), &source));
}

const Target& Targets::folder(const std::string& address) {
  return keep(std::make_unique<Target>(*this, address, transport_.display(address), nullptr));
}

Members& Targets::add_archive(const Target& file) {
  const std::lock_guard lock(mutex_);
  return archives_.emplace_back(file.name());
}

const Target& Targets::in_archive(const Members& archive, const std::string& address) {
  Source* member = archive.has_file(address) ? &archive.open(address) : nullptr;
  return keep(std::make_unique<Target>(*this, address, address, member, &archive));
}

FileSource& Targets::open(const std::string& address) {
  Slot& opened = slot(address);
  const std::lock_guard lock(opened.mutex);
  if (!opened.file && !opened.open_failure) {
    try {
      if (open_into(opened, address, true) != LENS_ENTRY_FILE) throw not_found(opened.name + " is not a file");
    } catch (const Error& error) {
      opened.open_failure = error;
    }
  }
  if (opened.open_failure) throw *opened.open_failure;
  return *opened.file;
}

const std::vector<Entry>& Targets::list(const std::string& address) {
  Slot& folder = slot(address);
  const std::lock_guard lock(folder.mutex);
  if (!folder.entries) folder.entries = transport_.list(address);
  return *folder.entries;
}

void Targets::confirm_refusals() {
  if (transport_.is_local()) return;
  std::vector<std::string> refused;
  std::unique_lock lock(mutex_);
  for (const auto& [address, opened] : slots_) {
    if (opened.open_failure && is_refusal(*opened.open_failure)) refused.push_back(address);
  }
  lock.unlock();
  parallel_for(refused.size(), useful_threads(1), [&](std::size_t i) {
    Slot again;
    try {
      if (open_into(again, refused[i], true) != LENS_ENTRY_FILE) return;
    } catch (const Error& error) {
      if (is_refusal(error)) return;
      throw;
    }
    throw unavailable(fmt::format(
        "the server first refused {}, and then served it. Run again once nothing writes there.", again.name));
  });
}

void Targets::disown(const std::string& address) { slot(address).is_disowned = true; }

std::vector<FileSource*> Targets::open_files() const {
  const std::lock_guard lock(mutex_);
  std::vector<FileSource*> files;
  for (const auto& [address, opened] : slots_) {
    if (opened.file && !opened.is_disowned) files.push_back(opened.file.get());
  }
  return files;
}

std::string Targets::address_of(const FileSource& file) const {
  const std::lock_guard lock(mutex_);
  const auto is_it = [&](const auto& entry) { return entry.second.file.get() == &file; };
  return std::ranges::find_if(slots_, is_it)->first;
}

unsigned Targets::useful_threads(unsigned workers) const {
  if (const unsigned known = parallel_reads_; known > 0) return known;
  return transport_.is_local() ? workers : threads_before_any_file;
}

Targets::Slot& Targets::slot(const std::string& address) {
  const std::lock_guard lock(mutex_);
  return slots_[address];
}

std::uint32_t Targets::open_into(Slot& slot, const std::string& address, bool file_only) {
  slot.name = transport_.display(address);
  const lens_opened opened = transport_.open(address, file_only);
  if (opened.kind == LENS_ENTRY_FILE) slot.file = std::make_unique<FileSource>(transport_.offer(), opened, slot.name);
  if (opened.parallel_reads > 0) parallel_reads_ = opened.parallel_reads;
  return opened.kind;
}

const Target& Targets::keep(std::unique_ptr<Target> target) {
  const std::lock_guard lock(mutex_);
  return *targets_.emplace_back(std::move(target));
}

}  // namespace lens::core
