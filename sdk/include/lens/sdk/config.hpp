#pragma once

#include <optional>
#include <string>
#include <vector>

#include "error.hpp"

namespace lens {

// A part of a config, valid for the whole run. Readers throw an error that names the file, the line and the remedy.
class ConfigNode {
 public:
  ConfigNode(const lens_config_reader* reader, const lens_node* node) : reader_(reader), node_(node) {}

  [[nodiscard]] std::string text() const { return std::string(view(read<lens_str>(reader_->text))); }
  [[nodiscard]] double number() const { return read<double>(reader_->number); }
  [[nodiscard]] bool boolean() const { return read<int>(reader_->boolean) != 0; }

  // One value stands for a list of one.
  [[nodiscard]] std::vector<ConfigNode> items() const {
    std::vector<ConfigNode> all;
    while (const lens_node* item = reader_->item(node_, all.size())) all.emplace_back(reader_, item);
    return all;
  }

  // Separated by spaces.
  void allow_keys(std::string_view keys) const { call(reader_->allow_keys, node_, to_c(keys)); }

  [[nodiscard]] std::optional<ConfigNode> find(std::string_view key) const {
    const auto* value = read<const lens_node*>(reader_->find, to_c(key), 0);
    return value != nullptr ? std::optional(ConfigNode(reader_, value)) : std::nullopt;
  }

  // None if the key is absent.
  [[nodiscard]] std::vector<ConfigNode> items_under(std::string_view key) const {
    const auto list = find(key);
    return list ? list->items() : std::vector<ConfigNode>{};
  }

  [[nodiscard]] ConfigNode require(std::string_view key) const {
    return {reader_, read<const lens_node*>(reader_->find, to_c(key), 1)};
  }

  [[nodiscard]] Error error(std::string_view message) const {
    std::string located;
    const lens_sink sink = sink_into(located);
    const lens_status status = reader_->reject(node_, to_c(message), &sink);
    return {status, located};
  }

 private:
  template <class Value, class Function, class... Arguments>
  Value read(Function function, Arguments... arguments) const {
    return detail::call_for<Value>(function, node_, arguments...);
  }

  const lens_config_reader* reader_;
  const lens_node* node_;
};

}  // namespace lens
