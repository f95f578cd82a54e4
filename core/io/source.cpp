#include "io/source.hpp"

#include "io/decoded_source.hpp"
#include "io/indexed_source.hpp"
#include "support/monitor.hpp"

namespace lens::core {
namespace {

class SliceSource final : public Source {
 public:
  SliceSource(Source& parent, std::uint64_t offset, std::uint64_t length)
      : Source(parent.name(), length, parent.flags()), parent_(parent), start_(offset) {}

  FileRange in_file(std::uint64_t offset, std::uint64_t length) override {
    return parent_.in_file(start_ + offset, length);
  }
  NamedRange in_named_file(std::uint64_t offset, std::uint64_t length) override {
    return parent_.in_named_file(start_ + offset, length);
  }
  Source* stream() override { return parent_.stream(); }
  void hold() override { parent_.hold(); }
  void release() override { parent_.release(); }
  void rest() override { parent_.rest(); }

 private:
  std::size_t read_within(std::uint64_t offset, std::byte* out, std::size_t length) override {
    return parent_.read_some(start_ + offset, out, length);
  }

  Source& parent_;
  std::uint64_t start_;
};

class MemorySource final : public Source {
 public:
  MemorySource(std::string_view name, std::string_view bytes) : Source(name, bytes.size(), 0), bytes_(bytes) {}

  FileRange in_file(std::uint64_t /*offset*/, std::uint64_t /*length*/) override { return {.is_verbatim = false}; }

 private:
  std::size_t read_within(std::uint64_t offset, std::byte* out, std::size_t length) override {
    std::memcpy(out, bytes_.data() + offset, length);
    return length;
  }

  std::string bytes_;
};

}  // namespace

Source::Source(std::string_view name, std::uint64_t size, std::uint32_t flags)
    : abi_{sizeof(lens_source),
           flags,
           this,
           to_c(name),
           size,
           [](const lens_source* self, uint64_t offset, void* out, size_t length, size_t* count,
              const lens_sink* error) {
             return guard(error, [&] { *count = from(self).read_some(offset, static_cast<std::byte*>(out), length); });
           },
           [](const lens_source* self, uint64_t offset, uint64_t length, const lens_source** out,
              const lens_sink* error) { return guard(error, [&] { *out = from(self).slice(offset, length).abi(); }); },
           [](const lens_source* self, const lens_codec* codec, uint64_t bytes, const lens_source** out,
              const lens_sink* error) {
             return guard(error, [&] { *out = from(self).decode(widened(codec), bytes).abi(); });
           },
           [](const lens_source* self, lens_str bytes, const lens_source** out, const lens_sink* error) {
             return guard(error, [&] { *out = from(self).from_memory(view(bytes)).abi(); });
           },
           [](const lens_source* self) { from(self).rest(); }} {}

Source& Source::from(const lens_source* abi) {
  if (abi == nullptr) throw plugin_error("a source is NULL");
  return *static_cast<Source*>(abi->host_data);
}

std::size_t Source::read_some(std::uint64_t offset, std::byte* out, std::size_t length) {
  throw_if_cancelled();
  if (offset >= size() || length == 0) return 0;
  return read_within(offset, out, std::min<std::uint64_t>(length, size() - offset));
}

void Source::read(std::uint64_t offset, std::byte* out, std::size_t length) {
  if (read_some(offset, out, length) != length) throw damaged("the data is shorter than its header declares");
}

NamedRange Source::in_named_file(std::uint64_t offset, std::uint64_t length) {
  const FileRange range = in_file(offset, length);
  return range.file != nullptr ? NamedRange{range.offset, range.length, range.is_verbatim} : NamedRange{};
}

FileRange Source::decoded(Source& compressed, std::uint64_t offset) {
  FileRange range = compressed.in_file(0, compressed.size());
  if (std::exchange(range.is_verbatim, false)) range.decoded_offset = offset;
  return range;
}

NamedRange Source::decoded_in_named_file(Source& compressed) {
  NamedRange range = compressed.in_named_file(0, compressed.size());
  range.is_verbatim = false;
  return range;
}

Source& Source::slice(std::uint64_t offset, std::uint64_t length) {
  if (checked_add(offset, length) > size()) {
    throw damaged(fmt::format("{} bytes at offset {} lie past the end of the data, at {}", length, offset, size()));
  }
  return keep(std::make_unique<SliceSource>(*this, offset, length));
}

Source& Source::decode(const lens_codec& codec, std::uint64_t decoded_bytes) {
  if (codec.copy != nullptr) return keep(std::make_unique<IndexedSource>(*this, codec, decoded_bytes));
  return keep(std::make_unique<DecodedSource>(*this, codec, decoded_bytes));
}

Source& Source::from_memory(std::string_view bytes) { return keep(std::make_unique<MemorySource>(name(), bytes)); }

Source& Source::keep(std::unique_ptr<Source> derived) {
  const std::lock_guard lock(derived_mutex_);
  return *derived_.emplace_back(std::move(derived));
}

}  // namespace lens::core
