#include <doctest/doctest.h>

#include <atomic>
#include <thread>

#include "transports/remote/credentials/program.hpp"
#include "transports/remote/credentials/refreshing.hpp"

using namespace lens::remote;
using namespace std::chrono_literals;

namespace {

struct TestClock {
  static inline std::chrono::system_clock::time_point time{1000h};
  static auto now() { return time; }
};

}  // namespace

TEST_CASE("a value is renewed ahead of time, and outlives a failed renewal") {
  int calls = 0;
  bool is_down = false;
  Refreshing<int, TestClock> value([&] {
    ++calls;
    if (is_down) throw lens::denied("down");
    return Expiring<int>{calls, TestClock::now() + 60min};
  });
  CHECK(value.get() == 1);
  TestClock::time += 44min;
  CHECK(value.get() == 1);
  TestClock::time += 2min;
  CHECK(value.get() == 2);

  is_down = true;
  TestClock::time += 50min;
  CHECK(value.get() == 2);
  CHECK(value.get() == 2);
  CHECK(calls == 3);
  TestClock::time += 10min;
  CHECK_THROWS_AS(value.get(), lens::Error);
  is_down = false;
  TestClock::time += 1min;
  CHECK(value.get() == 5);
}

TEST_CASE("many threads that report one refusal cause one renewal") {
  std::atomic<int> calls = 0;
  Refreshing<int> value([&] {
    std::this_thread::sleep_for(5ms);
    return Expiring<int>{++calls};
  });
  REQUIRE(value.get() == 1);
  std::atomic<int> renewed = 0;
  std::vector<std::thread> threads;
  for (int i = 0; i < 16; ++i) {
    threads.emplace_back([&] {
      value.invalidate(1);
      renewed += value.get() == 2;
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(renewed == 16);
  CHECK(calls == 2);
}

TEST_CASE("programs") {
  CHECK(run_program({"echo", "$HOME", "a  b"}).value() == "$HOME a  b\n");
  CHECK(run_program({"cat"}).value().empty());
  CHECK_FALSE(run_program({"lens-no-such-program"}));
  CHECK_FALSE(run_program({"sh", "-c", "exit 127"}));
  CHECK_THROWS_AS(run_program({"yes"}), lens::Error);
  CHECK_THROWS_WITH(
      run_program({"sh", "-c", "echo secret; exit 3"}),
      "'sh' was run for credentials, but failed with status 3. Run it yourself to see why, or log in again.");
}
