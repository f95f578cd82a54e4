// Meta's Llama: consolidated.00.pth and up, beside params.json.
#include <fmt/core.h>

#include "lib/numbering/numbering.hpp"
#include "lib/ranks/cuts.hpp"
#include "lib/ranks/layouts.hpp"

namespace ranks {
namespace {

Json read_params(const lens::Folder& folder) {
  constexpr std::size_t max_params_bytes = 1 << 20;
  const auto file = folder.guess("params.json");
  return file ? Json::parse(file->read_some(0, max_params_bytes)) : Json();
}

// What the sizes of one file, and the settings, say about the whole model. 0 is unknown.
struct LlamaSizes {
  std::uint64_t width = 0;
  std::uint64_t query_rows = 0;
  std::uint64_t key_rows = 0;
  std::uint64_t ranks = 0;

  LlamaSizes(const RankFile& file, const Json& params) {
    const PartTensor* query = file.find("layers.0.attention.wq.weight");
    if (query == nullptr || query->shape.size() != 2 || query->shape[0] == 0) return;
    width = query->shape[1];
    const std::uint64_t heads = std::max<std::uint64_t>(1, count_in(params["n_heads"]).value_or(1));
    const std::uint64_t head_width = count_in(params["head_dim"]).value_or(width / heads);
    query_rows = lens::checked_multiply(heads, head_width);
    key_rows = lens::checked_multiply(count_in(params["n_kv_heads"]).value_or(0), head_width);
    if (query_rows % query->shape[0] == 0) ranks = query_rows / query->shape[0];
  }
};

std::optional<Cut> llama_cut(const PartTensor& tensor, const LlamaSizes& sizes, std::uint64_t ranks) {
  const std::string role =
      lens::numbering::without_numbers(tensor.name.substr(0, tensor.name.find('.', 7))) == "layers.*"
          ? std::string(tensor.name.substr(tensor.name.find('.', 7) + 1))
          : std::string(tensor.name);
  if (lens::has_word("attention_norm.weight ffn_norm.weight norm.weight rope.freqs", role)) return Cut{};
  if (tensor.shape.size() != 2) return std::nullopt;
  if (lens::has_word("attention.wo.weight feed_forward.w2.weight", role)) return Cut{1};
  if (lens::has_word("attention.wq.weight feed_forward.w1.weight feed_forward.w3.weight output.weight", role))
    return Cut{0};
  if (lens::has_word("attention.wk.weight attention.wv.weight", role)) {
    // With more ranks than heads, several ranks hold each head.
    const std::uint64_t stored = lens::checked_multiply(tensor.shape[0], ranks);
    const std::uint64_t repeats = sizes.key_rows > 0 && stored % sizes.key_rows == 0 ? stored / sizes.key_rows : 1;
    return repeats > 0 && ranks % repeats == 0 ? std::optional(Cut{0, 1, repeats}) : std::nullopt;
  }
  // Llama 3 cuts its vocabulary, and earlier ones their width.
  if (role != "tok_embeddings.weight" || sizes.width == 0) return std::nullopt;
  if (tensor.shape[1] == sizes.width) return Cut{0};
  return tensor.shape[1] * ranks == sizes.width ? std::optional(Cut{1}) : std::nullopt;
}

}  // namespace

Found add_meta(const lens::Folder& folder, lens::Catalog& catalog, const Place& place) {
  Shape present;
  for (const std::string& file : folder.files()) {
    if (const auto rank = numbers_in(file, "consolidated.#.pth");
        rank && file == fmt::format("consolidated.{:02}.pth", rank->front()))
      present.push_back(rank->front());
  }
  // Beside a converted model they are its alternative.
  if (present.empty() || place.has_model) return {};
  std::ranges::sort(present);
  const auto file_of = [](std::uint64_t rank) {
    return RankFile{fmt::format("consolidated.{:02}.pth", rank), fmt::format("rank_{}", rank)};
  };
  RankSet set(folder, catalog, place);
  RankFile* first = set.open({file_of(present.front())}).front();
  const LlamaSizes sizes(*first, read_params(folder));
  // Nothing records the number of files, but one rank's share of the heads shows it.
  const std::uint64_t ranks = std::max(present.back() + 1, sizes.ranks);
  if (ranks == 1) return {};
  check_rank_count(ranks, present.size());
  std::vector<RankFile> rest;
  for (std::uint64_t rank = 0; rank < ranks; ++rank) {
    if (rank != present.front()) rest.push_back(file_of(rank));
  }
  std::vector<RankFile*> files = set.open(std::move(rest));
  files.insert(files.begin() + static_cast<std::ptrdiff_t>(present.front()), first);
  const bool has_too_many = sizes.ranks > 0 && sizes.ranks < ranks;
  if (has_too_many) {
    set.report_mismatch(*files.back(),
                        fmt::format("there are {} files, but the heads in {} are those of one rank in {}", ranks,
                                    first->path, sizes.ranks));
  }
  std::set<std::string_view> seen;
  for (const RankFile* file : has_too_many || set.is_mostly_absent() ? std::vector<RankFile*>() : files) {
    for (const PartTensor& tensor : file->tensors) {
      const auto cut = seen.insert(tensor.name).second ? llama_cut(tensor, sizes, ranks) : std::nullopt;
      if (!cut) continue;
      std::vector<Holder> holders;
      for (const RankFile* other : files) holders.push_back({other, other->find(tensor.name)});
      join_cut(set, std::string(tensor.name), holders, ranks, *cut);
    }
  }
  for (const RankFile* file : files) set.add_all_apart(*file);
  set.finish();
  return {.model = true};
}

}  // namespace ranks
