#include "server.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <lens/text.hpp>

namespace lens::python {
namespace {

// As an object, since std::quoted would be chosen over a function.
constexpr auto quoted = json_walk::quoted;

// One buffer then serves all small tensors.
constexpr std::size_t smallest_buffer_bytes = 1 << 20;

template <class Range, class Spell>
std::string array_of(const Range& items, Spell spell) {
  std::string json = "[";
  for (const auto& item : items) json.append(json.size() > 1 ? "," : "").append(spell(item));
  return json + ']';
}

std::string number_or_null(std::uint64_t number) { return number == unknown ? "null" : std::to_string(number); }

// In the order of the fields of `Entry`.
std::string entry_of(const Member& tensor) {
  return fmt::format("[{},{},{},{},{},{},{},{},{},{}]", quoted(tensor.name()), quoted(tensor.dtype_name()),
                     quoted(is_dtype(tensor.dtype()) ? traits(tensor.dtype()).name : ""),
                     array_of(tensor.shape(), [](std::uint64_t extent) { return std::to_string(extent); }),
                     quoted(tensor.bucket()), quoted(tensor.component()), number_or_null(tensor.layer()),
                     quoted(tensor.scheme()), number_or_null(tensor.part_of()), quoted(tensor.prefix()));
}

}  // namespace

std::string description_of(const WholeTensors& checkpoint, const std::vector<std::string>& losses) {
  std::vector<Member> members;
  while (members.size() < checkpoint.size()) members.push_back(checkpoint.member(members.size()));
  // JSON goes as text, so that Python parses only what is used.
  const auto fact = [](const auto& entry) { return fmt::format("[{},{}]", quoted(entry.first), quoted(entry.second)); };
  const auto document = [](const Document& entry) {
    return fmt::format("[{},{}]", quoted(fmt::format("{}{}", entry.prefix, entry.name)), quoted(entry.json));
  };
  return fmt::format(R"({{"target":{},"budget":{},"losses":{},"metadata":{},"documents":{},"tensors":{}}})",
                     quoted(checkpoint.name()), checkpoint.get()->budget_bytes, array_of(losses, quoted),
                     array_of(checkpoint.facts(), fact), array_of(checkpoint.documents(), document),
                     array_of(members, entry_of));
}

void TensorServer::Unmap::operator()(void* pages) const { munmap(pages, bytes); }

void* TensorServer::provide(std::size_t bytes) {
  if (const auto known = buffers_.find(wanted_); known != buffers_.end()) {
    if (known->second.get_deleter().bytes < bytes) throw Error(LENS_FAILED, "Python named a buffer that is too small");
    return known->second.get();
  }
  bytes = std::max(bytes, smallest_buffer_bytes);
  // Unlike /dev/shm, which is 64 MiB in a container, this has no limit of its own and leaves nothing behind.
  Descriptor file(memfd_create("lens-tensor", MFD_CLOEXEC));
  void* pages = MAP_FAILED;
  if (file.get() >= 0 && ftruncate(file.get(), static_cast<off_t>(bytes)) == 0)
    pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (pages == MAP_FAILED) {
    throw unavailable(
        fmt::format("{} bytes of shared memory were refused: {}. Raise the limits that `ulimit -a` shows.",
                    with_commas(bytes), system_cause()));
  }
  fresh_ = std::move(file);
  return buffers_.try_emplace(wanted_, pages, Unmap{bytes}).first->second.get();
}

void TensorServer::answer(const json_walk::Json& request, const WholeTensors& checkpoint, Channel& channel) {
  const auto number = [](const json_walk::Json& value) { return value.integer().value_or(-1); };
  for (const json_walk::Json& buffer : request["drop"].items()) buffers_.erase(number(buffer));
  wanted_ = number(request["buffer"]);
  const lens_memory memory{
      this, detail::guarded([](TensorServer& self, size_t bytes, void** out) { *out = self.provide(bytes); })};
  std::string failure;
  const lens_sink error = sink_into(failure);
  const lens_status status =
      checkpoint.get()->read(checkpoint.get(), static_cast<std::size_t>(number(request["read"])),
                             dtype_named(request["dtype"].text()).value_or(0),
                             static_cast<std::uint64_t>(number(request["held"])), &memory, &error);
  channel.send(fmt::format(R"({{"id":{},"status":{},"error":{}}})", number(request["id"]), status, quoted(failure)),
               std::exchange(fresh_, Descriptor()));
}

}  // namespace lens::python
