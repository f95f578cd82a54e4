#include "cli/existing_file.hpp"

#include <re2/re2.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "verify/manifest.hpp"

namespace lens::core {
namespace {

bool begins_like(const std::string& head, const char* pattern) {
  return RE2::PartialMatch(head, RE2(pattern, RE2::Latin1));
}

}  // namespace

Existing existing_at(const std::string& path) {
  std::error_code absent;
  if (Output::is_stream(path) || std::filesystem::file_size(path, absent) == 0 || absent) return Existing::nothing;
  std::string head(1024, '\0');
  std::ifstream file(path, std::ios::binary);
  head.resize(static_cast<std::size_t>(file.read(head.data(), std::ssize(head)).gcount()));
  if (begins_like(head, R"(^\{\s*"schema":\s*\d+,\s*"command":)") ||
      begins_like(head, R"((?s)^<!doctype html>.*<title>lens report</title>)") ||
      begins_like(head, R"(^<\?xml [^>]*>\s*<testsuites name="lens )"))
    return Existing::report;
  if (begins_like(head, R"(^\{\s*"schema":\s*\d+,\s*"findings":)")) return Existing::baseline;
  if (begins_like(head, R"(^(\w+,)+(dtype|max_abs_diff|kl_div)(,[\w.-]+){2,}(\n|,?$))")) return Existing::table;
  if (begins_like(head, R"(^\w[\w .-]*(,[\w .-]*)+(\n|$))")) return Existing::other_table;
  return is_manifest(path) ? Existing::manifest : Existing::foreign;
}

bool has_a_loaders_name(const std::string& path, FileTypes types) {
  return types.is(std::filesystem::path(path).filename().string(), ~std::uint32_t{LENS_TYPE_RUNTIME});
}

bool lies_with_a_checkpoint(const std::string& path, FileTypes types) {
  std::error_code failure;
  for (const std::filesystem::path& file :
       {std::filesystem::absolute(path, failure), std::filesystem::canonical(path, failure)}) {
    for (std::filesystem::directory_iterator entry(file.parent_path(), failure), end; entry != end;
         entry.increment(failure)) {
      if (has_a_loaders_name(entry->path(), types)) return true;
    }
  }
  return false;
}

bool is_same_file(const std::string& a, const std::string& b) {
  struct stat first {};
  struct stat second {};
  return ::stat(a.c_str(), &first) == 0 && ::stat(b.c_str(), &second) == 0 && S_ISREG(first.st_mode) &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace lens::core
