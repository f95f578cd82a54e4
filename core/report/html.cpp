// The page holds the terminal report, the JSON report, and a supplement to it. Its script draws the rest.
#include <set>

#include "report/packed.hpp"
#include "report/terminal.hpp"
#include "report/writers.hpp"

namespace lens::core {
namespace {

constexpr std::size_t page_text_columns = 120;
// A tensor takes about 2 kB in full. A report with more than the first number is packed, and shows the second in full.
constexpr std::size_t max_plain_tensors = 3000;
constexpr std::size_t max_full_tensors = 2000;
constexpr std::size_t max_plain_finding_bytes = 1 << 20;

using Tensors = std::unordered_set<const Tensor*>;

// Those with findings, and then one of each role in each layer, as far as there is room.
Tensors choose_full_tensors(const Report& report) {
  Tensors chosen;
  const auto choose = [&](const Checkpoint& checkpoint, const Tensor& tensor) {
    if (chosen.size() >= max_full_tensors) return;
    chosen.insert(&tensor);
    if (tensor.is_alias()) chosen.insert(&checkpoint.tensors[tensor.alias_of]);
  };
  for (const std::size_t most_names : {std::size_t{8}, SIZE_MAX}) {
    for (const Checkpoint& checkpoint : report.checkpoints) {
      std::unordered_set<std::string_view> names;
      for (const Finding& finding : checkpoint.findings) {
        for (const std::string& name : std::span(finding.tensors).first(std::min(most_names, finding.tensors.size())))
          if (names.size() < max_full_tensors) names.insert(name);
      }
      for (const Tensor& tensor : checkpoint.tensors) {
        if (names.contains(tensor.name) ||
            (tensor.part_of != no_tensor && names.contains(checkpoint.at(tensor.part_of).name)))
          choose(checkpoint, tensor);
      }
    }
  }
  for (auto checkpoint = report.checkpoints.rbegin(); checkpoint != report.checkpoints.rend(); ++checkpoint) {
    std::set<std::pair<std::string_view, std::uint64_t>> seen;
    for (const Tensor& tensor : checkpoint->tensors) {
      if (seen.emplace(tensor.role, tensor.layer).second) choose(*checkpoint, tensor);
    }
  }
  return chosen;
}

// In JSON a `<` can only be part of a string. Without one, nothing ends the element or starts a comment.
void append_in_script(std::string& to, std::string_view json) {
  for (const char c : json) c == '<' ? to += "\\u003c" : to += c;
}

void append_as_html_text(std::string& to, std::string_view text) {
  for (const char c : text) c == '<' ? to += "&lt;" : c == '&' ? to += "&amp;" : to += c;
}

std::string_view why_unread(const Report& report, const Tensor& tensor) {
  if (!tensor.selected) return "not selected";
  switch (tensor.state) {
    case TensorState::read: return "";
    case TensorState::placeholder: return "saved without data";
    case TensorState::lost: return "lost";
    case TensorState::undecodable: return "not decodable";
    case TensorState::unavailable: return "reading failed";
    case TensorState::stored: break;
  }
  return report.headers_only ? "headers only" : "not scanned";
}

void write_histogram(JsonWriter& json, const Histogram& histogram) {
  json.begin_object();
  json.key("title").text(histogram.title);
  json.key("log2").boolean(histogram.is_logarithmic);
  json.key("first").number(histogram.first);
  json.key("step").number(histogram.step);
  json.key("below").integer(histogram.below);
  json.key("above").integer(histogram.above);
  json.key("counts").integers(histogram.counts);
  json.end();
}

void write_tensor_supplement(JsonWriter& json, const Report& report, const Tensor& tensor, bool is_in_full) {
  json.begin_object(JsonWriter::Style::compact);
  json.key("bytes").integer(tensor.stored_bytes());
  json.key("layer").integer_or_null(tensor.layer);
  json.key("unread").text_or_null(why_unread(report, tensor));
  if (is_in_full) {
    json.key("histograms").begin_array();
    for (const Histogram& histogram : *tensor.histograms) write_histogram(json, histogram);
    json.end();
  }
  json.end();
}

void write_supplement(const Report& report, const std::optional<Tensors>& in_full, Output& out) {
  JsonWriter json(out);
  json.begin_object();
  json.key("version").text(LENS_VERSION);
  json.key("verdict").text_or_null(report.body != nullptr ? report.body->verdict() : "");
  json.key("metrics").begin_array();
  for (const Metric& metric : report.tensor_metrics) {
    json.begin_object(JsonWriter::Style::compact);
    json.key("name").text(metric.name);
    json.key("description").text(metric.description);
    json.key("headline").boolean(metric.has(LENS_METRIC_HEADLINE));
    json.key("whole").boolean(metric.has(LENS_METRIC_COUNT | LENS_METRIC_INDEX));
    json.end();
  }
  json.end();
  json.key("tensors").begin_array();
  for (const Checkpoint& checkpoint : report.checkpoints) {
    json.begin_array();
    for (const Tensor& tensor : checkpoint.tensors)
      write_tensor_supplement(json, report, tensor, !in_full || in_full->contains(&tensor));
    json.end();
  }
  json.end();
  json.end();
}

bool are_findings_few(const Report& report) {
  std::size_t bytes = 0;
  Output counter([&](std::string_view text) { bytes += text.size(); });
  write_json_head(report, true, counter);
  counter.commit();
  return bytes <= max_plain_finding_bytes;
}

void write_plain_text(const Report& report, Output& out) {
  Screen screen(out, false, page_text_columns);
  write_terminal(report, {false, false}, screen);
  for (const std::string& failure : report.failure_messages()) screen.paragraph(failure, 0);
}

}  // namespace

void write_html(const Report& report, Output& out) {
  const auto element = [&](std::string_view tag, std::string_view attributes, Output::Escape escape,
                           const std::function<void(Output&)>& content) {
    out.print("<{} {}>", tag, attributes);
    out.escape_with(escape);
    content(out);
    out.escape_with(nullptr);
    out.print("</{}>\n", tag);
  };
  const std::string_view page = html_page();
  const std::size_t mark = page.find(html_report_mark);
  out.write(page.substr(0, mark));
  element("pre", R"(id="text")", append_as_html_text, std::bind_front(write_plain_text, std::cref(report)));
  const auto json = [&](std::string_view id, const std::function<void(Output&)>& content) {
    element("script", fmt::format(R"(id="{}" type="application/json")", id), append_in_script, content);
  };
  std::size_t tensor_count = 0;
  for (const Checkpoint& checkpoint : report.checkpoints) tensor_count += checkpoint.tensors.size();
  if (tensor_count <= max_plain_tensors) {
    json("report", [&](Output& to) { write_json(report, to); });
    json("supplement", [&](Output& to) { write_supplement(report, std::nullopt, to); });
  } else {
    const std::optional<Tensors> in_full = choose_full_tensors(report);
    const auto packed = [&](std::string_view id, const std::function<void(Output&)>& content) {
      element("script", fmt::format(R"(id="packed-{}" type="text/plain")", id), nullptr,
              [&](Output& to) { write_packed(content, to); });
    };
    json("report", [&](Output& to) { write_json_head(report, are_findings_few(report), to); });
    packed("report", [&](Output& to) { write_brief_json(report, *in_full, to); });
    packed("supplement", [&](Output& to) { write_supplement(report, in_full, to); });
  }
  out.write(page.substr(mark + html_report_mark.size()));
}

}  // namespace lens::core
