#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <queue>
#include <unordered_map>

#include <lens/text.hpp>

#include "lib/tables/titles.hpp"
#include "output.hpp"

namespace lens::tree {
namespace {

constexpr std::size_t screen_lines = 34;  // for the tree, which leaves room for the totals
constexpr std::size_t bar_columns = 10;
constexpr std::size_t gauge_columns = bar_columns + 20;
constexpr std::size_t indent_columns = 2;
constexpr std::size_t name_columns = 44;  // a longer name pushes aside its own details only
constexpr std::size_t max_name_bytes = 100;
constexpr std::size_t shown_keys = 8;
constexpr std::size_t shown_entry_bytes = 60;
constexpr std::size_t shown_notes = 3;

// How many children of each node are shown.
using Openings = std::unordered_map<const Node*, std::size_t>;

std::size_t lines_of(std::span<const Node> nodes) {
  const auto has_parts = [](const Node& node) { return node.weight != nullptr && !node.weight->parts.empty(); };
  return nodes.size() + static_cast<std::size_t>(std::ranges::count_if(nodes, has_parts));
}

// Such as a linear layer, with its weight and bias. Its line says most of that even while it is closed.
bool is_module(const Node& node) {
  const auto is_plain = [](const Node& child) {
    return child.weight != nullptr && !child.weight->is_lost && !child.weight->is_undecodable;
  };
  return node.children.size() == 2 && std::ranges::all_of(node.children, is_plain);
}

// Opens the largest branches first, and modules last. One with too many children shows some, if that is worth the
// lines.
Openings openings_within(const Node& root, std::size_t lines) {
  constexpr std::size_t fewest_shown = 4;
  const auto is_smaller = [](const Node* a, const Node* b) {
    return std::pair(!is_module(*a), a->bytes) < std::pair(!is_module(*b), b->bytes);
  };
  std::priority_queue<const Node*, std::vector<const Node*>, decltype(is_smaller)> closed(is_smaller, {&root});
  Openings openings;
  while (!closed.empty()) {
    const Node* node = closed.top();
    closed.pop();
    std::span<const Node> shown = node->children;
    if (lines_of(shown) > lines) {
      shown = shown.first(std::min(shown.size() - 1, (lines - std::min<std::size_t>(lines, 1)) / 2));
      if (shown.size() < fewest_shown) continue;
      --lines;
    }
    lines -= lines_of(shown);
    openings[node] = shown.size();
    for (const Node& child : shown) {
      if (!child.children.empty()) closed.push(&child);
    }
  }
  return openings;
}

double share_of(std::uint64_t bytes, std::uint64_t all) {
  return all == 0 ? 0 : std::min(1.0, static_cast<double>(bytes) / static_cast<double>(all));
}

std::string bar_of(double share) {
  const auto halves = static_cast<std::size_t>(std::lround(share * 2 * bar_columns));
  std::string bar;
  for (std::size_t column = 0; column < bar_columns; ++column) {
    bar += halves >= 2 * column + 2 ? "█" : halves == 2 * column + 1 ? "▌" : " ";
  }
  return bar;
}

std::string description_of(const Node& node) {
  const Weight& weight = *node.weight;
  if (weight.dtype.empty()) return weight.is_lost ? "lost" : "not decodable";
  std::string text = weight.type() + " " + bracketed(weight.shape);
  if (!node.tied_to.empty()) text += ", tied to " + shortened(node.tied_to, max_name_bytes);
  if (weight.is_lost) text += ", lost";
  if (weight.is_undecodable) text += ", not decodable";
  return text;
}

std::string summary_of(const Node& branch) {
  if (!is_module(branch)) return counted(branch.tensors, "tensor");
  const Node& largest = branch.children.front();
  return fmt::format("{} {}, {}", shortened(largest.name, name_columns), description_of(largest),
                     shortened(branch.children.back().name, name_columns));
}

class TreeWriter {
 public:
  TreeWriter(const Node& root, const Detail& detail, Screen& screen)
      : root_(root),
        detail_(detail),
        screen_(screen),
        openings_(openings_within(root, detail.fits_screen ? screen_lines : SIZE_MAX)) {}

  void write() {
    add_children(root_, 0);
    std::size_t columns = 0;
    for (const Line& line : lines_) {
      if (!line.details.text.empty() && line.name.text.size() <= name_columns)
        columns = std::max(columns, line.name.text.size());
    }
    for (const Line& line : lines_) write_line(line, columns);
    if (has_closed_branches_) screen_.paragraph({"Small branches are closed; --depth N opens N levels.", LENS_DIM});
  }

 private:
  struct Line {
    std::optional<std::uint64_t> bytes;
    Span name;
    Span details = "";
  };

  void add_children(const Node& parent, std::size_t level) {
    const std::size_t shown = shown_children(parent);
    for (const Node& child : std::span(parent.children).first(shown)) add_node(child, level);
    if (shown == parent.children.size()) return;
    has_closed_branches_ = true;
    if (shown == 0) return;
    std::uint64_t bytes = 0;
    for (const Node& child : std::span(parent.children).subspan(shown)) bytes += child.bytes;
    lines_.push_back({bytes, {indent(level) + screen_.count(parent.children.size() - shown) + " more", LENS_DIM}});
  }

