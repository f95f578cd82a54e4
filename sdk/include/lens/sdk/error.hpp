// Exceptions on either side of the C boundary, and statuses across it.
#pragma once

#include <cstdint>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "../plugin.h"

namespace lens {

inline constexpr std::uint64_t unknown = LENS_UNKNOWN;

inline lens_str to_c(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view view(lens_str text) { return {text.data, text.size}; }

// Its message names the cause, the place and the remedy. The statuses are explained in <lens/abi/base.h>.
class Error : public std::runtime_error {
 public:
  Error(lens_status status, const std::string& message) : std::runtime_error(printable(message)), status_(status) {}
  [[nodiscard]] lens_status status() const { return status_; }

 private:
  // what() would end at a NUL, which names from a file can hold.
  static std::string printable(std::string message) {
    for (auto at = message.find('\0'); at != std::string::npos; at = message.find('\0', at)) {
      message.replace(at, 1, "\\x00");
    }
    return message;
  }

  lens_status status_;
};

inline Error not_found(const std::string& message) { return {LENS_NOT_FOUND, message}; }
inline Error damaged(const std::string& message) { return {LENS_DAMAGED, message}; }
inline Error unsupported(const std::string& message) { return {LENS_UNSUPPORTED, message}; }
inline Error unavailable(const std::string& message) { return {LENS_UNAVAILABLE, message}; }
inline Error denied(const std::string& message) { return {LENS_DENIED, message}; }

// Arithmetic on sizes that come from a file.
inline std::uint64_t checked_add(std::uint64_t a, std::uint64_t b) {
  std::uint64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw damaged("a size or offset does not fit in 64 bits");
  return sum;
}

inline std::uint64_t checked_multiply(std::uint64_t a, std::uint64_t b) {
  std::uint64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw damaged("a size or offset does not fit in 64 bits");
  return product;
}

inline void write(const lens_sink* sink, std::string_view bytes) { sink->write(sink->context, to_c(bytes)); }

inline lens_sink sink_into(std::string& text) {
  return {&text, [](void* context, lens_str bytes) { static_cast<std::string*>(context)->append(view(bytes)); }};
}

// Runs the body of a C callback, and turns an exception into a status.
template <class Body>
lens_status guard(const lens_sink* error, Body&& body) noexcept {
  try {
    body();
    return LENS_OK;
  } catch (const Error& failure) {
    write(error, failure.what());
    return failure.status();
  } catch (const std::bad_alloc&) {
    write(error, "out of memory");
    return LENS_NO_MEMORY;
  } catch (const std::exception& failure) {
    write(error, failure.what());
  } catch (...) {
    write(error, "an exception of unknown type");
  }
  return LENS_FAILED;
}

// Calls a C function whose last parameter is its error sink, and throws its failure. An exception that a hand-written
// table lets escape is a failure like any other.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  std::string message;
  const lens_sink error = sink_into(message);
  lens_status returned = LENS_OK;
  const lens_status thrown = guard(&error, [&] { returned = function(arguments..., &error); });
  if (thrown != LENS_OK || returned != LENS_OK) throw Error(thrown != LENS_OK ? thrown : returned, message);
}

namespace detail {

// As `call`, for a function whose last parameter before the error sink receives its result.
template <class Result, class Function, class... Arguments>
Result call_for(Function function, Arguments... arguments) {
  Result result{};
  call(function, arguments..., &result);
  return result;
}

template <class Method>
struct Guarded;

template <class Body, class Owner, class... Parameters>
struct Guarded<void (Body::*)(Owner&, Parameters...) const> {
  template <class Handle>
  using Callback = lens_status (*)(Handle*, Parameters..., const lens_sink*);

  static void* address(void* handle) { return handle; }
  static void* address(const auto* handle) { return handle->host_data; }

  template <class Handle>
  static lens_status run(Handle* handle, Parameters... arguments, const lens_sink* error) {
    return guard(error, [&] { Body()(*static_cast<Owner*>(address(handle)), arguments...); });
  }

  template <class Handle>
  operator Callback<Handle>() const {
    return run<Handle>;
  }
};

// Makes a C callback of `[](Owner& self, ...) { ... }`. The callback takes a handle for `self`, which is a `void*` or a
// struct with `host_data`, and an error sink after the other parameters.
template <class Body>
Guarded<decltype(&Body::operator())> guarded(Body /*body*/) {
  return {};
}

}  // namespace detail

}  // namespace lens
