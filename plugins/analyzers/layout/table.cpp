#include "table.hpp"

#include <algorithm>

namespace lens::layout {
namespace {

template <class Read>
auto read_all(const ConfigNode& row, std::string_view key, Read read) {
  std::vector<decltype(read(row))> all;
  for (const ConfigNode& item : row.items_under(key)) all.push_back(read(item));
  return all;
}

Names read_names(const ConfigNode& row, std::string_view key) {
  return read_all(row, key, [](const ConfigNode& item) { return item.text(); });
}

// What comes before each of a row's names.
Names read_parents(const ConfigNode& row) {
  Names parents = read_all(row, "in", [](const ConfigNode& item) { return item.text() + '.'; });
  if (parents.empty()) parents.emplace_back();
  return parents;
}

std::vector<ConfigNode> read_rows(const ConfigNode& section, std::string_view key, std::string_view columns) {
  return read_all(section, key, [&](const ConfigNode& row) {
    row.allow_keys(columns);
    return row;
  });
}

bool read_flag(const ConfigNode& row, std::string_view key) {
  const auto flag = row.find(key);
  return flag && flag->boolean();
}

Condition read_condition(const ConfigNode& node) {
  const Names words = split(node.text(), " =");
  if (words.empty() || (words.size() > 1) != (node.text().find('=') != std::string::npos))
    throw node.error("'" + node.text() + "' is no condition. Write a key, or `key = value another_value`.");
  return {words.front(), Names(words.begin() + 1, words.end())};
}

Conditions read_conditions(const ConfigNode& row) {
  return {read_all(row, "when", read_condition), read_all(row, "unless", read_condition)};
}

Formula read_formula(const ConfigNode& node) {
  const Names words = split("+ " + node.text(), " ");
  Formula formula;
  for (std::size_t i = 0; i < words.size(); i += 2) {
    if (i + 1 == words.size() || words[i].size() != 1 || words[i].find_first_of("+*/") != 0 ||
        words[i + 1].find_first_of("+/()") != std::string::npos) {
      throw node.error("'" + node.text() +
                       "' is no formula. Join sizes, keys and numbers by +, * or /, with spaces and no parentheses.");
    }
    formula.operands.push_back({words[i].front(), words[i + 1]});
  }
  return formula;
}

// A misspelt role would be needed and never found.
Names read_roles(const ConfigNode& row, std::string_view key, const std::vector<Role>& known) {
  return read_all(row, key, [&](const ConfigNode& item) {
    const std::string name = item.text();
    if (std::ranges::none_of(known, [&](const Role& role) { return name == role.name || name == role.name + ".bias"; }))
      throw item.error("there is no role '" + name + "'. Add it under 'roles'.");
    return name;
  });
}

}  // namespace

void Table::read(const ConfigNode& section, const std::string& inner) {
  section.allow_keys("sizes roles needs companions branches towers wrappers tokenizer lists untied skip" +
                     (inner.empty() ? "" : ' ' + inner));
  std::ranges::move(read_names(section, "lists"), std::back_inserter(lists));
  std::ranges::move(read_all(section, "untied", read_condition), std::back_inserter(untied));
  std::ranges::move(read_all(section, "skip", read_condition), std::back_inserter(skip));
  for (const ConfigNode& row : read_rows(section, "tokenizer", "placeholders skip")) {
    std::ranges::move(read_all(row, "placeholders", read_formula), std::back_inserter(tokenizer.placeholders));
    std::ranges::move(read_all(row, "skip", read_condition), std::back_inserter(tokenizer.skip));
  }
  for (const ConfigNode& row : read_rows(section, "sizes", "size from else or padded unknown when unless")) {
    sizes.emplace(row.require("size").text(),
                  Size{read_conditions(row), read_all(row, "from", read_formula), read_all(row, "else", read_formula),
                       read_all(row, "or", read_formula), read_flag(row, "padded"), read_flag(row, "unknown")});
  }
  for (const ConfigNode& row :
       read_rows(section, "roles", "role in names shape outside transposed optional when unless")) {
    const Names parents = read_parents(row);
    const Names names = read_names(row, "names");
    if (names.empty()) throw row.error("this role has no modules. Give it 'names'.");
    for (const std::string& name : names) {
      for (const std::string& parent : parents) roles_by_module.emplace(parent + name, roles.size());
    }
    roles.push_back({row.require("role").text(), parents.front() + names.front(), read_conditions(row),
                     read_all(row, "shape", read_formula), read_flag(row, "outside"), read_flag(row, "transposed"),
                     read_flag(row, "optional")});
  }
  for (const ConfigNode& row : read_rows(section, "needs", "role given per_module when unless")) {
    needs.push_back({read_conditions(row), read_roles(row, "role", roles), read_roles(row, "given", roles),
                     read_flag(row, "per_module")});
    if (needs.back().roles.empty()) throw row.error("this entry needs nothing. Give it a 'role'.");
  }
  for (const ConfigNode& row : read_rows(section, "companions", "in names given when unless")) {
    for (const std::string& parent : read_parents(row)) {
      const auto read_path = [&](const ConfigNode& item) { return parent + item.text(); };
      companions.push_back({read_conditions(row), read_all(row, "names", read_path),
                            read_all(row, row.find("given") ? "given" : "names", read_path)});
      if (companions.back().names.empty()) throw row.error("this entry has no modules. Give it 'names'.");
    }
  }
  for (const ConfigNode& row : read_rows(section, "towers", "words main"))
    towers.push_back({read_names(row, "words"), read_flag(row, "main")});
  for (const ConfigNode& row : read_rows(section, "branches", "words when unless")) {
    branches.push_back({read_conditions(row), read_names(row, "words")});
    if (branches.back().words.empty()) throw row.error("this branch cannot be found. Give it 'words'.");
  }
  for (const ConfigNode& row : read_rows(section, "wrappers", "names leading around except when unless")) {
    wrappers.push_back({read_conditions(row), read_names(row, "names"), read_flag(row, "leading"),
                        read_names(row, "around"), read_names(row, "except")});
  }
}

Names split(std::string_view text, std::string_view separators) {
  Names parts;
  for (std::size_t begin = text.find_first_not_of(separators); begin != text.npos;) {
    const std::size_t end = text.find_first_of(separators, begin);
    parts.emplace_back(text.substr(begin, end - begin));
    begin = text.find_first_not_of(separators, end);
  }
  return parts;
}

}  // namespace lens::layout
