#include "config/sections.hpp"

#include "support/text.hpp"

namespace lens::core {
namespace {

const Node& node_of(const lens_node* node) { return *reinterpret_cast<const Node*>(node); }
const lens_node* handle_of(const Node* node) { return reinterpret_cast<const lens_node*>(node); }

const lens_config_reader config_reader{
    sizeof(lens_config_reader),
    [](const lens_node* node, lens_str* value, const lens_sink* error) {
      return guard(error, [&] { *value = to_c(node_of(node).text()); });
    },
    [](const lens_node* node, double* value, const lens_sink* error) {
      return guard(error, [&] { *value = node_of(node).number(); });
    },
    [](const lens_node* node, int* value, const lens_sink* error) {
      return guard(error, [&] { *value = node_of(node).boolean(); });
    },
    [](const lens_node* node, size_t index) {
      const std::span<const Node> items = node_of(node).items();
      return handle_of(index < items.size() ? &items[index] : nullptr);
    },
    [](const lens_node* node, lens_str keys, const lens_sink* error) {
      return guard(error, [&] { node_of(node).allow_keys(split(view(keys), ' ')); });
    },
    [](const lens_node* node, lens_str key, int required, const lens_node** value, const lens_sink* error) {
      return guard(error, [&] {
        *value = handle_of(required != 0 ? &node_of(node).require(view(key)) : node_of(node).find(view(key)));
      });
    },
    [](const lens_node* node, lens_str message, const lens_sink* error) {
      return guard(error, [&] { throw node_of(node).error(view(message)); });
    }};

}  // namespace

void configure_plugin(const Plugin& plugin, decltype(lens_command::configure) configure, void* instance,
                      std::string_view key, std::span<const Section> sections) {
  for (const Section& section : sections) {
    if (section->key == key) plugin.call(configure, instance, &config_reader, handle_of(section.get()));
  }
}

}  // namespace lens::core
