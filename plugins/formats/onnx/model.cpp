#include "model.hpp"

#include <fmt/core.h>
#include <boost/nowide/utf/convert.hpp>

#include <lens/text.hpp>
#include <unordered_set>

namespace lens::onnx {
namespace {

// The graph of a large language model has some 30,000 nodes, and takes 20 MiB by this count.
constexpr std::uint64_t max_graph_bytes = std::uint64_t{512} << 20;
constexpr std::size_t max_depth = 64;
constexpr std::size_t max_rank = 64;
constexpr std::uint64_t float_type = 1;

class Parser {
 public:
  Parser(const Source& source, Model& model) : source_(source), cursor_(source), model_(model) {}

  void read() {
    for (Range rest = whole_file; const auto field = cursor_.next(rest);) {
      if (field->number == 1) model_.ir_version = field->integer;
      if (!field->has_length()) continue;
      switch (field->number) {
        case 2: model_.producer = text(*field); break;
        case 3: model_.producer_version = text(*field); break;
        case 7:
          model_.has_graph = true;
          read_graph(field->value, none, 0);
          break;
        case 8: model_.has_opsets = true; break;
        case 20: read_training(field->value); break;
        case 25: read_function(field->value); break;
        default: break;
      }
    }
  }

 private:
  void spend(std::uint64_t bytes) {
    if (bytes > max_graph_bytes - spent_) {
      throw unsupported(
          fmt::format("{} has more than {} MiB of nodes and names, which is the limit. Check it against "
                      "its source.",
                      source_.name(), max_graph_bytes >> 20));
    }
    spent_ += bytes;
  }

  std::string text(const Field& field) {
    if (field.value.end <= source_.size()) spend(field.value.size() + sizeof(std::string));
    // Names go into JSON documents, so bytes that are not UTF-8 are replaced.
    const std::string bytes = cursor_.text(field.value);
    return boost::nowide::utf::convert_string<char>(bytes.data(), bytes.data() + bytes.size());
  }

  // Calls `use` for the fields that hold text or a message.
  template <class Use>
  void for_messages(Range rest, Use use) {
    while (const auto field = cursor_.next(rest)) {
      if (field->has_length()) use(*field);
    }
  }

  std::size_t add_graph(std::size_t parent) {
    spend(sizeof(Node));
    model_.parents.push_back(parent);
    return model_.parents.size() - 1;
  }

  void read_training(Range range) {
    for_messages(range, [&](const Field& field) {
      if (field.number <= 2) read_graph(field.value, model_.parents.empty() ? none : 0, 0);
    });
  }

  void read_function(Range range) {
    const std::size_t graph = add_graph(none);
    for_messages(range, [&](const Field& field) {
      if (field.number == 4) model_.inputs.push_back(text(field));
      if (field.number == 7) read_node(field.value, graph, 0);
    });
  }

  void read_graph(Range range, std::size_t parent, std::size_t depth) {
    if (depth > max_depth) {
      throw unsupported(
          fmt::format("{} nests graphs more than {} deep, which is the limit. Check it against its "
                      "source.",
                      source_.name(), max_depth));
    }
    const std::size_t graph = add_graph(parent);
    for_messages(range, [&](const Field& field) {
      if (field.number == 1) read_node(field.value, graph, depth);
      if (field.number == 5) read_tensor(field.value, graph);
      if (field.number == 15) read_sparse(field.value, graph);
      if (field.number == 11) {
        for_messages(field.value, [&](const Field& part) {
          if (part.number == 1) model_.inputs.push_back(text(part));
        });
      }
    });
  }

  std::pair<std::string, Field> read_pair(Range range) {
    std::pair<std::string, Field> pair{};
    for_messages(range, [&](const Field& field) {
      if (field.number == 1) pair.first = text(field);
      if (field.number == 2) pair.second = field;
    });
    return pair;
  }

  void read_node(Range range, std::size_t graph, std::size_t depth) {
    spend(sizeof(Node));
    Node node{graph};
    for_messages(range, [&](const Field& field) {
      switch (field.number) {
        case 1: node.inputs.push_back(text(field)); break;
        case 2: node.outputs.push_back(text(field)); break;
        case 3: node.name = text(field); break;
        case 4: node.op = text(field); break;
        case 5: read_attribute(field.value, node, depth); break;
        case 9:
          if (const auto [key, value] = read_pair(field.value); key == "pkg.torch.onnx.name_scopes")
            node.scopes = text(value);
          break;
        default: break;
      }
    });
    model_.nodes.push_back(std::move(node));
  }

