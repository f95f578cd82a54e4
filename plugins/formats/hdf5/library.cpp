#include "formats/hdf5/library.hpp"

#include <fmt/core.h>
#include <sys/time.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <unordered_set>

#include "formats/hdf5/channel.hpp"
#include "formats/hdf5/driver.hpp"
#include "formats/hdf5/handle.hpp"
#include "formats/hdf5/memory.hpp"
#include "formats/hdf5/types.hpp"
#include "lib/json_walk/json_walk.hpp"

namespace hdf5 {
namespace {

constexpr std::uint64_t items_per_step = 1000;
constexpr std::uint64_t max_compact_bytes = 64 << 10;

void begin_step() {
  const itimerval limit{{}, {max_step_seconds, 0}};
  setitimer(ITIMER_PROF, &limit, nullptr);
}

// Keeps the innermost cause of the first failure, which the library's next call would erase.
herr_t remember_cause(hid_t stack, void* cause) {
  exit_if_starved();
  const auto keep = [](unsigned /*depth*/, const H5E_error2_t* error, void* kept) {
    auto& text = *static_cast<std::string*>(kept);
    if (text.empty() && error->desc != nullptr) text = error->desc;
    return 0;
  };
  return H5Ewalk2(stack, H5E_WALK_UPWARD, keep, cause);
}

class Library {
 public:
  Library(int socket, std::uint64_t file_bytes) : driver_{socket, file_bytes} {
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, remember_cause, &cause_);
    H5PLset_loading_state(0);
    file_ = open_through(driver_);
    refusal_ = cause_;
  }

  Object inspect(std::uint64_t address) {
    object_ = {.address = address, .damage = {}, .unread_reason = {}, .group = {}, .dataset = {}};
    cause_ = file_ < 0 ? refusal_ : "";
    if (!succeeded(file_)) return std::move(object_);
    object_.declared_file_bytes = driver_.declared_bytes;
    const Handle opened(address == root_address ? H5Gopen2(file_, "/", H5P_DEFAULT) : H5Oopen_by_addr(file_, address));
    if (!succeeded(opened.id())) return std::move(object_);
    if (H5O_info_t info{}; address == root_address && H5Oget_info2(opened.id(), &info, H5O_INFO_BASIC) >= 0) {
      object_.address = info.addr;
    }
    switch (H5Iget_type(opened.id())) {
      case H5I_GROUP: read_group(opened.id()); break;
      case H5I_DATASET: read_dataset(opened.id()); break;
      default: check_named_type(opened.id());
    }
    return std::move(object_);
  }

 private:
  bool succeeded(std::int64_t result) { return holds(result >= 0, cause_.empty() ? "no cause is given" : cause_); }

  bool holds(bool condition, std::string_view damage) {
    if (!condition && object_.damage.empty()) object_.damage = damage;
    return condition;
  }

  // A dataset that has lost the message with its shape passes for a type with a name.
  void check_named_type(hid_t type) {
    constexpr std::uint64_t layout_message = 1U << 8;
    H5O_info_t info{};
    if (!succeeded(H5Oget_info2(type, &info, H5O_INFO_HDR))) return;
    holds((info.hdr.mesg.present & layout_message) == 0, "it has data but no shape");
  }

  void read_group(hid_t group) {
    object_.kind = Object::Kind::group;
    names_ = {};
    const auto add = [](hid_t parent, const char* name, const H5L_info_t* link, void* self) {
      return static_cast<Library*>(self)->add_link(parent, name, *link) ? 0 : 1;
    };
    if (!succeeded(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, this))) return;
    for (const char* list : {"layer_names", "weight_names"}) {
      for (std::string& path : texts_of(group, list)) object_.group.promised_paths.push_back(std::move(path));
    }
    if (const auto texts = texts_of(group, "keras_version"); !texts.empty())
      object_.group.keras_version = texts.front();
    if (!object_.group.keras_version.empty()) check_configs(group);
    succeeded(cause_.empty() ? 0 : -1);
  }

  // Keras parses these before it reads a weight.
  void check_configs(hid_t group) {
    for (const char* name : {"model_config", "training_config"}) {
      for (const std::string& text : texts_of(group, name)) {
        if (const auto error = json_walk::check(text, json_walk::Dialect::python); error && !error->is_limit) {
          holds(false, fmt::format("its attribute {} is not JSON: {}", name, error->cause));
        }
      }
    }
  }

