#include "lib/json_walk/json.hpp"

#include <doctest/doctest.h>

namespace json_walk {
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

SyntaxError error_in(std::string_view text) {
  std::optional<SyntaxError> error;
  Json::parse(text, &error);
  return error.value_or(SyntaxError{"", 0, false});
}

TEST_CASE("what Python refuses is refused, with its cause") {
  for (const auto& [text, cause] :
       std::vector<std::pair<std::string, std::string>>{{"{\"a\": 1,\n}", "trailing comma"},
                                                        {"[1, ]", "trailing comma"},
                                                        {"\xEF\xBB\xBF{}", "byte order mark"},
                                                        {"\xFF\xFE{", "UTF-16"},
                                                        {"[Inf]", "not a JSON value"},
                                                        {"[-NaN]", "not a JSON value"},
                                                        {"[True]", "not a JSON value"},
                                                        {"{'a': 1}", "double quotes"},
                                                        {"{} {}", "after its end"},
                                                        {"[\"caf\xE9 au lait\"]", "UTF-8"},
                                                        {std::string("{}\0", 3), "zero byte"}}) {
    const SyntaxError error = error_in(text);
    CAPTURE(error.cause);
    CHECK(error.cause.find(cause) != std::string::npos);
    CHECK_FALSE((error.ends_early || error.is_limit));
  }
  CHECK(error_in("[1e999]").is_limit);
  CHECK(error_in(std::string(200, '[') + std::string(200, ']')).is_limit);
}

TEST_CASE("every cut of a document ends early") {
  const std::string text = R"({"é\u00e9\ud83d\ude00\n": [true, null, -1.5e+3, -Infinity, NaN], "\ud800": {"b": 10}})";
  CHECK(Json::parse(text).members().at(1)["b"].integer() == 10);
  for (std::size_t size = 0; size < text.size(); ++size) {
    CAPTURE(size);
    CHECK(error_in(text.substr(0, size)).ends_early);
  }
}

}  // namespace
}  // namespace json_walk
