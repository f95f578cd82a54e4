#include "channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <thread>

#include <lens/sdk/export.hpp>

namespace lens::python {

namespace {

// Waking a core takes longer than a small tensor does, so this stays awake for a moment before it waits.
bool becomes_readable(int socket) {
  using namespace std::chrono_literals;
  constexpr int wait_milliseconds = 100;
  pollfd wanted{socket, POLLIN, 0};
  for (const auto end = std::chrono::steady_clock::now() + 200us; std::chrono::steady_clock::now() < end;) {
    if (poll(&wanted, 1, 0) > 0) return true;
    std::this_thread::yield();
  }
  return poll(&wanted, 1, wait_milliseconds) > 0;
}

}  // namespace

std::string system_cause() { return std::generic_category().message(errno); }

void Channel::send(const std::string& json, const Descriptor& attached) {
  iovec rest{const_cast<char*>(json.c_str()), json.size() + 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
  message.msg_iov = &rest;
  message.msg_iovlen = 1;
  if (const int number = attached.get(); number >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof number);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &number, sizeof number);
  }
  while (rest.iov_len > 0) {
    const ssize_t count = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    // Half a message would leave both sides waiting.
    if (count < 0) return void(shutdown(socket_.get(), SHUT_RDWR));
    rest = {static_cast<char*>(rest.iov_base) + count, rest.iov_len - static_cast<std::size_t>(count)};
    message.msg_controllen = 0;
  }
}

std::optional<std::string> Channel::receive(const std::function<bool()>& has_ended) {
  std::size_t end = received_.find('\0');
  while (end == std::string::npos) {
    throw_if_cancelled();
    if (!becomes_readable(socket_.get())) {
      if (has_ended()) return std::nullopt;
      continue;
    }
    std::array<char, 4096> chunk{};
    const ssize_t count = recv(socket_.get(), chunk.data(), chunk.size(), 0);
    if (count <= 0) return std::nullopt;
    const std::size_t searched = received_.size();
    end = received_.append(chunk.data(), static_cast<std::size_t>(count)).find('\0', searched);
  }
  std::string message = received_.substr(0, end);
  received_.erase(0, end + 1);
  return message;
}

}  // namespace lens::python