  bool add_link(hid_t group, const char* name, const H5L_info_t& link) {
    if (!holds(names_.insert(name).second, "it lists a name twice")) return false;
    if (names_.size() % items_per_step == 0) begin_step();
    if (names_.size() > max_links) {
      object_.unread_reason = fmt::format("the group has more than {} members, which is the limit", max_links);
      return false;
    }
    // Readers look members up by name. A slash would make that follow links.
    holds(std::string_view(name).find('/') == std::string_view::npos && H5Lexists(group, name, H5P_DEFAULT) > 0,
          "it lists a name that its index does not find");
    if (link.type == H5L_TYPE_HARD) {
      if (holds(link.u.address != HADDR_UNDEF, "a member has no address")) {
        object_.group.links.push_back({name, link.u.address});
      }
    } else if (link.type != H5L_TYPE_SOFT) {
      object_.group.links.push_back({name});
    }
    return true;
  }

  void read_dataset(hid_t id) {
    object_.kind = Object::Kind::dataset;
    Dataset& dataset = object_.dataset;
    const Handle type(H5Dget_type(id));
    const Handle space(H5Dget_space(id));
    if (!succeeded(type.id()) || !succeeded(space.id())) return;
    if (!may_hold_numbers(type.id()) || H5Sget_simple_extent_type(space.id()) == H5S_NULL) {
      if (is_binary_string(id, type.id(), space.id())) {
        object_.unread_reason = "it is a string of binary data, which may hold weights";
      } else {
        object_.kind = Object::Kind::no_numbers;
      }
      return;
    }
    dataset.type = type_of(type.id());
    if (dataset.type.is_opaque && dataset.type.bytes == 2 &&
        texts_of(id, "dtype") == std::vector<std::string>{"bfloat16"}) {
      dataset.type.dtype = LENS_BF16;
    }
    const Handle creation(H5Dget_create_plist(id));
    if (!succeeded(creation.id())) return;
    const H5D_layout_t layout = H5Pget_layout(creation.id());
    if (!read_shape(space.id())) return;

    if (layout == H5D_VIRTUAL) {
      object_.unread_reason = "it is a virtual dataset, whose sources are not followed";
    } else if (H5Pget_external_count(creation.id()) > 0) {
      object_.unread_reason = "its values are in external storage, which is not followed";
    } else if (dataset.type.dtype != 0 || (dataset.type.is_opaque && dataset.type.bytes == 2)) {
      read_fill(creation.id(), type.id());
      if (layout == H5D_CHUNKED) return read_chunked(id, space.id(), creation.id());
      layout == H5D_COMPACT ? read_compact(id, type.id()) : read_contiguous(id);
    }
  }

  bool read_shape(hid_t space) {
    std::array<hsize_t, H5S_MAX_RANK> lengths{};
    std::array<hsize_t, H5S_MAX_RANK> most{};
    const int rank = H5Sget_simple_extent_dims(space, lengths.data(), most.data());
    if (!succeeded(rank)) return false;
    if (!holds(std::ranges::equal(lengths, most, std::less_equal()), "its shape exceeds its own maximum")) return false;
    object_.dataset.shape.assign(lengths.begin(), lengths.begin() + rank);
    return true;
  }

  void read_fill(hid_t creation, hid_t type) {
    H5D_fill_value_t state{};
    H5D_fill_time_t time{};
    if (!succeeded(H5Pfill_value_defined(creation, &state)) || !succeeded(H5Pget_fill_time(creation, &time))) return;
    if (state == H5D_FILL_VALUE_UNDEFINED || time == H5D_FILL_TIME_NEVER) return;
    object_.dataset.is_fill_chosen = state == H5D_FILL_VALUE_USER_DEFINED;
    object_.dataset.fill.resize(object_.dataset.type.bytes);
    succeeded(H5Pget_fill_value(creation, type, object_.dataset.fill.data()));
  }

  void read_compact(hid_t id, hid_t type) {
    Dataset& dataset = object_.dataset;
    dataset.layout = Dataset::Layout::compact;
    const std::uint64_t bytes = H5Dget_storage_size(id);
    if (!holds(bytes <= max_compact_bytes && bytes == product(dataset.shape, dataset.type.bytes),
               "its shape does not fit its data")) {
      return;
    }
    dataset.compact_bytes.resize(bytes);
    succeeded(H5Dread(id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, dataset.compact_bytes.data()));
  }

  void read_contiguous(hid_t id) {
    object_.dataset.length_bytes = H5Dget_storage_size(id);
    if (object_.dataset.length_bytes > 0) object_.dataset.offset_bytes = H5Dget_offset(id);
  }

