#include "scan/cluster.hpp"

#include <numeric>
#include <queue>

#include "scan/wire.hpp"
#include "support/monitor.hpp"

namespace lens::core {

// The status that a rank sends to the others.
struct Cluster::Message {
  std::string what;  // empty in the last exchange
  std::size_t plan = 0;
  lens_status status = LENS_OK;
  std::string failure = {};
  int exit_code = 0;

  auto fields() { return std::tie(what, plan, status, failure, exit_code); }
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
  if (fatal_error_) throw *fatal_error_;
  std::exception_ptr failure;  // The others wait until this rank has received everything.
  unsigned answered = 0;
  std::function receive = [&](lens_str bytes) {
    try {
      if (!failure) take(answered, view(bytes));
    } catch (...) {
      failure = std::current_exception();
    }
    ++answered;
  };
  const lens_sink received{&receive,
                           [](void* context, lens_str bytes) { (*static_cast<decltype(receive)*>(context))(bytes); }};
  try {
    lens::call(table_.exchange, to_c(mine), &received);
    if (answered != size_)
      throw unavailable(fmt::format("only {} of {} ranks answered. Run it again.", answered, size_));
  } catch (const Error& error) {
    may_leave_ = false;
    fatal_error_ = error;
    throw;
  }
  if (failure) std::rethrow_exception(failure);
}

std::vector<Cluster::Message> Cluster::all_gather(const Message& mine) {
  std::vector<Message> messages;
  exchange(WireWriter()(mine).bytes(),
           [&](unsigned, std::string_view bytes) { WireReader{bytes}(messages.emplace_back()); });
  return messages;
}

void Cluster::together(std::string_view what, const std::function<void()>& step,
                       const std::function<std::string()>& plan) {
  if (size_ == 1) return step();
  if (fatal_error_) throw *fatal_error_;
  Message mine{std::string(what)};
  std::exception_ptr own_failure;
  try {
    step();
    mine.plan = std::hash<std::string>()(LENS_VERSION + plan());
  } catch (const Error& error) {
    throw_if_cancelled();
    own_failure = std::current_exception();
    mine.status = error.status();
    mine.failure = error.what();
  }
  const std::vector<Message> messages = all_gather(mine);
  const auto first_with = [&](auto is_odd) { return std::ranges::find_if(messages, is_odd) - messages.begin(); };
  const auto failure_of = [&](std::size_t rank) {
    return Error(messages[rank].status, fmt::format("rank {}: {}", rank, messages[rank].failure));
  };
  const auto disagreement = [&](std::size_t rank) {
    return unavailable(
        fmt::format("ranks 0 and {} disagree about {}. Give every rank the same lens, plugins, "
                    "arguments and files, and do not change them during the run.",
                    rank, what));
  };
  const auto has_left = [](const Message& message) { return message.what.empty() && message.status != LENS_OK; };
  if (const unsigned left = first_with(has_left); left < size_) {
    fatal_error_ = failure_of(left);
  } else if (const unsigned elsewhere = first_with([&](const Message& w) { return w.what != messages[0].what; });
             elsewhere < size_) {
    fatal_error_ = disagreement(elsewhere);
  } else if (own_failure) {
    std::rethrow_exception(own_failure);
  } else if (const unsigned failed = first_with([](const Message& w) { return w.status != LENS_OK; }); failed < size_) {
    throw failure_of(failed);
  } else if (const unsigned odd = first_with([&](const Message& w) { return w.plan != messages[0].plan; });
             odd < size_) {
    fatal_error_ = disagreement(odd);
  }
  if (fatal_error_) throw *fatal_error_;
}

void Cluster::share(std::string_view mine, const std::function<void(std::string_view)>& take) {
  if (size_ == 1) return;
  exchange(mine, [&](unsigned rank, std::string_view bytes) {
    if (rank != rank_) take(bytes);
  });
}

int Cluster::conclude(int exit_code, const std::string& failure) {
  constexpr int could_not_check = 2;
  if (size_ == 1 || fatal_error_) return exit_code;
  try {
    const std::vector<Message> messages =
        all_gather({"", 0, failure.empty() ? LENS_OK : LENS_UNAVAILABLE, failure, exit_code});
    return std::ranges::max(messages, {}, &Message::exit_code).exit_code;
  } catch (const Error&) {
    return std::max(exit_code, could_not_check);
  }
}

std::vector<unsigned> assign_to_ranks(const std::vector<std::uint64_t>& weights, unsigned ranks) {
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
