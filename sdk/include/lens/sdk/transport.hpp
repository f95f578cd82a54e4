// A transport is a class of this form. <lens/abi/transport.h> has the contracts; every member may run concurrently.
//
//   static constexpr const char* schemes = "http https";
//   explicit Transport(const lens::Options&);
//   lens::Opened open(std::string_view address, bool file_only);
//   std::vector<lens::Entry> list(std::string_view folder);
//   std::string join(std::string_view base, bool base_is_folder, std::string_view path);
//   std::string display(std::string_view address);
//   std::string locate(std::string_view address);  // optional; empty if the address stands
//   std::vector<lens::Entry> list_anew(std::string_view folder);  // optional
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "options.hpp"

namespace lens {

struct Entry {
  std::string name;
  bool is_folder = false;
  std::uint64_t size_bytes = 0;  // these two come only with `list_anew`. See `lens_entry`
  std::string version = {};

  void send_to(const lens_listing_sink& sink) const {
    const lens_entry plain{sizeof plain, static_cast<std::uint32_t>(is_folder ? LENS_ENTRY_FOLDER : LENS_ENTRY_FILE),
                           to_c(name), size_bytes, to_c(version)};
    sink.add(sink.context, &plain);
  }
};

inline lens_listing_sink listing_into(std::vector<Entry>& entries) {
  return {&entries, [](void* context, const lens_entry* entry) {
            static_cast<std::vector<Entry>*>(context)->push_back({std::string(view(entry->name)),
                                                                  entry->kind != LENS_ENTRY_FILE, entry->size_bytes,
                                                                  std::string(view(entry->version))});
          }};
}

// See `lens_transport.find_sha256`.
struct FoundSha256 {
  std::string hex = {};  // empty if there is none
  std::string origin = {};
};

inline lens_entry_sink sink_into(std::vector<Entry>& entries) {
  return {&entries, [](void* context, lens_str name, uint32_t kind) {
            static_cast<std::vector<Entry>*>(context)->push_back({std::string(view(name)), kind != LENS_ENTRY_FILE});
          }};
}

class File {
 public:
  File() = default;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  virtual ~File() = default;

  [[nodiscard]] virtual std::uint64_t size() const = 0;
  virtual void read(std::uint64_t offset, void* out, std::size_t length) = 0;
  virtual void prefetch(std::uint64_t /*offset*/, std::size_t /*length*/) noexcept {}
  virtual void check_unchanged() {}
  [[nodiscard]] virtual std::string_view sha256() const { return {}; }
  [[nodiscard]] virtual FoundSha256 find_sha256() { return {}; }
  [[nodiscard]] virtual std::uint32_t parallel_reads() const { return 0; }
};

struct Opened {
  std::uint32_t kind;  // LENS_ENTRY_...
  std::unique_ptr<File> file = nullptr;
};

template <class Transport>
lens_extension transport() {
  static const lens_transport table{
      sizeof(lens_transport),
      Transport::schemes,
      [](const lens_options* options, void** self, const lens_sink* error) {
        return guard(error, [&] { *self = new Transport(Options(options)); });
      },
      [](void* self) { delete static_cast<Transport*>(self); },
      detail::guarded([](Transport& self, lens_str address, int file_only, lens_opened* out) {
        Opened opened = self.open(view(address), file_only != 0);
        out->kind = opened.kind;
        if (!opened.file) return;
        out->size_bytes = opened.file->size();
        out->parallel_reads = opened.file->parallel_reads();
        out->sha256 = to_c(opened.file->sha256());
        out->file = opened.file.release();
      }),
      detail::guarded([](File& self, uint64_t offset, void* out, size_t length) { self.read(offset, out, length); }),
      detail::guarded([](File& self) { self.check_unchanged(); }),
      [](void* file) { delete static_cast<File*>(file); },
      detail::guarded([](Transport& self, lens_str folder, const lens_entry_sink* entries) {
        for (const Entry& entry : self.list(view(folder))) {
          entries->add(entries->context, to_c(entry.name), entry.is_folder ? LENS_ENTRY_FOLDER : LENS_ENTRY_FILE);
        }
      }),
      detail::guarded([](Transport& self, lens_str base, int is_folder, lens_str path, const lens_sink* address) {
        write(address, self.join(view(base), is_folder != 0, view(path)));
      }),
      detail::guarded(
          [](Transport& self, lens_str address, const lens_sink* text) { write(text, self.display(view(address))); }),
      [](void* file, uint64_t offset, size_t length) { static_cast<File*>(file)->prefetch(offset, length); },
      detail::guarded([]([[maybe_unused]] Transport& self, [[maybe_unused]] lens_str address,
                         [[maybe_unused]] const lens_sink* actual) {
        if constexpr (requires { &Transport::locate; }) {
          write(actual, self.locate(view(address)));
        }
      }),
      detail::guarded([](Transport& self, lens_str folder, const lens_listing_sink* entries) {
        if constexpr (requires { &Transport::list_anew; }) {
          for (const Entry& entry : self.list_anew(view(folder))) entry.send_to(*entries);
        } else {
          for (const Entry& entry : self.list(view(folder))) entry.send_to(*entries);
        }
      }),
      detail::guarded([](File& self, const lens_sink* hex, const lens_sink* origin) {
        const FoundSha256 found = self.find_sha256();
        write(hex, found.hex);
        write(origin, found.origin);
      })};
  return {LENS_EXT_TRANSPORT, &table};
}

}  // namespace lens