  void add_node(const Node& node, std::size_t level) {
    std::string name = indent(level) + (detail_.is_verbose ? node.name : shortened(node.name, max_name_bytes));
    if (node.count > 1) name += fmt::format(" x{}", node.count);
    if (node.weight == nullptr) {
      const std::string details = shown_children(node) == 0 ? summary_of(node) : "";
      lines_.push_back({node.bytes, {name, LENS_BOLD}, {details, LENS_DIM}});
      add_children(node, level + 1);
      return;
    }
    const bool is_amiss = node.weight->is_lost || node.weight->is_undecodable;
    lines_.push_back({node.bytes, name, Span(description_of(node), is_amiss ? LENS_YELLOW : LENS_PLAIN)});
    if (detail_.is_verbose) {
      add_each_part(node, level + 1);
    } else if (!node.weight->parts.empty()) {
      add_parts_in_brief(node.weight->parts, level + 1);
    }
  }

  void add_each_part(const Node& node, std::size_t level) {
    for (std::size_t i = 0; i < node.part_bytes.size(); ++i) {
      const Part& part = node.weight->parts[i];
      lines_.push_back({node.part_bytes[i],
                        {indent(level) + "= " + part.name, LENS_DIM},
                        {part.dtype + " " + bracketed(part.shape), LENS_DIM}});
    }
  }

  void add_parts_in_brief(std::span<const Part> parts, std::size_t level) {
    constexpr std::size_t remainder_columns = 10;
    std::string text = indent(level);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const std::string part = shortened(parts[i].name, max_name_bytes) + " " + parts[i].dtype;
      const std::size_t needed = gauge_columns + text.size() + part.size() + remainder_columns;
      if (i > 1 && needed > screen_.width()) {
        text += fmt::format(" + {} more", parts.size() - i);
        break;
      }
      text += (i == 0 ? "= " : " + ") + part;
    }
    lines_.push_back({std::nullopt, {text, LENS_DIM}});
  }

  void write_line(const Line& line, std::size_t columns) {
    Row row{std::string(gauge_columns, ' ')};
    if (line.bytes) {
      const double share = share_of(*line.bytes, root_.bytes);
      row = {
          fmt::format("{:>10} {:5.1f}% ", screen_.bytes(*line.bytes), 100 * share), {bar_of(share), LENS_BLUE}, "  "};
    }
    row.push_back(line.name);
    if (!line.details.text.empty()) {
      row.emplace_back(std::string(2 + columns - std::min(columns, line.name.text.size()), ' '));
      row.push_back(line.details);
    }
    screen_.line(row);
  }

  [[nodiscard]] std::size_t shown_children(const Node& node) const {
    const auto found = openings_.find(&node);
    return found == openings_.end() ? 0 : found->second;
  }

  static std::string indent(std::size_t level) {
    std::string spaces(level * indent_columns, ' ');
    return spaces;
  }

  const Node& root_;
  const Detail& detail_;
  Screen& screen_;
  Openings openings_;
  std::vector<Line> lines_;
  bool has_closed_branches_ = false;
};

void write_title(const Contents& contents, Screen& screen) {
  const Total total = total_of(contents.weights);
  std::string text = fmt::format(": {}, {} in {}, {}", contents.format, screen.bytes(total.bytes),
                                 counted(total.tensors, "tensor"), counted(total.parameters, "parameter"));
  if (const auto bits = total.bits_per_parameter()) text += fmt::format(" of {:.2f} bits", *bits);
  screen.line({{contents.root.name, LENS_BOLD}, text});
  screen.line();
}

void write_types(const Contents& contents, Screen& screen) {
  std::vector<Row> rows{tables::titles({"type", "tensors", "parameters", "size", "share", "bits"})};
  for (const Total& total : totals_by_type(contents.weights)) {
    const auto bits = total.bits_per_parameter();
    rows.push_back({total.type, screen.count(total.tensors), screen.count(total.parameters), screen.bytes(total.bytes),
                    fmt::format("{:.1f}%", 100 * share_of(total.bytes, contents.root.bytes)),
                    bits ? fmt::format("{:.2f}", *bits) : "-"});
  }
  screen.line();
  screen.table(rows, "lr");
}

void write_notes(const Contents& contents, bool is_verbose, Screen& screen) {
  std::map<std::string, std::uint64_t> counts;
  for (const Weight& weight : contents.weights) {
    if (weight.note.empty() || weight.is_lost) continue;
    ++counts[fmt::format("{}{}: {}", weight.type(), weight.is_undecodable ? ", not decodable" : "", weight.note)];
  }
  std::size_t shown = 0;
  for (const auto& [note, count] : counts) {
    if (!is_verbose && shown++ == shown_notes) {
      screen.paragraph({counted(counts.size() - shown_notes, "more note") + " with --verbose", LENS_DIM});
      return;
    }
    screen.paragraph(counted(count, "tensor") + " of " + note);
  }
}

void write_metadata(const Facts& metadata, bool is_verbose, Screen& screen) {
  std::vector<std::string> shown;
  for (const auto& [key, json] : metadata) {
    if (!is_verbose && (shown.size() == shown_keys || key.size() + json.size() > shown_entry_bytes)) continue;
    const bool is_plain_text = json.starts_with('"') && json.find('\\') == std::string::npos;
    shown.push_back(key + "=" + (is_plain_text ? json.substr(1, json.size() - 2) : json));
  }
  if (shown.size() < metadata.size())
    shown.push_back(fmt::format("{} more with --verbose", metadata.size() - shown.size()));
  if (shown.empty()) return;
  screen.heading("Metadata");
  screen.paragraph(joined(shown));
}

}  // namespace

void write_text(const Contents& contents, const Detail& detail, Screen& screen) {
  if (contents.weights.empty()) return;
  write_title(contents, screen);
  TreeWriter(contents.root, detail, screen).write();
  write_types(contents, screen);
  write_notes(contents, detail.is_verbose, screen);
  write_metadata(contents.metadata, detail.is_verbose, screen);
}

}  // namespace lens::tree
