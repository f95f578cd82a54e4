// Components down, layers across, and one character for each.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "output.hpp"

namespace lens::diff {
namespace {

constexpr std::size_t margin_columns = 36;  // for the names, the cell outside the layers and the totals
constexpr std::size_t least_columns = 16;
constexpr int levels = 9;

struct Axis {
  std::vector<std::uint64_t> layers;  // sorted
  std::size_t layers_per_cell = 1;
  std::size_t cell_width = 1;

  [[nodiscard]] std::size_t cell_count() const { return (layers.size() + layers_per_cell - 1) / layers_per_cell; }

  // The last cell is for what lies outside the layers.
  [[nodiscard]] std::size_t cell_of(std::uint64_t layer) const {
    if (layer == unknown) return cell_count();
    return static_cast<std::size_t>(std::ranges::lower_bound(layers, layer) - layers.begin()) / layers_per_cell;
  }

  [[nodiscard]] std::string ruler() const {
    const std::size_t step = cell_width > std::to_string(layers.back()).size() ? 1 : 8 / cell_width;
    std::string text;
    for (std::size_t cell = 0; cell < cell_count(); cell += step) {
      const std::string label = std::to_string(layers[cell * layers_per_cell]);
      const std::size_t start = cell * cell_width;
      if (cell > 0 && (text.size() >= start || start + label.size() > cell_count() * cell_width)) continue;
      text.resize(start, ' ');
      text += label;
    }
    return text;
  }
};

Axis axis_of(const Outcome& outcome, std::size_t screen_width) {
  std::set<std::uint64_t> layers;
  for (const Entry& entry : outcome.entries) {
    if (entry.layer != unknown) layers.insert(entry.layer);
  }
  if (layers.empty()) return {};
  const std::size_t room = std::max(screen_width, margin_columns + least_columns) - margin_columns;
  return {{layers.begin(), layers.end()},
          (layers.size() + room - 1) / room,
          std::clamp<std::size_t>(room / layers.size(), 1, 3)};
}

struct Line {
  std::vector<Total> cells;
  Total total;
};

std::optional<double> heat_of(const Total& cell) {
  const auto heat = cell.sums.rel_l2();
  return cell.count(Status::changed) > 0 && heat > 0 && std::isfinite(*heat) ? heat : std::nullopt;
}

// Logarithmic, and over a decade at least, so that an even change looks even.
struct Scale {
  double low = std::numeric_limits<double>::infinity();
  double high = 0;

  void cover(double heat) {
    high = std::max(high, heat);
    low = std::min({low, heat, high / 10});
  }

  [[nodiscard]] int level(double heat) const {
    const double share = (std::log(heat) - std::log(low)) / (std::log(high) - std::log(low));
    return share > 0 ? 1 + static_cast<int>(std::lround((levels - 1) * share)) : 1;
  }
};

Span mark_of(const Total& cell, const Scale& scale) {
  if (cell.tensor_count == 0) return " ";
  if (cell.count(Status::added) + cell.count(Status::removed) > 0) return {"!", LENS_RED};
  if (const auto heat = heat_of(cell)) {
    constexpr std::array<std::uint32_t, 3> colours{LENS_BLUE, LENS_YELLOW, LENS_RED};
    const int level = scale.level(*heat);
    return {std::to_string(level), colours.at(static_cast<std::size_t>(level - 1) / 3)};
  }
  if (cell.count(Status::changed) + cell.count(Status::reshaped) > 0) return {"!", LENS_RED};
  return cell.count(Status::not_compared) > 0 ? Span("?", LENS_YELLOW) : Span(".", LENS_DIM);
}

std::string legend_of(const Axis& axis, const Scale& scale, const std::string& marks, const Screen& screen) {
  std::string legend = fmt::format("1 to 9: relative L2 from {} to {}, on a log scale", screen.number(scale.low),
                                   screen.number(scale.high));
  const auto has = [&](char mark) { return marks.find(mark) != std::string::npos; };
  if (has('.')) legend += "; . matches";
  if (has('!')) legend += "; ! not comparable";
  if (has('?')) legend += "; ? not read";
  if (axis.layers_per_cell > 1) legend += fmt::format("; {} layers in a column", axis.layers_per_cell);
  return legend;
}

}  // namespace

void write_heat_map(const Outcome& outcome, Screen& screen) {
  const Axis axis = axis_of(outcome, screen.width());
  if (axis.layers.size() < 2) return;
  std::map<std::string, Line> lines;
  for (const Entry& entry : outcome.entries) {
    Line& line = lines[entry.component];
    line.cells.resize(axis.cell_count() + 1);
    line.cells[axis.cell_of(entry.layer)].add(entry);
    line.total.add(entry);
  }
  Scale scale;
  for (const auto& [component, line] : lines) {
    for (const Total& cell : line.cells) {
      if (const auto heat = heat_of(cell)) scale.cover(*heat);
    }
  }
  if (scale.high == 0) return;

  screen.heading("Change by layer and component");
  screen.line(
      {{fmt::format("  {:<11}{:<{}}  rest   rel L2", "layer", axis.ruler(), axis.cell_count() * axis.cell_width),
        LENS_DIM}});
  std::string marks;
  for (const auto& [component, line] : lines) {
    Row row{fmt::format("  {:<11}", component)};
    for (const Total& cell : line.cells) {
      Span mark = mark_of(cell, scale);
      marks += mark.text;
      const bool is_rest = &cell == &line.cells.back();
      mark.text = is_rest ? fmt::format("  {:<7}", mark.text) : fmt::format("{:<{}}", mark.text, axis.cell_width);
      row.push_back(mark);
    }
    const auto rel_l2 = line.total.sums.rel_l2();
    row.emplace_back(rel_l2 ? screen.number(*rel_l2) : "-");
    screen.line(row);
  }
  screen.paragraph({legend_of(axis, scale, marks, screen), LENS_DIM});
}

}  // namespace lens::diff
