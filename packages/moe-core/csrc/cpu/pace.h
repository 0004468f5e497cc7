// How many threads a replay should take, when other programs want the cores too.
//
// A parallel region cannot end until each of its threads has had a core. If one must wait its turn, a step of a tenth
// of a millisecond takes several. So when much time is lost after the work is done, fewer threads do it for a while.
#pragma once

#include <algorithm>
#include <chrono>

namespace moe::MOE_MODULE {

using Clock = std::chrono::steady_clock;

class Pace {
 public:
  int threads(int wanted, Clock::time_point now) const { return now < until_ ? std::min(wanted, fewer_) : wanted; }

  void note(int threads, Clock::time_point started, Clock::time_point done) {
    const auto now = Clock::now();
    lost_ = std::max(Clock::duration::zero(), lost_ + (now - done) - (done - started) / 4);
    if (lost_ < PATIENCE) return;

    fewer_ = std::max(1, threads / 2);
    until_ = now + RETRY_AFTER;
    lost_ = {};
  }

 private:
  static constexpr std::chrono::milliseconds PATIENCE{6}, RETRY_AFTER{200};

  Clock::duration lost_{};
  Clock::time_point until_{};
  int fewer_ = 1;
};

}  // namespace moe::MOE_MODULE
