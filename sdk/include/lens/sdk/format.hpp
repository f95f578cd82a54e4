// A format is a class of this form. <lens/abi/format.h> has the contracts.
//
//   static constexpr const char* id = "npy";
//   static constexpr const char* description = "...";
//   static constexpr std::uint32_t flags = 0;                     // optional: LENS_FORMAT_...
//   static constexpr std::array file_types{lens::FileType{...}};  // optional
//   static std::uint32_t probe(const lens::Target&);              // LENS_MATCH_...; `match_declared` if left out
//   static void describe(const lens::Target&, lens::Catalog&);
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dtype.hpp"
#include "finding.hpp"
#include "folder.hpp"
#include "tensor.hpp"

namespace lens {

using Shape = std::vector<std::uint64_t>;
using StorageId = std::uint64_t;

// See `lens_storage`.
struct Storage {
  Source source;
  std::uint64_t offset_bytes;
  std::uint64_t length_bytes;
  std::uint32_t checksum_kind = LENS_CHECKSUM_NONE;
  std::uint64_t checksum = 0;
  std::uint32_t flags = 0;
};

struct Layout {
  std::uint64_t offset_bytes = 0;
  Shape stride_elements = {};  // empty for dense row-major
};

struct Location {
  Storage storage;
  std::optional<Layout> layout = std::nullopt;
};

struct Piece {
  StorageId storage;
  Layout layout = {};
  Shape origin = {};  // both empty for the whole tensor
  Shape extent = {};
};

// See `lens_encoding`.
struct Encoding {
  using Decode =
      std::function<void(const void* blocks, std::size_t block_count, std::uint64_t first_element, void* out)>;

  std::uint32_t values_per_block;
  std::uint32_t bytes_per_block;
  Decode decode;
};

// See `lens_tensor`.
struct TensorSpec {
  using Read = std::function<void(std::uint64_t first_element, std::size_t count, void* out)>;

  std::string name;
  lens_dtype dtype = 0;
  Shape shape = {};
  std::vector<Piece> pieces = {};
  std::string dtype_name = {};
  std::optional<Encoding> encoding = std::nullopt;
  Read read = nullptr;
  std::uint32_t state = LENS_TENSOR_STORED;
  std::string note = {};
};

// A tensor of a part, valid until the part is adopted.
struct PartTensor {
  const lens_part* part;
  std::size_t index;
  std::string_view name;
  lens_dtype dtype;
  std::span<const std::uint64_t> shape;
  std::uint32_t state;  // LENS_TENSOR_...
};

// A view of `lens_part`, valid until `describe` returns.
class Part {
 public:
  explicit Part(const lens_part* part) : part_(part) {}

  [[nodiscard]] const lens_part* get() const { return part_; }
  [[nodiscard]] bool exists() const { return part_->exists != 0; }
  [[nodiscard]] bool is_damaged() const { return part_->damaged != 0; }
  [[nodiscard]] bool is_side() const { return part_->is_side != 0; }
  [[nodiscard]] std::string name() const { return std::string(view(part_->name)); }

  [[nodiscard]] std::vector<std::string_view> tensor_names() const {
    std::vector<std::string_view> names(part_->tensor_count);
    for (std::size_t i = 0; i < names.size(); ++i) names[i] = view(part_->tensor_names[i]);
    return names;
  }

  // These two are for before `adopt`.
  [[nodiscard]] std::vector<Document> documents() const { return detail::documents_of(part_); }
  [[nodiscard]] std::vector<PartTensor> tensors() const {
    std::vector<PartTensor> all;
    for (std::size_t i = 0; i < part_->tensor_count; ++i) {
      lens_tensor plain{};
      plain.struct_size = sizeof plain;
      part_->tensor(part_, i, &plain);
      all.push_back({part_, i, view(plain.name), plain.dtype, {plain.shape, plain.rank}, plain.state});
    }
    return all;
  }

