// Reads the .bin files of llama2.c, version 1: a header of 256 bytes, then F32 tensors in a fixed order.
// A format only says where the tensors lie. The host reads them, from any transport, and reports a short file.
#include <lens/sdk.hpp>

struct Llama2c {
  static constexpr const char* id = "llama2c";
  static constexpr const char* description = "Models exported by llama2.c with --version 1";
  // The signature finds a file of any name. The names make one count as weights in a folder, and as a run's save.
  static constexpr std::array file_types{
      lens::FileType{.kind = LENS_TYPE_WEIGHTS, .names = "*.llama2c", .signature = "24ka"}};

  struct Header {
    std::uint32_t magic, version, dim, hidden_dim, layers, heads, kv_heads, vocabulary, max_positions;
    std::uint8_t shares_output;
  };
  static constexpr std::uint64_t header_bytes = 256;
  static constexpr std::uint32_t max_layers = 4096;

  // The file is untrusted, so every number that is divided by or looped over gets checked.
  static Header read_header(const lens::Source& file) {
    Header header{};
    file.read(0, &header, sizeof header);
    if (header.magic != 0x616B3432) throw lens::damaged("it lacks the signature of llama2.c");
    if (header.version != 1) {
      throw lens::unsupported("it has version " + std::to_string(header.version) + ". Export it with --version 1.");
    }
    if (header.heads == 0 || header.dim % header.heads != 0) throw lens::damaged("its heads do not divide its width");
    if (header.layers > max_layers) throw lens::unsupported("it has more than 4096 layers, which is the limit");
    return header;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    const lens::Source file = target.source();
    const Header header = read_header(file);
    catalog.add_fact("max_positions", std::to_string(header.max_positions));

    std::uint64_t offset = header_bytes;
    const auto add = [&](const std::string& name, const lens::Shape& shape) {
      std::uint64_t bytes = sizeof(float);
      for (const std::uint64_t extent : shape) bytes = lens::checked_multiply(bytes, extent);
      const lens::StorageId storage = catalog.add(lens::Storage{file, offset, bytes});
      catalog.add(lens::TensorSpec{.name = name + ".weight", .dtype = LENS_F32, .shape = shape, .pieces = {{storage}}});
      offset = lens::checked_add(offset, bytes);
      return storage;
    };
    const auto add_to_each_layer = [&](const std::string& name, const lens::Shape& shape) {
      for (std::uint32_t i = 0; i < header.layers; ++i) add("layers." + std::to_string(i) + "." + name, shape);
    };

    const std::uint64_t dim = header.dim, kv_dim = dim / header.heads * header.kv_heads;
    const lens::Shape table{header.vocabulary, dim};
    add_to_each_layer("attention_norm", {dim});
    add_to_each_layer("ffn_norm", {dim});
    add("norm", {dim});
    const lens::StorageId embeddings = add("tok_embeddings", table);
    add_to_each_layer("attention.wq", {dim, dim});
    add_to_each_layer("attention.wk", {kv_dim, dim});
    add_to_each_layer("attention.wv", {kv_dim, dim});
    add_to_each_layer("attention.wo", {dim, dim});
    add_to_each_layer("feed_forward.w1", {header.hidden_dim, dim});
    add_to_each_layer("feed_forward.w2", {dim, header.hidden_dim});
    add_to_each_layer("feed_forward.w3", {header.hidden_dim, dim});
    if (header.shares_output != 0) {
      // Two tensors over the same bytes are tied.
      catalog.add(lens::TensorSpec{"output.weight", LENS_F32, table, {{embeddings}}});
    } else {
      add("output", table);
    }
    if (offset < file.size()) throw lens::damaged("it is longer than its header says, so the shapes may be wrong");
  }
};

LENS_PLUGIN("llama2c", "An example of a format", lens::format<Llama2c>())
