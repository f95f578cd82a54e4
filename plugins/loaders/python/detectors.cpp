#include "detectors.hpp"

#include <fmt/core.h>

#include <lens/sdk/export.hpp>
#include <lens/text.hpp>

namespace lens::python {
namespace {

using json_walk::Json;

// A message has one line, so the traceback goes before it as notes.
void throw_if_failed(const Json& message) {
  if (!message["error"]) return;
  for (const Json& line : message["traceback"].items()) note(line.text());
  throw Error(LENS_FAILED, std::string(message["error"].text()));
}

}  // namespace

Detectors::Detectors(std::vector<std::string> files) : files_(std::move(files)), declarations_(start()) {
  const Json declared = Json::parse(declarations_);
  for (const Json& detector : declared["detectors"].items()) add(detector);
}

std::string Detectors::start() {
  auto process = std::make_unique<Process>(files_);
  std::optional<std::string> message = process->child.receive();
  const Json greeting = Json::parse(message.value_or(""));
  throw_if_failed(greeting);
  if (!message || greeting["detectors"].items().empty()) {
    throw Error(LENS_FAILED, fmt::format("{} {} while it loaded {}. Detectors need Python 3.9 or newer with NumPy, "
                                         "which LENS_PYTHON can name.",
                                         process->child.interpreter(), process->child.stop(), joined(files_, ", ")));
  }
  process_ = std::move(process);
  return *message;
}

void Detectors::add(const Json& declared) {
  const auto kept = [&](std::string_view text) { return texts_.emplace_back(text).c_str(); };
  std::vector<MetricSpec> metrics;
  for (const Json& metric : declared["metrics"].members())
    metrics.push_back({kept(metric.key()), kept(metric.text()), LENS_METRIC_HEADLINE});
  Detector& detector = detectors_.emplace_back(Detector{this, detectors_.size(), {}, {{}, metrics}, {}});
  for (const Json& glob : declared["match"].items()) detector.match.push_back(kept(glob.text()));
  lens_analyzer& table = detector.table;
  table.struct_size = sizeof table;
  table.id = kept(declared["id"].text());
  table.description = table.id;
  detector.declarations.fill(table);
  table.match = detector.match.data();
  table.match_count = detector.match.size();
  table.instance = &detector;
  table.measure =
      detail::guarded([](Detector& self, const lens_tensors* checkpoint, size_t tensor, const lens_metric_sink* sink) {
        self.owner->measure(self.index, WholeTensors(checkpoint), tensor, sink);
      });
}

void Detectors::measure(std::size_t detector, const WholeTensors& checkpoint, std::size_t tensor,
                        const lens_metric_sink* sink) {
  if (!process_ && start() != declarations_) {
    process_.reset();
    throw Error(LENS_FAILED, "Python had to start again, and its files now declare other detectors. Run lens again.");
  }
  auto& [child, server, serial] = *process_;
  if (std::exchange(serial, checkpoint.get()->serial) != checkpoint.get()->serial)
    child.channel().send(description_of(checkpoint));
  child.channel().send(fmt::format(R"({{"detector":{},"measure":{}}})", detector, tensor));
  while (const std::optional<std::string> text = child.receive()) {
    const Json message = Json::parse(*text);
    if (message["read"]) {
      server.answer(message, checkpoint, child.channel());
      continue;
    }
    throw_if_failed(message);
    if (message["metrics"].type() != json_walk::Type::array) break;
    const std::vector<Json>& values = message["metrics"].members();
    for (std::size_t i = 0; i < values.size(); ++i) sink->set(sink, i, values[i].number().value_or(NAN));
    return;
  }
  const std::string end = child.stop();
  process_.reset();
  throw Error(LENS_FAILED, "Python " + end + '.');
}

}  // namespace lens::python