 private:
  const lens_part* part_;
};

// See `lens_slice`. `from` and `to` are the origins of a box of `extent`. Without one, `count` elements are a run.
struct Slice {
  PartTensor tensor;
  std::uint32_t copy = 0;
  Shape extent = {};
  Shape from = {};
  Shape to = {};
  std::uint64_t count = 0;
  std::uint64_t from_element = 0;
  std::uint64_t to_element = 0;
};

// See `lens_joined`.
struct Joined {
  std::string name;
  Shape shape;
  std::vector<Slice> slices;
  std::string prefix = {};
  bool is_side = false;
};

// See `lens_archive_member`.
struct ArchiveMember {
  std::string path;
  std::optional<Source> source;
  std::string reason = {};
  std::optional<std::uint32_t> crc32 = std::nullopt;
};

namespace detail {

// Keeps what the host calls back into until the checkpoint is closed.
struct Callbacks {
  std::deque<std::function<Location()>> locators;
  std::deque<Encoding::Decode> decoders;
  std::deque<TensorSpec::Read> readers;
};

inline lens_storage to_c(const Storage& storage) {
  return {sizeof(lens_storage),
          storage.flags,
          storage.source.get(),
          storage.offset_bytes,
          storage.length_bytes,
          storage.checksum_kind,
          storage.checksum,
          nullptr,
          nullptr};
}

inline const std::uint64_t* data_or_null(const Shape& values) { return values.empty() ? nullptr : values.data(); }

inline lens_layout to_c(const Layout& layout) {
  return {sizeof(lens_layout), layout.offset_bytes, data_or_null(layout.stride_elements),
          static_cast<std::uint32_t>(layout.stride_elements.size())};
}

}  // namespace detail

// A view of `lens_catalog`, valid until `describe` returns. Functions given to it are kept until the checkpoint is
// closed, and may be called from many threads at once.
class Catalog {
 public:
  Catalog(const lens_catalog* catalog, detail::Callbacks& callbacks) : catalog_(catalog), callbacks_(&callbacks) {}

  StorageId add(const Storage& storage) { return add_storage(detail::to_c(storage)); }

  // A storage somewhere inside `envelope`, to be located just before it is read.
  StorageId add(const Storage& envelope, std::function<Location()> locate) {
    lens_storage storage = detail::to_c(envelope);
    storage.locate = detail::guarded([](std::function<Location()>& locator, const lens_location_sink* sink) {
      const Location location = locator();
      const lens_storage exact = detail::to_c(location.storage);
      const lens_layout layout = location.layout ? detail::to_c(*location.layout) : lens_layout{};
      sink->set(sink->context, &exact, location.layout ? &layout : nullptr);
    });
    storage.context = &callbacks_->locators.emplace_back(std::move(locate));
    return add_storage(storage);
  }

  void add(const TensorSpec& spec) {
    std::vector<lens_layout> layouts(spec.pieces.size());
    std::vector<lens_piece> pieces(spec.pieces.size());
    std::vector<const lens_piece*> pointers(spec.pieces.size());
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const Piece& piece = spec.pieces[i];
      if (piece.origin.size() != piece.extent.size() ||
          (!piece.origin.empty() && piece.origin.size() != spec.shape.size())) {
        throw damaged("a piece of '" + spec.name + "' has another number of axes than the tensor");
      }
      layouts[i] = detail::to_c(piece.layout);
      pieces[i] = {sizeof(lens_piece), piece.storage, detail::data_or_null(piece.origin),
                   detail::data_or_null(piece.extent), &layouts[i]};
      pointers[i] = &pieces[i];
    }
    lens_tensor tensor{sizeof(lens_tensor),
                       spec.state,
                       to_c(spec.name),
                       spec.dtype,
                       to_c(spec.dtype_name),
                       static_cast<std::uint32_t>(spec.shape.size()),
                       spec.shape.data(),
                       pointers.data(),
                       pointers.size(),
                       nullptr,
                       to_c(spec.note),
                       nullptr,
                       nullptr};
    lens_encoding encoding{};
    if (spec.encoding) {
      const auto decode = detail::guarded([](Encoding::Decode& decoder, const void* blocks, size_t count,
                                             uint64_t first, void* out) { decoder(blocks, count, first, out); });
      encoding = {sizeof(lens_encoding), spec.encoding->values_per_block, spec.encoding->bytes_per_block, decode,
                  &callbacks_->decoders.emplace_back(spec.encoding->decode)};
      tensor.encoding = &encoding;
    }
    if (spec.read) {
      tensor.read = detail::guarded(
          [](TensorSpec::Read& read, uint64_t first, size_t count, void* out) { read(first, count, out); });
      tensor.context = &callbacks_->readers.emplace_back(spec.read);
    }
    call(catalog_->add_tensor, catalog_, &tensor);
  }

