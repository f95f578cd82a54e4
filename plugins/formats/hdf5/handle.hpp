#pragma once

#include <hdf5.h>

namespace hdf5 {

// Owns one of libhdf5's identifiers, or the failure to get one.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(id) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (is_valid()) H5Idec_ref(id_);
  }

  [[nodiscard]] hid_t id() const { return id_; }
  [[nodiscard]] bool is_valid() const { return id_ >= 0; }

 private:
  hid_t id_;
};

}  // namespace hdf5
