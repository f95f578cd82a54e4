// The page holds the terminal report, the JSON report, and a supplement to it. Its script draws the rest.
#include "report/terminal.hpp"
#include "report/writers.hpp"

namespace lens::core {
namespace {

constexpr std::size_t page_text_columns = 120;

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

void write_tensor_supplement(JsonWriter& json, const Report& report, const Tensor& tensor) {
  json.begin_object(JsonWriter::Style::compact);
  json.key("bytes").integer(tensor.stored_bytes());
  json.key("layer").integer_or_null(tensor.layer);
  json.key("unread").text_or_null(why_unread(report, tensor));
  json.key("histograms").begin_array();
  for (const Histogram& histogram : tensor.histograms) write_histogram(json, histogram);
  json.end();
  json.end();
}

void write_supplement(const Report& report, Output& out) {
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
    for (const Tensor& tensor : checkpoint.tensors) write_tensor_supplement(json, report, tensor);
    json.end();
  }
  json.end();
  json.end();
}

void write_plain_text(const Report& report, Output& out) {
  Screen screen(out, false, page_text_columns);
  write_terminal(report, {false, false}, screen);
  for (const std::string& failure : report.failure_messages()) screen.paragraph(failure, 0);
}

}  // namespace

void write_html(const Report& report, Output& out) {
  const auto element = [&](std::string_view tag, std::string_view attributes, Output::Escape escape,
                           void (*content)(const Report&, Output&)) {
    out.print("<{} {}>", tag, attributes);
    out.escape_with(escape);
    content(report, out);
    out.escape_with(nullptr);
    out.print("</{}>\n", tag);
  };
  const std::string_view page = html_page();
  const std::size_t mark = page.find(html_report_mark);
  out.write(page.substr(0, mark));
  element("pre", R"(id="text")", append_as_html_text, write_plain_text);
  element("script", R"(id="report" type="application/json")", append_in_script, write_json);
  element("script", R"(id="supplement" type="application/json")", append_in_script, write_supplement);
  out.write(page.substr(mark + html_report_mark.size()));
}

}  // namespace lens::core