  void add(const Finding& finding) {
    detail::with_c(finding, [&](const lens_finding* plain) { call(catalog_->add_finding, catalog_, plain); });
  }

  void add_fact(std::string_view key, std::string_view json) {
    call(catalog_->add_fact, catalog_, to_c(key), to_c(json));
  }

  void add(const Document& document) {
    const lens_document plain = detail::to_c(document);
    call(catalog_->add_document, catalog_, &plain);
  }

  void add_left_out(std::string_view path, std::string_view reason) {
    call(catalog_->add_left_out, catalog_, to_c(path), to_c(reason));
  }

  void add_unchecked(std::string_view message) { call(catalog_->add_unchecked, catalog_, to_c(message)); }
  void mark_side() { catalog_->mark_side(catalog_, nullptr); }
  void mark_side(const Part& part) { catalog_->mark_side(catalog_, part.get()); }

  // `kind` is LENS_FILE_...
  void add_file(std::string_view path, std::uint32_t kind, std::string_view reason = {}) {
    call(catalog_->add_file, catalog_, to_c(path), kind, to_c(reason));
  }

  [[nodiscard]] bool is_in_inventory(std::string_view path) const {
    return catalog_->is_in_inventory(catalog_, to_c(path)) != 0;
  }

  [[nodiscard]] std::vector<double> peek(const Part& part, std::size_t tensor, std::size_t count) const {
    std::vector<double> values(count);
    call(catalog_->peek, catalog_, part.get(), tensor, values.data(), &count);
    values.resize(count);
    return values;
  }

  [[nodiscard]] bool has_format(std::string_view path) const {
    return detail::call_for<int>(catalog_->has_format, catalog_, to_c(path)) != 0;
  }

  void add_sha256(const Source& file, std::string_view hex) {
    call(catalog_->add_sha256, catalog_, file.get(), to_c(hex));
  }

  void add_inner_sha256(const Source& file, std::uint64_t offset_bytes, std::string_view hex, std::string_view key) {
    call(catalog_->add_inner_sha256, catalog_, file.get(), offset_bytes, to_c(hex), to_c(key));
  }

  std::vector<Part> open_parts(const std::vector<std::string>& paths) {
    const std::vector<lens_str> views = detail::to_c(paths);
    std::vector<const lens_part*> parts(paths.size());
    call(catalog_->open_parts, catalog_, views.data(), views.size(), parts.data());
    return {parts.begin(), parts.end()};
  }

  Part open_folder(std::string_view path) {
    return Part(detail::call_for<const lens_part*>(catalog_->open_folder, catalog_, to_c(path)));
  }

  Part open_nested(const Source& source) {
    return Part(detail::call_for<const lens_part*>(catalog_->open_nested, catalog_, source.get()));
  }

  Part open_archive(const std::vector<ArchiveMember>& members, std::string_view path) {
    std::vector<lens_archive_member> plain(members.size());
    std::vector<const lens_archive_member*> pointers(members.size());
    for (std::size_t i = 0; i < members.size(); ++i) {
      const auto& [own_path, source, reason, crc32] = members[i];
      plain[i] = {sizeof(lens_archive_member), to_c(own_path),   source ? source->get() : nullptr, to_c(reason),
                  crc32.has_value(),           crc32.value_or(0)};
      pointers[i] = &plain[i];
    }
    return Part(detail::call_for<const lens_part*>(catalog_->open_archive, catalog_, pointers.data(), pointers.size(),
                                                   to_c(path)));
  }

  void adopt(const Part& part, std::string_view prefix = {}) {
    call(catalog_->adopt, catalog_, part.get(), to_c(prefix));
  }

  void add(const Joined& joined) {
    const auto& [name, shape, slices, prefix, is_side] = joined;
    std::vector<lens_slice> plain(slices.size());
    std::vector<const lens_slice*> pointers(slices.size());
    for (std::size_t i = 0; i < slices.size(); ++i) {
      const auto& [tensor, copy, extent, from, to, count, from_element, to_element] = slices[i];
      if (!extent.empty() &&
          (extent.size() != shape.size() || from.size() != shape.size() || to.size() != shape.size()))
        throw damaged("a slice of '" + name + "' has another number of axes than the tensor");
      plain[i] = {sizeof(lens_slice), copy,      tensor.part, tensor.index, detail::data_or_null(extent),
                  from.data(),        to.data(), count,       from_element, to_element};
      pointers[i] = &plain[i];
    }
    const lens_joined tensor{
        sizeof tensor, is_side,         to_c(prefix),   to_c(name), static_cast<std::uint32_t>(shape.size()),
        shape.data(),  pointers.data(), pointers.size()};
    call(catalog_->join, catalog_, &tensor);
  }

