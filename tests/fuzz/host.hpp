// The real host and plugins, with a transport that serves the files of an input as memory://root.
#pragma once

#include "files.hpp"
#include "rules/judge.hpp"

namespace lens::fuzz {

// With every plugin loaded, since libFuzzer does not see the coverage of one that loads later.
core::Registry& registry();

// Until the next call.
void serve(const Files& files);
std::string address_of(std::string_view path);

// Fails unless the error blames the input.
void require_refusal(const Error& error);

// Also fails if a plugin did, or a fact is not JSON.
bool was_read_whole(const core::Checkpoint& checkpoint);

// What `lens analyze` does, with the rules compiled once.
class Analysis {
 public:
  explicit Analysis(core::Config config);

  static Analysis& in_full();
  static Analysis& by_hashes();

  [[nodiscard]] const core::AnalyzerSet& analyzers() const { return analyzers_; }

  core::Checkpoint read(std::string_view path);
  // Judges it and writes the reports. Returns whether all of it was read.
  bool report(core::Checkpoint checkpoint);

 private:
  core::Config config_;
  core::AnalyzerSet analyzers_;
  core::Judge judge_;
  core::Transports transports_;
};

}  // namespace lens::fuzz