  void read_chunked(hid_t id, hid_t space, hid_t creation) {
    Dataset& dataset = object_.dataset;
    dataset.layout = Dataset::Layout::chunked;
    std::array<hsize_t, H5S_MAX_RANK> lengths{};
    const int rank = H5Pget_chunk(creation, H5S_MAX_RANK, lengths.data());
    if (!holds(rank > 0 && std::cmp_equal(rank, dataset.shape.size()), "its chunks have another number of axes"))
      return;
    dataset.chunk_shape.assign(lengths.begin(), lengths.begin() + rank);
    if (!holds(product(dataset.chunk_shape) > 0, "its chunks are empty")) return;
    for (int i = 0; i < H5Pget_nfilters(creation); ++i) {
      unsigned parameter = 0;
      std::size_t count = 1;
      const H5Z_filter_t filter = H5Pget_filter2(creation, i, nullptr, &count, &parameter, 0, nullptr, nullptr);
      if (!succeeded(filter)) return;
      dataset.filters.push_back({static_cast<std::uint64_t>(filter), parameter});
    }
    const std::uint64_t cells = product(grid_of(dataset));
    if (cells > max_chunks - chunks_so_far_) {
      object_.unread_reason = fmt::format("the file has more than {} chunks, which is the limit", max_chunks);
      return;
    }
    chunks_so_far_ += cells;
    hsize_t written = 0;
    unsigned options = 0;
    if (!succeeded(H5Dget_num_chunks(id, space, &written)) || !succeeded(H5Pget_chunk_opts(creation, &options))) return;
    locate_chunks(id, written, (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0);
    holds(dataset.chunks.size() == written, "its index lists chunks that cannot be found by their place");
  }

  // H5Dget_chunk_info walks the whole index for each chunk. A read goes straight to it, and the driver sees where.
  void locate_chunks(hid_t id, std::uint64_t written, bool has_raw_edges) {
    Dataset& dataset = object_.dataset;
    const lens::Shape grid = grid_of(dataset);
    const std::uint64_t cells = product(grid);
    std::array<hsize_t, H5S_MAX_RANK> origin{};
    const auto advance = [&] {
      for (std::size_t axis = grid.size(); axis-- > 0; origin[axis] = 0) {
        origin[axis] += dataset.chunk_shape[axis];
        if (origin[axis] < dataset.shape[axis]) return;
      }
    };
    dataset.chunks.reserve(std::min(written, cells));
    driver_.is_locating = true;
    for (std::uint64_t cell = 0; cell < cells && dataset.chunks.size() < written; ++cell, advance()) {
      if (cell % items_per_step == 0) begin_step();
      std::uint32_t skipped = 0;
      hsize_t bytes = 0;
      if (H5Dget_chunk_storage_size(id, origin.data(), &bytes) < 0 || bytes == 0) continue;
      driver_.located_bytes = 0;
      void* buffer = untouched_buffer(bytes);
      if (H5Dread_chunk(id, H5P_DEFAULT, origin.data(), &skipped, buffer) < 0 || driver_.located_bytes == 0) continue;
      if (has_raw_edges && box_of(dataset, grid, cell).extent != dataset.chunk_shape) skipped = UINT32_MAX;
      const auto length = static_cast<std::uint32_t>(std::min<std::uint64_t>(driver_.located_bytes, UINT32_MAX));
      dataset.chunks.push_back({cell, driver_.located_offset, length, skipped});
    }
    driver_.is_locating = false;
  }

  Driver driver_;
  hid_t file_ = -1;
  std::string cause_;
  std::string refusal_;
  std::uint64_t chunks_so_far_ = 0;
  Object object_;
  std::unordered_set<std::string> names_;
};

}  // namespace

void serve_objects(int socket, std::uint64_t file_bytes) {
  std::optional<Library> library;
  for (std::uint64_t address = 0; receive_all(socket, &address, sizeof address);) {
    begin_step();
    if (!library) library.emplace(socket, file_bytes);
    Object object = library->inspect(address);
    exit_if_starved();
    if (errno == ENOMEM && !object.damage.empty()) _exit(over_budget_exit_code);
    errno = 0;
    begin_step();
    std::string reply = pack(std::move(object));
    if (reply.size() > max_message_bytes) {
      Object refusal;
      refusal.unread_reason =
          fmt::format("its description takes more than {} MiB, which is the limit", max_message_bytes >> 20);
      reply = pack(refusal);
    }
    const Message header{lens::unknown, reply.size()};
    reply.insert(0, reinterpret_cast<const char*>(&header), sizeof header);
    if (!send_all(socket, reply.data(), reply.size())) return;
  }
}

}  // namespace hdf5