  void for_each(std::size_t count, std::function<void(std::size_t)> job) {
    const auto run = [](void* context, size_t index, const lens_sink* error) {
      return guard(error, [&] { (*static_cast<decltype(job)*>(context))(index); });
    };
    call(catalog_->for_each, catalog_, count, +run, static_cast<void*>(&job));
  }

 private:
  StorageId add_storage(const lens_storage& storage) {
    return detail::call_for<StorageId>(catalog_->add_storage, catalog_, &storage);
  }

  const lens_catalog* catalog_;
  detail::Callbacks* callbacks_;
};

// A probe that goes by the declarations alone: a file's signature or else its name, and a folder's markers.
inline std::uint32_t match_declared(const Target& target, const FileTypes& types) {
  if (target.is_folder()) {
    const std::vector<std::string> markers = types.exact_names(LENS_TYPE_MARKER);
    if (markers.empty()) return LENS_MATCH_NONE;
    const Folder folder(target);
    const auto is_there = [&](const std::string& marker) { return folder.guess(marker).has_value(); };
    return std::ranges::any_of(markers, is_there) ? LENS_MATCH_LIKELY : LENS_MATCH_NONE;
  }
  if (types.find([&](const FileType& type) { return type.has_signature_in(target.head()); })) return LENS_MATCH_CERTAIN;
  const auto named = types.find([&](const FileType& type) {
    return (type.kind & (LENS_TYPE_WEIGHTS | LENS_TYPE_ARRAYS)) != 0 && type.has_name(target.file_name());
  });
  if (!named) return LENS_MATCH_NONE;
  return named->signature.empty() ? LENS_MATCH_POSSIBLE : LENS_MATCH_BY_NAME;
}

namespace detail {

template <class Format>
std::uint32_t probe(const Target& target, [[maybe_unused]] const FileTypes& types) {
  if constexpr (requires { Format::probe(target); }) {
    return Format::probe(target);
  } else {
    static_assert(
        requires { Format::file_types; }, "a format needs `probe` or `file_types`");
    return match_declared(target, types);
  }
}

template <class Format>
decltype(lens_format::find_checkpoints) checkpoint_finder() {
  if constexpr (requires { &Format::find_checkpoints; }) {
    return [](const lens_target* folder, const lens_entry_sink* found, const lens_sink* error) {
      return guard(error, [&] {
        for (const std::string& name : Format::find_checkpoints(Target(folder)))
          found->add(found->context, lens::to_c(name), name.empty() ? LENS_ENTRY_FOLDER : LENS_ENTRY_FILE);
      });
    };
  } else {
    return nullptr;
  }
}

}  // namespace detail

template <class Format>
lens_extension format() {
  static std::deque<lens_file_type> declared;
  static const std::vector<const lens_file_type*> types = [] {
    std::vector<const lens_file_type*> pointers;
    if constexpr (requires { Format::file_types; }) {
      for (const FileType& type : Format::file_types) {
        declared.push_back({sizeof(lens_file_type), type.kind, type.names, to_c(type.signature),
                            type.signature_offset_bytes, type.description});
        pointers.push_back(&declared.back());
      }
    }
    return pointers;
  }();
  std::uint32_t flags = 0;
  if constexpr (requires { Format::flags; }) flags = Format::flags;
  static const lens_format table{
      sizeof(lens_format),
      flags,
      Format::id,
      Format::description,
      [](const lens_target* target, uint32_t* match, const lens_sink* error) {
        return guard(error, [&] { *match = detail::probe<Format>(Target(target), FileTypes(types)); });
      },
      [](const lens_target* target, const lens_catalog* collector, void** reader, const lens_sink* error) {
        return guard(error, [&] {
          auto* callbacks = new detail::Callbacks();
          *reader = callbacks;
          Catalog catalog(collector, *callbacks);
          Format::describe(Target(target), catalog);
        });
      },
      [](void* reader) { delete static_cast<detail::Callbacks*>(reader); },
      types.data(),
      types.size(),
      detail::checkpoint_finder<Format>()};
  return {LENS_EXT_FORMAT, &table};
}

}  // namespace lens
