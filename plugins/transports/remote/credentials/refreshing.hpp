#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <lens/sdk/error.hpp>
#include <mutex>
#include <optional>

namespace lens::remote {

template <class Value>
struct Expiring {
  Value value;
  std::optional<std::chrono::system_clock::time_point> expiry = {};  // nothing if it lasts
};

// A credential that is obtained on first use and renewed before it expires. Safe on any thread: one thread renews,
// and the others wait for it only if they have nothing valid to go on with.
template <class Value, class Clock = std::chrono::system_clock>
class Refreshing {
 public:
  explicit Refreshing(std::function<Expiring<Value>()> obtain) : obtain_(std::move(obtain)) {}

  // Throws what `obtain` threw, unless the last value is still valid.
  Value get() {
    std::unique_lock lock(mutex_);
    renewed_.wait(lock, [&] { return !is_renewing_ || is_valid(); });
    if (!is_renewing_ && Clock::now() >= renew_at_) renew(lock);
    if (failure_ && !is_valid()) std::rethrow_exception(failure_);
    return current_->value;
  }

  // A server has refused a value, so the next get() obtains another. Many threads report the same one, which is why
  // nothing happens unless `is_refused` holds for the current value.
  template <class Predicate>
  void invalidate_if(Predicate is_refused) {
    const std::lock_guard lock(mutex_);
    if (!current_ || is_refused_ || !is_refused(current_->value)) return;
    is_refused_ = true;
    renew_at_ = {};
  }

  void invalidate(const Value& refused) {
    invalidate_if([&](const Value& value) { return value == refused; });
  }

 private:
  using Time = std::chrono::system_clock::time_point;
  static constexpr std::chrono::minutes margin{15};
  static constexpr std::chrono::seconds pause{10};

  [[nodiscard]] bool is_valid() const {
    return current_ && !is_refused_ && (!current_->expiry || Clock::now() < *current_->expiry);
  }

  void renew(std::unique_lock<std::mutex>& lock) {
    is_renewing_ = true;
    lock.unlock();
    std::optional<Expiring<Value>> fresh;
    std::exception_ptr failure;
    try {
      fresh = obtain_();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    if (fresh) accept(std::move(*fresh));
    if (failure) renew_at_ = is_valid() ? std::min(Clock::now() + pause, expiry()) : Clock::now() + pause;
    is_renewing_ = false;
    renewed_.notify_all();
  }

  void accept(Expiring<Value> fresh) {
    const Time now = Clock::now();
    current_ = std::move(fresh);
    is_refused_ = false;
    // If it seems to have expired on arrival, the local clock may be wrong, so the server gets to decide.
    if (expiry() <= now) current_->expiry = now + pause;
    renew_at_ = expiry() - std::min<Time::duration>(margin, (expiry() - now) / 2);
  }

  [[nodiscard]] Time expiry() const { return current_->expiry.value_or(Time::max()); }

  std::function<Expiring<Value>()> obtain_;
  std::mutex mutex_;
  std::condition_variable renewed_;
  std::optional<Expiring<Value>> current_;
  std::exception_ptr failure_;  // of the last renewal
  Time renew_at_ = {};
  bool is_renewing_ = false;
  bool is_refused_ = false;
};

}  // namespace lens::remote
