#include "checkpoint.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <deque>
#include <sstream>

#include "classifiers/buckets/classifier.hpp"

namespace {

struct Described {
  explicit Described(const std::string& description) {
    std::string lengths;
    std::istringstream(description) >> name >> lengths >> dtype;
    std::replace(lengths.begin(), lengths.end(), 'x', ' ');
    std::istringstream numbers(lengths);
    info.element_count = 1;
    for (std::uint64_t length = 0; numbers >> length; info.element_count *= length) shape.push_back(length);
    info.name = lens::to_c(name);
    info.dtype_name = lens::to_c(dtype);
    info.dtype = lens::dtype_named(dtype).value();
    info.rank = static_cast<std::uint32_t>(shape.size());
    info.shape = shape.data();
  }

  std::string name;
  std::string dtype = "F32";
  std::vector<std::uint64_t> shape;
  lens_tensor_info info{};
};

}  // namespace

std::vector<lens::Class> classify(const std::vector<std::string>& descriptions) {
  std::deque<Described> described;
  std::vector<lens::Tensor> tensors;
  for (const std::string& description : descriptions) tensors.emplace_back(&described.emplace_back(description).info);
  std::vector<lens::Class> classes;
  const lens::buckets::Classes all = lens::buckets::Classifier::classify(tensors);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto [bucket, component, role, tags, layer] = all.at(i).value();
    classes.push_back({std::string(bucket), std::string(component), std::string(role), std::string(tags), layer});
  }
  return classes;
}

void check_table(std::string_view table) {
  constexpr std::string_view arrow = " -> ";
  std::vector<std::string> descriptions;
  std::vector<std::string> lines;
  std::istringstream text{std::string(table)};
  for (std::string line; std::getline(text >> std::ws, line);) {
    descriptions.push_back(line.substr(0, line.find(arrow)));
    lines.push_back(line);
  }
  const std::vector<lens::Class> classes = classify(descriptions);
  REQUIRE(!classes.empty());
  for (std::size_t i = 0; i < classes.size(); ++i) {
    const lens::Class& found = classes[i];
    std::string line = descriptions[i] + std::string(arrow) + found.bucket + " " + found.component;
    if (!found.tags.empty()) line += " " + found.tags;
    CHECK(line == lines[i]);
  }
}
