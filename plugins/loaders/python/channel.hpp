// The socket between lens and Python. Each message is a JSON object and a NUL. sdk/python/ckpt_lens/_channel.py is the
// other end.
#pragma once

#include <unistd.h>

#include <functional>
#include <optional>
#include <string>
#include <utility>

namespace lens::python {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

class Channel {
 public:
  Channel() = default;
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  // If the other side is gone, the next `receive` says so.
  void send(const std::string& json, const Descriptor& attached = Descriptor());
  // Nothing once the other side has closed the socket, or `has_ended` although a process that it started still has it.
  std::optional<std::string> receive(const std::function<bool()>& has_ended);

 private:
  Descriptor socket_;
  std::string received_;
};

// The text of `errno`.
std::string system_cause();

}  // namespace lens::python
