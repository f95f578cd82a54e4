#include "formats/hdf5/channel.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <type_traits>

namespace hdf5 {
namespace {

constexpr std::size_t usual_bytes = 4096;  // of all but the chunks

// Every pattern of their bits is a value, so a list of them crosses as its bytes.
template <class List>
concept PlainList = std::is_same_v<List, std::string> || std::is_same_v<List, std::vector<Chunk>>;
static_assert(std::has_unique_object_representations_v<Chunk>);

class Packer {
 public:
  explicit Packer(std::size_t expected_bytes) { bytes_.reserve(expected_bytes); }

  void operator()(auto&... fields) { (put(fields), ...); }
  std::string take() { return std::move(bytes_); }

 private:
  template <class Field>
  void put(Field& field) {
    if constexpr (std::is_scalar_v<Field>) {
      bytes_.append(reinterpret_cast<const char*>(&field), sizeof field);
    } else if constexpr (PlainList<Field>) {
      std::uint64_t count = field.size();
      put(count);
      bytes_.append(reinterpret_cast<const char*>(field.data()), count * sizeof field[0]);
    } else if constexpr (requires { field.size(); }) {
      std::uint64_t count = field.size();
      put(count);
      for (auto& item : field) put(item);
    } else {
      field.transfer(*this);
    }
  }

  std::string bytes_;
};

class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  void operator()(auto&... fields) { (get(fields), ...); }
  [[nodiscard]] bool is_done() const { return is_sound_ && rest_.empty(); }

 private:
  template <class Field>
  void get(Field& field) {
    if constexpr (std::is_scalar_v<Field>) {
      is_sound_ = is_sound_ && rest_.size() >= sizeof field;
      if (!is_sound_) return;
      std::memcpy(&field, rest_.data(), sizeof field);
      rest_.remove_prefix(sizeof field);
    } else if constexpr (PlainList<Field>) {
      std::uint64_t count = 0;
      get(count);
      is_sound_ = is_sound_ && count <= rest_.size() / sizeof field[0];
      if (!is_sound_) return;
      field.resize(count);
      rest_.remove_prefix(rest_.copy(reinterpret_cast<char*>(field.data()), count * sizeof field[0]));
    } else if constexpr (requires { field.size(); }) {
      std::uint64_t count = 0;
      get(count);
      for (; count > 0 && is_sound_; --count) {
        field.push_back({});
        get(field.back());
      }
    } else {
      field.transfer(*this);
    }
  }

  std::string_view rest_;
  bool is_sound_ = true;
};

bool repeat_until_done(std::size_t length, auto step) {
  for (std::size_t done = 0; done < length;) {
    const ssize_t count = step(done);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) done += count;
  }
  return true;
}

}  // namespace

bool send_all(int socket, const void* data, std::size_t length) {
  return repeat_until_done(length, [&](std::size_t done) {
    return send(socket, static_cast<const char*>(data) + done, length - done, MSG_NOSIGNAL);
  });
}

bool receive_all(int socket, void* out, std::size_t length) {
  return repeat_until_done(
      length, [&](std::size_t done) { return recv(socket, static_cast<char*>(out) + done, length - done, 0); });
}

std::string pack(Object object) {
  Packer packer(object.dataset.chunks.size() * sizeof(Chunk) + usual_bytes);
  object.transfer(packer);
  return packer.take();
}

std::optional<Object> unpack(std::string_view bytes) {
  Object object;
  Unpacker unpacker(bytes);
  object.transfer(unpacker);
  if (!unpacker.is_done()) return std::nullopt;
  return object;
}

}  // namespace hdf5
