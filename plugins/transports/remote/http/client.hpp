// HTTP requests over reused connections. Only this folder touches libcurl.
#pragma once

#include <atomic>
#include <functional>
#include <lens/sdk/error.hpp>
#include <mutex>
#include <vector>

#include "message.hpp"

namespace lens::remote {

// No complete answer came.
class NetworkError : public Error {
 public:
  enum class Kind {
    interrupted,  // a cut, a reset or a stall
    unreachable,  // no such host, or nothing listens
    lasting,      // trying again cannot help, as with a certificate that is not trusted
  };

  NetworkError(Kind kind, const std::string& message) : Error(LENS_UNAVAILABLE, message), kind_(kind) {}
  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// Takes the body of a successful answer as it arrives. An exception from it ends the request, and is passed on.
class Receiver {
 public:
  virtual ~Receiver() = default;
  virtual void begin(const Response& head) = 0;
  virtual void write(std::string_view bytes) = 0;
};

struct Tuning {
  unsigned connections = 32;
  unsigned retries = 8;
  unsigned stall_seconds = 30;

  static Tuning from_environment();
};

// Safe on any thread.
class Client {
 public:
  explicit Client(Tuning tuning = Tuning::from_environment());
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  [[nodiscard]] const Tuning& tuning() const { return tuning_; }
  [[nodiscard]] std::uint64_t requests() const { return requests_; }
  [[nodiscard]] std::uint64_t bytes_received() const { return bytes_received_; }

  // One attempt, which follows no redirect. Throws NetworkError. Without a receiver, the body is kept, up to a limit.
  Response send(const Request& request, Receiver* receiver = nullptr);

  // The same, tried again with back-off after network errors and transient statuses, and built anew each time, so that
  // signatures stay fresh. `subject` names what is being read in the error of a lasting fault.
  Response fetch(const std::string& subject, const std::function<Request()>& build);

  // What is known of a server decides how patient to be with it.
  enum class Standing { unknown, answering, given_up };
  [[nodiscard]] Standing standing(const std::string& origin);
  void set_standing(const std::string& origin, Standing standing);

 private:
  void* borrow_handle(const std::string& origin);

  Tuning tuning_;
  std::atomic<std::uint64_t> requests_ = 0;
  std::atomic<std::uint64_t> bytes_received_ = 0;
  std::mutex mutex_;
  std::map<std::string, std::vector<void*>> idle_handles_;  // by origin; each keeps its connection open
  std::map<std::string, Standing> standings_;
};

// Empty if it is not set.
std::string environment(const char* name);

}  // namespace lens::remote
