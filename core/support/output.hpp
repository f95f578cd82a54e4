#pragma once

#include <functional>

#include "support/basics.hpp"

namespace lens::core {

// Standard output ("-"), or a file that appears under its name only once it is complete.
class Output {
 public:
  static constexpr const char* standard_error = "/dev/stderr";

  explicit Output(std::string path);
  // Hands its text to a function instead, piece by piece.
  explicit Output(std::function<void(std::string_view)> take) : take_(std::move(take)) {}
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  // Standard output, a device or a pipe, which are written in place: replacing /dev/null would be a disaster.
  static bool is_stream(const std::string& path);
  // Throws now what writing to `path` would throw after hours of scanning.
  static void check_writable(const std::string& path);

  [[nodiscard]] int descriptor() const { return descriptor_; }

  using Escape = void (*)(std::string& to, std::string_view text);

  // What is written from now on is appended by this function, or as it is if that is null.
  void escape_with(Escape escape) { escape_ = escape; }
  void write(std::string_view text);
  void commit();

  template <class... Arguments>
  void print(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    write(fmt::format(format, std::forward<Arguments>(arguments)...));
  }

 private:
  void open_replacement();
  void flush();
  [[nodiscard]] Error failure() const;

  std::function<void(std::string_view)> take_;
  std::string path_;
  std::string destination_;  // empty unless a file is to be replaced
  std::string temporary_;    // empty while the file has no name
  std::string pending_;
  Escape escape_ = nullptr;
  int descriptor_ = -1;
  bool reader_left_ = false;
};

}  // namespace lens::core