  // Writers put a node's outputs and operator before its attributes.
  void read_attribute(Range rest, Node& node, std::size_t depth) {
    const std::size_t first = model_.tensors.size();
    std::string name;
    Numbers floats;
    bool has_graphs = false;
    for (std::uint64_t start = rest.begin; const auto field = cursor_.next(rest); start = rest.begin) {
      if (field->number == 3 && name == "transB") node.transposes_b = field->integer != 0;
      if (field->number == 7) note_numbers(floats, *field, start);
      if (!field->has_length()) continue;
      if (field->number == 1) name = text(*field);
      if (field->number == 5 || field->number == 10) read_tensor(field->value, node.graph);
      if (field->number == 22 || field->number == 23) read_sparse(field->value, node.graph);
      if (field->number == 6 || field->number == 11) {
        read_graph(field->value, node.graph, depth + 1);
        has_graphs = true;
      }
    }
    // Classical models, such as trees, keep all that they learned in such lists.
    if (floats.runs > 0) {
      const std::uint64_t count = floats.packed.size() > 0 ? floats.packed.size() / 4 : floats.runs;
      spend(sizeof(Stored));
      model_.tensors.push_back({"", "", node.graph, float_type, {count}, {}, floats});
    }
    const std::string output = node.outputs.empty() ? node.name : node.outputs.front();
    for (std::size_t i = first; i < model_.tensors.size() && !has_graphs; ++i) {
      Stored& tensor = model_.tensors[i];
      spend(output.size() + name.size());
      tensor.name = node.op == "Constant" ? output : output + '.' + name;
      if (tensor.is_attribute) tensor.name += ".indices";
      tensor.is_attribute |= node.op != "Constant";
    }
  }

  static void note_numbers(Numbers& numbers, const Field& field, std::uint64_t start) {
    if (field.has_length() && field.value.size() == 0) return;
    if (numbers.runs++ == 0) numbers = {field.number, {start, start}, {}, 1};
    numbers.span.end = field.value.end;
    numbers.packed = numbers.runs == 1 && field.has_length() ? field.value : Range{};
  }

  void read_dims(const Field& field, Shape& shape) {
    const auto add = [&](std::uint64_t length) {
      if (length > INT64_MAX) throw Fault("a tensor has an axis of negative length", field.value.begin);
      if (shape.size() == max_rank)
        throw Fault(fmt::format("a tensor has more than {} axes", max_rank), field.value.begin);
      shape.push_back(length);
    };
    if (!field.has_length()) return add(field.integer);
    for (Range rest = field.value; rest.size() > 0;) add(cursor_.varint(rest));
  }

  void read_tensor(Range rest, std::size_t graph) {
    spend(sizeof(Stored));
    Stored& tensor = model_.tensors.emplace_back(Stored{"", "", graph});
    tensor.is_cut = true;
    for (std::uint64_t start = rest.begin; const auto field = cursor_.next(rest); start = rest.begin) {
      switch (field->number) {
        case 1: read_dims(*field, tensor.shape); break;
        case 2: tensor.type = field->integer; break;
        case 3: tensor.is_segment = true; break;
        case 4:
        case 5:
        case 7:
        case 10:
        case 11: note_numbers(tensor.numbers, *field, start); break;
        case 8: tensor.name = text(*field); break;
        case 9: tensor.raw = field->value; break;
        case 13: {
          const auto [key, value] = read_pair(field->value);
          if (key == "location") tensor.location = text(value);
          if (key == "offset") tensor.offset = text(value);
          if (key == "length") tensor.length = text(value);
          break;
        }
        case 14: tensor.is_external = field->integer == 1; break;
        default: break;
      }
    }
    tensor.is_cut = false;
  }

  void read_sparse(Range range, std::size_t graph) {
    std::string name;
    for_messages(range, [&](const Field& field) {
      if (field.number > 2) return;
      read_tensor(field.value, graph);
      Stored& tensor = model_.tensors.back();
      tensor.is_sparse = field.number == 1;
      tensor.is_attribute = field.number == 2;
      spend(name.size());
      if (tensor.is_sparse) name = tensor.name;
      if (tensor.is_attribute) tensor.name = name + ".indices";
    });
  }

  Source source_;
  Cursor cursor_;
  Model& model_;
  std::uint64_t spent_ = 0;
};

// Two branches may use one name.
void make_names_unique(std::deque<Stored>& tensors) {
  std::unordered_set<std::string_view> taken;
  for (const bool is_main : {true, false}) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      Stored& tensor = tensors[i];
      if ((tensor.graph == 0) != is_main) continue;
      tensor.listed_as = tensor.name;
      while (tensor.listed_as.empty() || taken.contains(tensor.listed_as)) tensor.listed_as += fmt::format("#{}", i);
      taken.insert(tensor.listed_as);
    }
  }
}

}  // namespace

Model read_model(const Source& source) {
  Model model;
  try {
    Parser(source, model).read();
  } catch (const Fault& fault) {
    model.fault = fault;
    if (!model.tensors.empty() && model.tensors.back().is_cut && model.tensors.back().name.empty())
      model.tensors.pop_back();
  }
  make_names_unique(model.tensors);
  return model;
}

}  // namespace lens::onnx
