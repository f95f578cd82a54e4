#include "report/writers.hpp"

#include <cmath>
#include <unordered_map>

#include "support/text.hpp"

namespace lens::core {

std::string csv_text(std::string_view text) {
  std::string field = escaped(text);
  const std::size_t start = field.find_first_not_of(' ');
  if (start != std::string::npos && std::string_view("=+-@").find(field[start]) != std::string_view::npos) {
    field.insert(0, "'");
  }
  if (field.find_first_of(",;\"") == std::string::npos) return field;
  std::string quoted = "\"";
  for (const char c : field) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

void write_csv(const Report& report, Output& out) {
  if (report.body != nullptr) return report.body->write_csv(out);
  const std::vector<Metric>& metrics = report.tensor_metrics;
  out.write("checkpoint,name,dtype,shape,bucket,component,alias_of,findings");
  for (const Metric& metric : metrics) out.write("," + metric.name);
  out.write("\n");
  for (const Checkpoint& checkpoint : report.checkpoints) {
    std::unordered_map<std::string_view, std::vector<std::string>> rules_of;
    for (const Finding& finding : checkpoint.findings) {
      for (const std::string& name : finding.tensors) rules_of[name].push_back(finding.rule);
    }
    for (const Tensor& tensor : checkpoint.tensors) {
      const auto rules = rules_of.find(tensor.name);
      out.print("{},{},{},{},{},{},{},{}", csv_text(checkpoint.target), csv_text(tensor.name),
                csv_text(tensor.dtype_name), csv_text(bracketed(tensor.shape)), tensor.bucket, tensor.component,
                tensor.is_alias() ? csv_text(checkpoint.tensors[tensor.alias_of].name) : "",
                rules != rules_of.end() ? csv_text(joined(rules->second, " ")) : "");
      for (std::size_t i = 0; i < metrics.size(); ++i) {
        out.write(tensor.metrics.empty() || std::isnan(tensor.metrics[i]) ? ","
                                                                          : "," + exact_number(tensor.metrics[i]));
      }
      out.write("\n");
    }
  }
}

}  // namespace lens::core
