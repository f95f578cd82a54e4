// The real host and plugins, with a transport that serves the files of an input as memory://root.
#pragma once

#include "engine/run.hpp"
#include "files.hpp"

namespace lens::fuzz {

// With every plugin loaded, since libFuzzer does not see the coverage of one that loads later.
core::Registry& registry();

// Until the next call.
void serve(const Files& files);
std::string address_of(std::string_view path);

// Fails unless the error blames the input.
void require_refusal(const Error& error);

// Also fails if a plugin did, or metadata is not JSON.
bool was_read_whole(const core::Checkpoint& checkpoint);

// Fails unless the JSON is valid.
void write_reports(const core::Report& report);

// What `lens analyze` does, with the rules compiled once.
class Analysis {
 public:
  explicit Analysis(std::optional<std::string> config) : run_({.rules = {std::move(config)}}, registry()) {}

  static Analysis& in_full();
  static Analysis& by_hashes();

  [[nodiscard]] const std::vector<core::Metric>& metrics() const { return run_.analyzers.tensor_metrics(); }

  core::Checkpoint read(std::string_view path);
  // Judges it and writes the reports. Returns whether all of it was read.
  bool report(core::Checkpoint checkpoint);

 private:
  core::Run run_;
};

}  // namespace lens::fuzz
