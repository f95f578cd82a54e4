#include "cluster/cluster.hpp"

#include <numeric>
#include <queue>

#include "cluster/wire.hpp"
#include "support/interrupt.hpp"

namespace lens::core {

// What a rank says at a meeting.
struct Cluster::Word {
  std::string what;  // empty at the last meeting
  std::size_t facts = 0;
  lens_status status = LENS_OK;
  std::string failure = {};
  int exit_code = 0;

  auto fields() { return std::tie(what, facts, status, failure, exit_code); }
};

Cluster::~Cluster() {
  if (may_leave_) table_.leave();
}

void Cluster::join(const ClusterOffer& offer) {
  offer.plugin->call(offer.table.join, &rank_, &size_);
  if (rank_ >= size_) throw offer.plugin->fault("it gave a rank that is not below the count of ranks");
  table_ = offer.table;
  may_leave_ = true;
}

void Cluster::exchange(std::string_view mine, const std::function<void(unsigned, std::string_view)>& take) {
  if (rift_) throw *rift_;
  std::exception_ptr failure;  // The others wait for this rank to hear them out.
  unsigned heard = 0;
  std::function receive = [&](lens_str bytes) {
    try {
      if (!failure) take(heard, view(bytes));
    } catch (...) {
      failure = std::current_exception();
    }
    ++heard;
  };
  const lens_sink received{&receive,
                           [](void* context, lens_str bytes) { (*static_cast<decltype(receive)*>(context))(bytes); }};
  try {
    lens::call(table_.exchange, to_c(mine), &received);
    if (heard != size_) throw unavailable(fmt::format("only {} of {} ranks answered. Run it again.", heard, size_));
  } catch (const Error& error) {
    may_leave_ = false;
    rift_ = error;
    throw;
  }
  if (failure) std::rethrow_exception(failure);
}

std::vector<Cluster::Word> Cluster::hear_all(const Word& mine) {
  std::vector<Word> words;
  exchange(WireWriter()(mine).bytes(),
           [&](unsigned, std::string_view bytes) { WireReader{bytes}(words.emplace_back()); });
  return words;
}

void Cluster::together(std::string_view what, const std::function<void()>& step,
                       const std::function<std::string()>& facts) {
  if (size_ == 1) return step();
  if (rift_) throw *rift_;
  Word mine{std::string(what)};
  std::exception_ptr own_failure;
  try {
    step();
    mine.facts = std::hash<std::string>()(LENS_VERSION + facts());
  } catch (const Error& error) {
    throw_if_interrupted();
    own_failure = std::current_exception();
    mine.status = error.status();
    mine.failure = error.what();
  }
  const std::vector<Word> words = hear_all(mine);
  const auto first_with = [&](auto is_odd) { return std::ranges::find_if(words, is_odd) - words.begin(); };
  const auto failure_of = [&](std::size_t rank) {
    return Error(words[rank].status, fmt::format("rank {}: {}", rank, words[rank].failure));
  };
  const auto disagreement = [&](std::size_t rank) {
    return unavailable(
        fmt::format("ranks 0 and {} disagree about {}. Give every rank the same lens, plugins, "
                    "arguments and files, and do not change them during the run.",
                    rank, what));
  };
  const auto has_left = [](const Word& word) { return word.what.empty() && word.status != LENS_OK; };
  if (const unsigned left = first_with(has_left); left < size_) {
    rift_ = failure_of(left);
  } else if (const unsigned astray = first_with([&](const Word& w) { return w.what != words[0].what; });
             astray < size_) {
    rift_ = disagreement(astray);
  } else if (own_failure) {
    std::rethrow_exception(own_failure);
  } else if (const unsigned failed = first_with([](const Word& w) { return w.status != LENS_OK; }); failed < size_) {
    throw failure_of(failed);
  } else if (const unsigned odd = first_with([&](const Word& w) { return w.facts != words[0].facts; }); odd < size_) {
    rift_ = disagreement(odd);
  }
  if (rift_) throw *rift_;
}

void Cluster::share(std::string_view mine, const std::function<void(std::string_view)>& take) {
  if (size_ == 1) return;
  exchange(mine, [&](unsigned rank, std::string_view bytes) {
    if (rank != rank_) take(bytes);
  });
}

int Cluster::conclude(int exit_code, const std::string& failure) {
  constexpr int could_not_check = 2;
  if (size_ == 1 || rift_) return exit_code;
  try {
    const std::vector<Word> words = hear_all({"", 0, failure.empty() ? LENS_OK : LENS_UNAVAILABLE, failure, exit_code});
    return std::ranges::max(words, {}, &Word::exit_code).exit_code;
  } catch (const Error&) {
    return std::max(exit_code, could_not_check);
  }
}

std::vector<unsigned> deal(const std::vector<std::uint64_t>& weights, unsigned ranks) {
  // Runs of neighbours are fetched with few requests, and enough runs for each rank even out.
  constexpr std::uint64_t runs_per_rank = 32;
  const std::uint64_t run_weight = std::reduce(weights.begin(), weights.end()) / (ranks * runs_per_rank);
  struct Run {
    std::uint64_t weight;
    std::size_t first;
    std::size_t count;
  };
  std::vector<Run> runs;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (runs.empty() || runs.back().weight + weights[i] > run_weight) runs.push_back({0, i, 0});
    runs.back().weight += weights[i];
    ++runs.back().count;
  }
  std::ranges::stable_sort(runs, std::greater(), &Run::weight);

  using Load = std::pair<std::uint64_t, unsigned>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> lightest;
  for (unsigned rank = 0; rank < ranks; ++rank) lightest.emplace(0, rank);
  std::vector<unsigned> owners(weights.size());
  for (const Run& run : runs) {
    const auto [load, rank] = lightest.top();
    lightest.pop();
    lightest.emplace(load + run.weight, rank);
    std::fill_n(owners.begin() + static_cast<std::ptrdiff_t>(run.first), run.count, rank);
  }
  return owners;
}

}  // namespace lens::core
