#include "host.hpp"
#include "targets.hpp"

namespace lens::fuzz {
namespace {

// Statistics, rules and reports take several times as long as parsing and reading, so only some inputs get them.
bool gets_full_analysis(const Files& files) {
  std::size_t hash = 0;
  for (const auto& [name, content] : files.contents) hash += std::hash<std::string>()(content);
  return hash % 8 == 0;
}

}  // namespace

bool fuzz_checkpoint(const Files& files) {
  serve(files);
  if (gets_full_analysis(files)) return Analysis::in_full().report(Analysis::in_full().read(files.path));
  return was_read_whole(Analysis::by_hashes().read(files.path));
}

}  // namespace lens::fuzz
