#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <fstream>

#include "config/config.hpp"

namespace lens::core {

// A temporary folder for configs.
class Folder {
 public:
  Folder() { REQUIRE(mkdtemp(path_.data()) != nullptr); }
  ~Folder() { std::filesystem::remove_all(path_); }

  std::string write(const std::string& name, const std::string& text) const {
    const std::filesystem::path file = path_ + "/" + name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
    return file;
  }

  [[nodiscard]] Config load(const std::string& text) const {
    Registry registry;
    return load_config(write("top.yaml", text), registry);
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "lens-test-XXXXXX";
};

}  // namespace lens::core
