#include "factors.hpp"

#include <utility>

#include "lib/pair_stats/float_format.hpp"

namespace lens::diff {
namespace {

using Values = std::map<std::uint64_t, std::span<const float>>;

// `first` is the term's place among the update's ranks.
void add_term(Update& update, std::uint64_t first, const Term& term, double scale, const Values& values) {
  constexpr std::array one{1.0F};
  const std::span<const float> down = values.at(term.down), up = term.up != unknown ? values.at(term.up) : one;
  const std::uint64_t rows = update.rows / update.experts, in = term.is_transposed ? rows : update.columns;
  for (std::uint64_t group = 0; group < update.experts; ++group) {
    const std::uint64_t expert = term.expert + group;
    // An expert has neighbouring rows of A, but every expert_count-th column of B.
    for (std::uint64_t k = 0; k < term.rank; ++k) {
      const auto of_down = [&](std::uint64_t i) { return down[(expert * term.rank + k) * in + i]; };
      const auto of_up = [&](std::uint64_t i) {
        return up[((term.first_row + i) * term.rank + k) * term.expert_count + expert];
      };
      for (std::uint64_t i = 0; i < rows; ++i)
        update.left[(group * rows + i) * update.rank + first + k] =
            static_cast<float>(scale * (term.is_transposed ? of_down(i) : of_up(i)));
      float* const right = &update.right[(group * update.rank + first + k) * update.columns];
      for (std::uint64_t j = 0; j < update.columns; ++j) right[j] = term.is_transposed ? of_up(j) : of_down(j);
    }
  }
}

void fill_update(Adapted& adapted, const Values& values) {
  const Recipe& recipe = *adapted.recipe;
  const Shape& shape = adapted.entry->base->shape;
  Update& update = adapted.update;
  const bool is_stack = !recipe.terms.empty() && recipe.terms.front().is_stack;
  update.experts = is_stack ? shape[0] : 1;
  update.rows = is_stack ? shape[0] * shape[1] : shape.size() > 1 ? shape[0] : 1;
  update.columns = alignment::element_count(shape) / update.rows;
  for (const Term& term : recipe.terms) update.rank += term.rank;
  update.left.resize(update.rows * update.rank);
  update.right.resize(update.experts * update.rank * update.columns);
  std::uint64_t first = 0;
  for (const Term& term : recipe.terms) {
    adapted.scale = term.scale * (term.alpha != unknown ? values.at(term.alpha).front() : 1);
    add_term(update, std::exchange(first, first + term.rank), term, adapted.scale, values);
  }
  if (recipe.magnitudes != unknown) {
    update.channels = recipe.terms.front().is_transposed ? Channels::columns : Channels::rows;
    update.magnitudes.assign(values.at(recipe.magnitudes).begin(), values.at(recipe.magnitudes).end());
  }
  std::map<std::uint64_t, std::size_t> places;
  for (std::size_t i = 0; i < recipe.tokens.size(); ++i) places[recipe.tokens[i]] = i;
  for (const auto& [token, place] : places) {
    const auto row = values.at(recipe.token_rows).subspan(place * update.columns, update.columns);
    update.new_rows.push_back(token);
    update.new_values.insert(update.new_values.end(), row.begin(), row.end());
  }
}

}  // namespace

void load_updates(const Session& session, const std::string& adapter_address, std::span<Adapted> batch) {
  const Input adapter = session.open(adapter_address);
  adapter.set_role(LENS_INPUT_DROPPED);
  std::map<std::uint64_t, std::uint64_t> sizes;
  for (const Adapted& adapted : batch) sizes.insert(adapted.recipe->sizes.begin(), adapted.recipe->sizes.end());
  std::vector<Pair> wanted;
  for (const auto& [tensor, count] : sizes) wanted.push_back({"", tensor, unknown});
  const Comparison read = session.compare(adapter, adapter, ValueReader::id, wanted);
  Values values;
  for (const auto& [tensor, count] : sizes) {
    const std::string_view bytes = read.detail(values.size());
    if (bytes.size() != count * sizeof(float))
      throw Error(LENS_UNAVAILABLE, adapter.name() + " changed, or could not be read again. Run lens once more.");
    values[tensor] = {reinterpret_cast<const float*>(bytes.data()), count};
  }
  for (Adapted& adapted : batch) {
    fill_update(adapted, values);
    for (const Term& term : adapted.recipe->terms)
      adapted.precision =
          std::max(adapted.precision, pair_stats::rounding_error(adapter.member(term.down).dtype()).relative);
  }
  session.release(adapter);
}

}  // namespace lens::diff
