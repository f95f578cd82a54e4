#include "factors.hpp"

#include <utility>

#include "lib/pair_stats/float_format.hpp"

namespace lens::diff {
namespace {

using Values = std::map<std::uint64_t, std::vector<float>>;

// `first` is the term's place among the update's ranks.
void add_term(Update& update, std::uint64_t first, const Term& term, double scale, const Values& values) {
  const std::vector<float>& down = values.at(term.down);
  const std::vector<float> one{1};
  const std::vector<float>& up = term.up != unknown ? values.at(term.up) : one;
  for (std::uint64_t k = 0; k < term.rank; ++k) {
    for (std::uint64_t i = 0; i < update.rows; ++i) {
      const float value = term.is_transposed ? down[k * update.rows + i] : up[i * term.rank + k];
      update.left[i * update.rank + first + k] = static_cast<float>(value * scale);
    }
    for (std::uint64_t j = 0; j < update.columns; ++j)
      update.right[(first + k) * update.columns + j] = term.is_transposed ? up[j * term.rank + k] : down[k * update.columns + j];
  }
}

void fill_update(Adapted& adapted, const Values& values) {
  const Recipe& recipe = *adapted.recipe;
  const Shape& shape = adapted.entry->base->shape;
  Update& update = adapted.update;
  update.rows = shape.size() > 1 ? shape[0] : 1;
  update.columns = alignment::element_count(shape) / update.rows;
  for (const Term& term : recipe.terms) update.rank += term.rank;
  update.left.resize(update.rows * update.rank);
  update.right.resize(update.rank * update.columns);
  std::uint64_t first = 0;
  for (const Term& term : recipe.terms) {
    adapted.scale = term.scale * (term.alpha != unknown ? values.at(term.alpha).front() : 1);
    add_term(update, std::exchange(first, first + term.rank), term, adapted.scale, values);
  }
  if (recipe.magnitudes != unknown) {
    update.channels = recipe.terms.front().is_transposed ? Channels::columns : Channels::rows;
    update.magnitudes = values.at(recipe.magnitudes);
  }
  std::map<std::uint64_t, std::size_t> places;
  for (std::size_t i = 0; i < recipe.tokens.size(); ++i) places[recipe.tokens[i]] = i;
  for (const auto& [token, place] : places) {
    const auto row = std::span(values.at(recipe.token_rows)).subspan(place * update.columns, update.columns);
    update.new_rows.push_back(token);
    update.new_values.insert(update.new_values.end(), row.begin(), row.end());
  }
}

}  // namespace

void load_updates(const Session& session, const std::string& adapter_address, std::span<Adapted> batch) {
  const Input adapter = session.open(adapter_address);
  adapter.set_role(LENS_INPUT_DROPPED);
  std::vector<Pair> wanted;
  for (const Adapted& adapted : batch) {
    for (const auto& [tensor, count] : adapted.recipe->sizes) wanted.push_back({"", tensor, unknown});
  }
  const Comparison read = session.compare(adapter, adapter, ValueReader::id, wanted);
  std::size_t next = 0;
  for (Adapted& adapted : batch) {
    Values values;
    for (const auto& [tensor, count] : adapted.recipe->sizes) {
      const std::string_view bytes = read.detail(next++);
      if (bytes.size() != count * sizeof(float))
        throw Error(LENS_UNAVAILABLE, adapter.name() + " changed, or could not be read again. Run lens once more.");
      values[tensor].resize(count);
      std::memcpy(values[tensor].data(), bytes.data(), bytes.size());
      if (count > 1) adapted.precision = std::max(adapted.precision, pair_stats::rounding_error(adapter.member(tensor).dtype()).relative);
    }
    fill_update(adapted, values);
  }
  session.release(adapter);
}

}  // namespace lens::diff
