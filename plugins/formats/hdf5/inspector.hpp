// libhdf5 crashes or loops on some damaged files, and has one lock for all its users. So it runs in a child process,
// under limits and with no file open, and only says where things lie. lens's own process never calls it.
#pragma once

#include <sys/types.h>

#include "formats/hdf5/object.hpp"

namespace hdf5 {

class Inspector {
 public:
  explicit Inspector(lens::Source source) : source_(source) {}
  Inspector(const Inspector&) = delete;
  Inspector& operator=(const Inspector&) = delete;
  ~Inspector() { stop(); }

  // A crash or a loop is the object's damage, and the next object gets a new process. If the system refuses the
  // process memory, that is std::bad_alloc.
  Object inspect(std::uint64_t address);

  // Whether so many objects have brought the library down that asking on would take too long.
  [[nodiscard]] bool is_exhausted() const;

 private:
  void start();
  int stop();
  std::optional<Object> request(std::uint64_t address);
  void await_message() const;

  lens::Source source_;
  pid_t child_ = -1;
  int socket_ = -1;
  int crashes_ = 0;
  int loops_ = 0;
};

}  // namespace hdf5
