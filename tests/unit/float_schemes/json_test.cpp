#include "common/quantization/json.hpp"

#include <doctest/doctest.h>

namespace lens::quantization {
namespace {

TEST_CASE("a declaration gives its values, and absent ones for everything else") {
  const Json root = Json::parse(R"({"a": {"size": [128, -1], "sym": false}, "b": "x", "b": "y", "offset": 0.5})");
  CHECK(root["a"]["size"].members().at(0).integer() == 128);
  CHECK(root["a"]["size"].members().at(1).integer() == -1);
  CHECK(root["a"]["sym"].flag() == false);
  CHECK(root["b"].text().compare("y") == 0);
  CHECK(root["offset"].number() == 0.5);
  CHECK_FALSE(root["offset"].integer());
  CHECK_FALSE(root["b"]["c"]["d"]);
}

TEST_CASE("Python's constants do not hide the rest of a config") {
  const Json root = Json::parse(R"({"limit": [0.0, Infinity, -Infinity, NaN], "name": "\"NaN", "bits": 4})");
  CHECK(root["bits"].integer() == 4);
  CHECK(root["name"].text().compare("\"NaN") == 0);
}

TEST_CASE("what is not JSON declares nothing") {
  for (const std::string& text : {std::string(), std::string(R"({"bits": 4)"), std::string(100'000, '[')}) {
    CHECK_FALSE(Json::parse(text));
  }
}

}  // namespace
}  // namespace lens::quantization
