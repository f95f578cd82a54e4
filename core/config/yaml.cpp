// Builds Nodes from yaml-cpp's events. Its own tree accepts duplicate keys, cycles and alias bombs, does not merge,
// and drops a second document.
#include "config/yaml.hpp"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <map>
#include <set>
#include <sstream>

#include "support/secrets.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::size_t max_depth = 32;
constexpr std::size_t max_expanded_bytes = 64 << 20;

std::size_t weight(const Node& node) {
  std::size_t bytes = sizeof node + node.scalar.size() + node.key.size() + node.origin.file.size();
  for (const Node& child : node.children) bytes += weight(child);
  return bytes;
}

std::size_t depth(const Node& node) {
  std::size_t deepest = 0;
  for (const Node& child : node.children) deepest = std::max(deepest, depth(child));
  return deepest + 1;
}

// A mapping's own keys win over merged ones, and earlier merged ones over later.
void expand_merge_key(Node& map) {
  const auto merge = std::ranges::find(map.children, "<<", &Node::key);
  if (merge == map.children.end()) return;
  const Node sources = std::move(*merge);
  map.children.erase(merge);
  std::vector<Node> merged;
  std::set<std::string> keys;
  for (const Node& own : map.children) keys.insert(own.key);
  for (const Node& source : sources.items()) {
    for (const Node& entry : source.entries()) {
      if (keys.insert(entry.key).second) merged.push_back(entry);
    }
  }
  map.children.insert(map.children.begin(), merged.begin(), merged.end());
}

class Builder final : public YAML::EventHandler {
 public:
  Builder(std::string_view text, std::string file) : text_(text), file_(std::move(file)) { root_.origin = {file_}; }

  Node take_root() { return std::move(root_); }

  [[nodiscard]] Origin origin_at(const YAML::Mark& mark) const {
    const bool in_rule = open_.size() >= 2 && open_[0].key && open_[0].key->scalar == "rules" && open_[1].key;
    return {file_, mark.line + 1, mark.column + 1, in_rule ? open_[1].key->scalar : ""};
  }
  [[nodiscard]] const YAML::Mark& last_mark() const { return last_mark_; }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add(start(Node::Kind::null, mark), anchor); }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end())
      throw origin_at(mark).error("this alias refers to something that contains it. Remove it.");
    charge(weight(found->second), depth(found->second), mark);
    add(found->second, YAML::NullAnchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    Node node = start(Node::Kind::scalar, mark);
    // YAML reads a leading '!' as a tag, and would drop a negation without a word.
    const auto position = static_cast<std::size_t>(mark.pos);
    const bool is_tagged = tag.size() > 1 || (position < text_.size() && text_[position] == '!');
    if (is_tagged && !tag.starts_with("tag:yaml.org,2002:")) {
      throw node.error("YAML reads a leading '!' as a tag. Put the whole value in quotes.");
    }
    if (!is_utf8(value)) throw node.error("this text is not UTF-8. Save the file as UTF-8.");
    if (tag == "?" && (value.starts_with("\u201C") || value.starts_with("\u2018") || value.starts_with("\u201E"))) {
      throw node.error("YAML does not read curly quotes as quotes. Use \" or '.");
    }
    if (tag == "?" &&
        (value.starts_with("\u00A0") || value.ends_with("\u00A0") || value.find(":\u00A0") != value.npos)) {
      throw node.error("this text has a no-break space, which YAML does not read as a space. Retype the line.");
    }
    // A rule holds expressions and advice, and no address that lens reads.
    node.scalar = node.origin.rule.empty() ? masked(value, std::filesystem::path(file_).parent_path()) : value;
    add(std::move(node), anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({start(Node::Kind::list, mark), anchor});
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({start(Node::Kind::map, mark), anchor});
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override {
    expand_merge_key(open_.back().node);
    close();
  }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor;
    std::optional<Node> key = {};  // that awaits its value
    std::map<std::string, int> key_lines = {};
  };

  Node start(Node::Kind kind, const YAML::Mark& mark) {
    last_mark_ = mark;
    Node node{kind, origin_at(mark)};
    charge(weight(node), 1, mark);
    return node;
  }

  void charge(std::size_t bytes, std::size_t levels, const YAML::Mark& mark) {
    expanded_bytes_ += bytes;
    if (expanded_bytes_ > max_expanded_bytes || open_.size() + levels > max_depth) {
      throw origin_at(mark).error(
          fmt::format("the config expands past the limit of {} or {} levels. Use fewer aliases.",
                      byte_size(max_expanded_bytes), max_depth));
    }
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    add(std::move(done.node), done.anchor);
  }

  void add(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) return add_document(std::move(node));
    Open& parent = open_.back();
    if (parent.node.kind == Node::Kind::list) {
      parent.node.children.push_back(std::move(node));
    } else if (!parent.key) {
      add_key(parent, std::move(node));
    } else {
      name(node, *parent.key);
      parent.node.children.push_back(std::move(node));
      parent.key.reset();
    }
  }

  void add_document(Node node) {
    if (node.kind == Node::Kind::null) return;
    if (root_.kind != Node::Kind::null)
      throw node.error("a second YAML document starts here. Remove the '---' before it.");
    root_ = std::move(node);
  }

  static void add_key(Open& map, Node key) {
    if (key.kind != Node::Kind::scalar)
      throw key.error("a key must be plain text. Quote a value that starts with '{'.");
    const auto [first, is_new] = map.key_lines.emplace(key.scalar, key.origin.line);
    if (!is_new) {
      throw key.error(
          fmt::format("the key '{}' is already given on line {}. Keep one of them.", key.scalar, first->second));
    }
    map.key = std::move(key);
  }

  static void name(Node& value, const Node& key) {
    value.key = key.scalar;
    value.key_line = key.origin.line;
    value.key_column = key.origin.column;
    if (value.kind == Node::Kind::list) {
      for (Node& item : value.children) name(item, key);
    }
  }

  std::string_view text_;
  std::string file_;
  Node root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  YAML::Mark last_mark_;
  std::size_t expanded_bytes_ = 0;
};

