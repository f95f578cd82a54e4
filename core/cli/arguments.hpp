// The command line as plain data. Only arguments.cpp touches Boost.Program_options.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "support/basics.hpp"

namespace lens::core {

struct Flag {
  enum class Kind { toggle, once, repeated };

  std::string name;  // "verbose,v" adds a short form
  Kind kind;
  std::string value_name;
  std::string help;

  [[nodiscard]] std::string long_name() const { return name.substr(0, name.find(',')); }
  // With their dashes.
  [[nodiscard]] std::vector<std::string> spellings() const;
};

struct FlagGroup {
  std::string title;
  std::vector<Flag> flags;
};

class Arguments {
 public:
  Arguments(std::span<const std::string> words, const std::vector<FlagGroup>& groups);

  [[nodiscard]] const std::vector<std::string>& operands() const { return operands_; }
  [[nodiscard]] bool has(const std::string& flag) const { return values_.contains(flag); }
  [[nodiscard]] std::vector<std::string> all(const std::string& flag) const;
  [[nodiscard]] std::optional<std::string> text(const std::string& flag) const;
  [[nodiscard]] std::optional<double> number(const std::string& flag) const;
  [[nodiscard]] std::optional<std::size_t> choice(const std::string& flag,
                                                  const std::vector<std::string>& choices) const;

 private:
  std::vector<std::string> operands_;
  std::map<std::string, std::vector<std::string>> values_;
};

std::vector<Flag> flags_of(const std::vector<FlagGroup>& groups);
std::string describe_flags(const std::vector<FlagGroup>& groups);

}  // namespace lens::core
