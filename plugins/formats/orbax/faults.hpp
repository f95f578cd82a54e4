// Damage, on its way from where it is found to one finding for each cause.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include <lens/sdk/format.hpp>

namespace orbax {

// Thrown by what reads a part of the checkpoint, and caught where the array that needs that part is known.
struct Fault : std::exception {
  explicit Fault(lens::Finding of, std::string shared_cause = {})
      : finding(std::move(of)), cause(std::move(shared_cause)) {}
  [[nodiscard]] const char* what() const noexcept override { return finding.message.c_str(); }

  lens::Finding finding;
  std::string cause;  // faults with the same one become one finding; empty if this place is the cause
};

Fault malformed(const std::string& file, std::string message, std::uint64_t offset = lens::unknown,
                std::uint64_t length = lens::unknown);
Fault checksum_mismatch(const std::string& file, std::string message, std::uint64_t offset, std::uint64_t length);
Fault truncated(const lens::Source& file, std::uint64_t needed_bytes);

// What kept a part from being read. A fault of the disk or the network is neither, and is not caught.
struct Failure {
  std::shared_ptr<const Fault> fault = {};
  std::string unsupported = {};

  explicit operator bool() const { return fault || !unsupported.empty(); }
};

// `file` is blamed for damage that names no place of its own.
template <class Action>
Failure attempt(const std::string& file, Action action) {
  try {
    action();
    return {};
  } catch (const Fault& fault) {
    return {std::make_shared<Fault>(fault)};
  } catch (const lens::Error& error) {
    if (error.status() == LENS_DAMAGED) return {std::make_shared<Fault>(malformed(file, error.what()))};
    if (error.status() != LENS_UNSUPPORTED) throw;
    return {nullptr, error.what()};
  }
}

class Faults {
 public:
  void add(const Fault& fault, const std::string& tensor = {});
  void report(lens::Catalog& catalog);

 private:
  struct Group {
    lens::Finding finding;
    std::set<std::string> places;
  };

  std::map<std::string, Group> by_cause_;
};

}  // namespace orbax
