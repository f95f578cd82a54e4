// The detectors of some Python files, as whole-tensor analyzers. sdk/python/ckpt_lens/_runner.py runs them.
#pragma once

#include <deque>

#include <lens/sdk/analyzer.hpp>

#include "child.hpp"
#include "server.hpp"

namespace lens::python {

class Detectors {
 public:
  explicit Detectors(std::vector<std::string> files);

  // Null past the last.
  [[nodiscard]] const lens_analyzer* table(std::size_t index) const {
    return index < detectors_.size() ? &detectors_[index].table : nullptr;
  }

 private:
  struct Detector {
    Detectors* owner;
    std::size_t index;
    std::vector<const char*> match;
    detail::Declarations declarations;
    lens_analyzer table;
  };

  // What ends with a crash. The next call begins anew, so that one bad tensor or detector does not stop the others.
  struct Process {
    explicit Process(const std::vector<std::string>& files) : child(files) {}

    Child child;
    TensorServer server;
    std::uint64_t checkpoint_serial = 0;
  };

  std::string start();
  void add(const json_walk::Json& declared);
  void measure(std::size_t detector, const WholeTensors& checkpoint, std::size_t tensor, const lens_metric_sink* sink);

  std::vector<std::string> files_;
  std::unique_ptr<Process> process_;
  std::string declarations_;
  std::deque<std::string> texts_;
  std::deque<Detector> detectors_;
};

}  // namespace lens::python