std::string explained(const YAML::Exception& error, std::string_view line) {
  std::string_view remedy = "Check the indentation and brackets, and quote values that hold ': ', '#', '{' or '*'.";
  if (line.substr(0, line.find_first_not_of(" \t")).find('\t') != std::string_view::npos) {
    remedy = "Indent with spaces, not tabs.";
  } else if (line.find(": !") != std::string_view::npos) {
    remedy = "YAML reads a leading '!' as a tag. Put the whole value in quotes.";

  } else if (line.starts_with("```")) {
    remedy = "Remove the Markdown fence (```) around the config.";
  } else if (error.msg.find("anchor") != std::string::npos || error.msg.find("alias") != std::string::npos) {
    remedy = "Put a glob that starts with '*' in quotes.";
  } else if (error.msg.find("escape") != std::string::npos) {
    remedy = "Put text with backslashes in single quotes.";
  }
  return fmt::format("not valid YAML: {}. {}", error.msg, remedy);
}

std::string_view line_at(std::string_view text, int number) {
  for (; number > 0 && text.find('\n') != std::string_view::npos; --number) text.remove_prefix(text.find('\n') + 1);
  return text.substr(0, text.find('\n'));
}

// With every line ending in LF, and without the byte order mark, which yaml-cpp's positions do not count.
std::string normalised(std::string_view text, const std::string& file) {
  // yaml-cpp takes the byte 4 for the end of the file.
  if (text.find_first_of(std::string_view("\0\4", 2)) != std::string_view::npos) {
    throw Origin{file}.error("this is UTF-16, or holds a control character. A config is YAML, saved as UTF-8.");
  }
  std::string lines;
  for (std::size_t i = text.starts_with("\uFEFF") ? 3 : 0; i < text.size(); ++i) {
    if (text.substr(i, 2) != "\r\n") lines += text[i] == '\r' ? '\n' : text[i];
  }
  return lines;
}

}  // namespace

Node parse_yaml(std::string_view text, const std::string& file) {
  // The end marker turns an unclosed quote, which would swallow the rest of the file, into an error.
  const std::string terminated = normalised(text, file) + "\n...\n";
  std::istringstream stream(terminated);
  Builder builder(terminated, file);
  try {
    YAML::Parser parser(stream);
    // On a stray comma yaml-cpp yields empty documents for ever.
    for (std::size_t documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents > 100) throw YAML::ParserException(builder.last_mark(), "unexpected text");
    }
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::DOC_IN_SCALAR) {
      throw builder.origin_at(builder.last_mark())
          .error("a quote that opens here or on the next line is never closed. Close it.");
    }
    // YAML trips over such a space only on a later line.
    if (const std::size_t at = terminated.find(":\u00A0"); at <= static_cast<std::size_t>(error.mark.pos)) {
      const auto line = static_cast<int>(std::count(terminated.data(), terminated.data() + at, '\n')) + 1;
      throw Origin{file, line}.error(
          "a no-break space follows a colon, and YAML does not read it as a space. Retype it.");
    }
    const bool is_past_the_end = static_cast<std::size_t>(error.mark.pos) + 5 >= terminated.size();
    const YAML::Mark& mark = is_past_the_end ? builder.last_mark() : error.mark;
    throw builder.origin_at(mark).error(explained(error, line_at(terminated, mark.line)));
  }
  return builder.take_root();
}

}  // namespace lens::core
