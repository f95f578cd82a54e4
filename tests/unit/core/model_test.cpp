// The compact containers of a checkpoint, each against the plain one that it stands for.
#include <map>

#include "model/checkpoint.hpp"
#include "support.hpp"
#include "support/parallel.hpp"

namespace lens::core {
namespace {

std::uint64_t bits_of(double value) { return std::isnan(value) ? 1 : std::bit_cast<std::uint64_t>(value); }

TEST_CASE("a table of metrics gives back what was set, whether or not neighbours share a value") {
  constexpr std::size_t tensors = 150;
  constexpr std::array<double, 6> values{0.0, -0.0, 7.0, 7.0, NAN, INFINITY};
  Random random(1);
  MetricTable table;
  table.reserve(tensors, 3);
  std::map<std::size_t, std::array<double, 3>> rows;
  for (int step = 0; step < 3000; ++step) {
    const std::size_t tensor = random.below(tensors);
    const std::size_t metric = random.below(3);
    const double value = metric == 0 ? 5 : values[random.below(values.size())];
    if (const std::uint64_t action = random.below(8); action == 0) {
      table.remove_row(tensor);
      rows.erase(tensor);
    } else if (action < 3) {
      const MetricTable::Row row = table.add_row(tensor, std::array{5.0});
      rows.try_emplace(tensor, std::array<double, 3>{NAN, NAN, NAN}).first->second[0] = 5;
      REQUIRE(row.size() == 3);
      CHECK(bits_of(row[metric]) == bits_of(rows[tensor][metric]));
      CHECK(std::isnan(row[3]));
    } else {
      table.set(tensor, metric, value);
      if (rows.contains(tensor)) rows[tensor][metric] = std::isfinite(value) ? value : NAN;
    }
    const std::size_t other = random.below(tensors + 100);
    CHECK(bits_of(table.at(other, metric)) == bits_of(rows.contains(other) ? rows[other][metric] : NAN));
  }
}

TEST_CASE("a shape keeps its axes as it grows, shrinks, and is copied or moved") {
  Random random(2);
  Shape shape;
  std::vector<std::uint64_t> plain;
  for (std::uint64_t step = 0; step < 300; ++step) {
    const std::size_t rank = random.below(6);
    shape.resize(rank, step);
    plain.resize(rank, step);
    Shape copy = shape;
    copy.push_back(1);
    CHECK(shape < copy);
    copy.resize(rank);
    shape = std::move(copy);
    CHECK(std::ranges::equal(shape, plain));
  }
}

TEST_CASE("equal texts get one label, which outlives growth and a move") {
  Labels labels;
  std::vector<std::pair<std::string, Label>> all;
  // They differ in one byte, at each place of each length that is compared in another way.
  for (std::size_t size = 0; size < 26; ++size) {
    for (std::size_t at = 0; at <= size; ++at) {
      std::string text(size, 'a');
      if (at < size) text[at] = '\0';
      all.emplace_back(text, labels.intern(text));
    }
  }
  Labels moved = std::move(labels);
  for (const auto& [text, label] : all) {
    CHECK(std::string_view(label) == text);
    CHECK(std::string_view(moved.intern(text)).data() == std::string_view(label).data());
    CHECK(std::ranges::count_if(all, [&, &own = text](const auto& other) { return same_text(other.first, own); }) == 1);
  }
}

TEST_CASE("positions are found, also where hashes are equal or consecutive") {
  for (const std::uint32_t spread : {0U, 1U, 4096U}) {
    Positions positions;
    const auto is = [](std::size_t wanted) { return [wanted](std::size_t position) { return position == wanted; }; };
    for (std::uint32_t i = 0; i < 200; ++i) CHECK(positions.add(i * spread - 1, i, is(i)) == i);
    for (std::uint32_t i = 0; i < 200; ++i) CHECK(positions.add(i * spread - 1, 999, is(i)) == i);
    CHECK(positions.find(7 * spread - 1, is(7)) == std::optional<std::size_t>(7));
    CHECK(!positions.find(200 * spread - 1, is(200)));
  }
}

TEST_CASE("workers find the indexes that a loop would, in its order") {
  Random random(2);
  for (const std::size_t count : {0, 1, 1023, 1024, 1025, 20'000}) {
    std::vector<bool> marks(count);
    std::vector<std::size_t> expected;
    for (std::size_t i = 0; i < count; ++i) {
      marks[i] = i + 1 == count || random.below(3) == 0;
      if (marks[i]) expected.push_back(i);
    }
    CHECK(indexes_where(count, 4, [&](std::size_t i) -> bool { return marks[i]; }) == expected);
  }
}

}  // namespace
}  // namespace lens::core
