// Runs every input of the corpus, and a few seeded mutations of each, without libFuzzer.
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "mutations.hpp"
#include "targets.hpp"

namespace lens::fuzz {
namespace {

constexpr unsigned mutations_per_input = 12;

void replay(const FuzzTarget& target, const std::filesystem::path& folder) {
  const std::set<std::filesystem::path> paths{std::filesystem::directory_iterator(folder), {}};
  for (const std::filesystem::path& path : paths) {
    std::ifstream file(path, std::ios::binary);
    const std::string input{std::istreambuf_iterator<char>(file), {}};
    std::fprintf(stderr, "%s\n", path.c_str());
    // A seed that is refused no longer leads into the parser that it was made for.
    if (!run_target(target, input) && path.filename().string().starts_with("valid-")) fail("it was refused");
    std::mt19937 seeds(input.size());
    for (unsigned i = 0; i < mutations_per_input; ++i) run_target(target, mutated(input, seeds()));
  }
}

}  // namespace
}  // namespace lens::fuzz

int main(int argc, char** argv) {
  if (argc != 2) lens::fuzz::fail("usage: lens_fuzz CORPUS");
  for (const lens::fuzz::FuzzTarget& target : lens::fuzz::all_targets())
    lens::fuzz::replay(target, std::filesystem::path(argv[1]) / target.name);
}
