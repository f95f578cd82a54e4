#include "paths.hpp"

#include "lib/numbering/numbering.hpp"

namespace lens::adapter {
namespace {

bool is_number(std::string_view segment) { return numbering::number(segment).has_value(); }

}  // namespace

bool is_path(std::string_view name) { return name.size() <= 512 && std::ranges::count(name, '.') <= 32; }

Segments segments_of(std::string_view path) {
  Segments segments;
  for (; !path.empty(); path = without_first(path)) segments.push_back(path.substr(0, path.find('.')));
  return segments;
}

std::string path_of(std::span<const std::string_view> segments) {
  std::string path;
  for (const std::string_view segment : segments) path.append(path.empty() ? "" : ".").append(segment);
  return path;
}

std::string_view parent_of(std::string_view path) {
  const std::size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::string_view without_first(std::string_view path) {
  const std::size_t dot = path.find('.');
  return path.substr(dot == std::string_view::npos ? path.size() : dot + 1);
}

std::string flattened(std::string_view path) {
  std::string flat(path);
  std::ranges::replace(flat, '.', '_');
  return flat;
}

std::string family_of(std::string_view path) {
  Segments segments = segments_of(path);
  std::ranges::replace_if(segments, is_number, "0");
  return path_of(segments);
}

std::optional<std::string> renumbered(std::string_view path, std::string_view other) {
  Segments segments = segments_of(path);
  Segments numbers = segments_of(other);
  std::erase_if(numbers, std::not_fn(is_number));
  if (std::ranges::count_if(segments, is_number) != std::ssize(numbers)) return std::nullopt;
  auto next = numbers.begin();
  for (std::string_view& segment : segments) {
    if (is_number(segment)) segment = *next++;
  }
  return path_of(segments);
}

std::optional<LayerPath> layer_path(std::string_view path) {
  for (std::string_view rest = without_first(path); !rest.empty(); rest = without_first(rest)) {
    const std::size_t dot = path.size() - rest.size() - 1;
    if (const auto layer = numbering::number(rest.substr(0, rest.find('.'))))
      return LayerPath{path.substr(0, dot), *layer, path.substr(dot)};
  }
  return std::nullopt;
}

bool Endings::matches(std::string_view path) const {
  for (; !path.empty() && !empty(); path = without_first(path)) {
    if (has(path)) return true;
  }
  return false;
}

bool Endings::covers(std::string_view path) const {
  for (; !path.empty() && !empty(); path = parent_of(path)) {
    if (matches(path)) return true;
  }
  return false;
}

}  // namespace lens::adapter
