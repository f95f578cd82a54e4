// A step of the build: `lens_compile_configs OUTPUT CONFIG...` writes the source of `bundled_configs()`.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "config/bundled.hpp"

namespace lens::core {

std::span<const BundledConfig> bundled_configs() { return {}; }

}  // namespace lens::core

int main(int count, char** arguments) try {
  std::string source =
      "#include \"config/bundled.hpp\"\n\nnamespace lens::core {\nconstexpr BundledConfig configs[] = {\n";
  for (const std::filesystem::path path : std::span(arguments, count).subspan(2)) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    const std::string name = "lens:" + path.stem().string();
    const std::string nodes = lens::core::flattened(lens::core::parse_yaml(text.str(), name));
    source += fmt::format("{{\"{}\", {{R\"nodes({})nodes\", {}}}}},\n", name, nodes, nodes.size());
  }
  source += "};\nstd::span<const BundledConfig> bundled_configs() { return configs; }\n}\n";
  return (std::ofstream(arguments[1]) << source << std::flush).good() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
