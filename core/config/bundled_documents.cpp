#include <mutex>
#include <system_error>

#include "config/bundled.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

const Node& document_at(std::size_t position) {
  struct Document {
    std::mutex mutex;
    std::optional<Node> root;
  };
  static std::vector<Document> documents(bundled_configs().size());
  Document& document = documents[position];
  const BundledConfig& config = bundled_configs()[position];
  const std::lock_guard lock(document.mutex);
  if (!document.root) document.root = parse_yaml(config.text, std::string(config.name));
  return *document.root;
}

void parse_until_stopped(const std::stop_token& stop) {
  try {
    for (std::size_t i = 0; i < bundled_configs().size() && !stop.stop_requested(); ++i) document_at(i);
  } catch (const std::exception&) {
    // Whoever needs the document tries again, and reports it.
  }
}

}  // namespace

const Node& bundled_document(const std::string& name) {
  std::vector<std::string> names;
  for (const BundledConfig& config : bundled_configs()) {
    if (config.name == name) return document_at(names.size());
    names.emplace_back(config.name);
  }
  throw usage_error(fmt::format("there is no bundled config '{}'.{}", name, suggestion(name, names)));
}

std::jthread parse_bundled_documents() {
  try {
    return std::jthread(parse_until_stopped);
  } catch (const std::system_error&) {
    return {};
  }
}

}  // namespace lens::core
