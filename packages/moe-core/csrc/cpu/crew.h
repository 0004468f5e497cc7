// The threads of one run, going through its stages together.
//
// A small model's stage takes a few microseconds, and a cache line can take a tenth of that to cross between cores. So
// a stage of few tasks is dealt out in fixed lanes, and a thread writes only to its own lane's lines. It then also meets
// the same weights at every step. The calling thread takes over the lane of one that does not turn up.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "../tensor.h"
#include "pace.h"

namespace moe::MOE_MODULE {

// A replay may be of only the first `tokens` of those that were `recorded`. Every kernel of a step keeps its rows in
// the order of the tokens, so each then works on that share of them.
struct Live {
  Index tokens = 1, recorded = 1;

  Index operator()(Index rows) const { return tokens == recorded ? rows : rows / recorded * tokens; }
};

using Task = std::function<void(Index, Live)>;

// The tasks of one kernel, or several kernels in a row that have one task each.
struct Stage {
  Index count;
  std::vector<const Task*> tasks;
};

class Crew {
 public:
  Crew(const std::vector<Stage>& stages, Live live) : stages_(stages), live_(live) {}

  void run([[maybe_unused]] int threads) {
#ifdef _OPENMP
#pragma omp parallel num_threads(std::min(threads, MOST_THREADS))
    serve(omp_get_thread_num(), omp_get_num_threads());
#else
    serve(0, 1);
#endif
    if (failed_) std::rethrow_exception(error_);
  }

  // When the last task ended. The run itself ends only once every thread has had a core.
  Clock::time_point done() const { return done_; }

 private:
  static constexpr int MOST_THREADS = 64, TASKS_IN_A_LANE = 8, SPINS_TO_TAKE_OVER = 20000, SPINS_TO_YIELD = 40000;

  // Each holds a number of stages. Only the calling thread reads `is_absent`.
  struct Lane {
    alignas(64) std::atomic<Index> claimed{0};
    alignas(64) std::atomic<Index> finished{0};
    alignas(64) bool is_absent = false;
  };

  void serve(int thread, int threads) {
    const Index count = stages_.size();
    for (Index stage = 0; stage < count; ++stage) {
      if (thread >= stages_[stage].count) continue;
      if (stage > 0 && !await(stage - 1, thread, threads)) return;
      take(stage, thread, threads);
    }
    if (thread > 0) return;
    if (count > 0) await(count - 1, thread, threads);
    done_ = Clock::now();
  }

  // Whether the stage ended well.
  bool await(Index stage, int thread, int threads) {
    for (int number = 0; number < std::min<Index>(threads, stages_[stage].count); ++number) {
      Lane& lane = lanes_[number];
      const Index patience = thread > 0 ? -1 : lane.is_absent ? 0 : SPINS_TO_TAKE_OVER;
      bool took_over = false;

      for (Index spins = 0; lane.finished.load(std::memory_order_acquire) <= stage; ++spins) {
        if (failed_.load(std::memory_order_relaxed)) return false;
        if (spins == patience) took_over = take(stage, number, threads);
        if (spins > SPINS_TO_YIELD) std::this_thread::yield();
      }
      if (thread == 0) lane.is_absent = took_over;
    }
    return true;
  }

  // Does a lane's share of a stage, unless another thread has claimed it.
  bool take(Index stage, int number, int threads) {
    Lane& lane = lanes_[number];
    Index claimed = lane.claimed.load(std::memory_order_relaxed);
    do {
      if (claimed > stage) return false;
    } while (!lane.claimed.compare_exchange_weak(claimed, stage + 1, std::memory_order_relaxed));

    try {
      const auto& [count, tasks] = stages_[stage];
      if (count <= TASKS_IN_A_LANE * threads) {
        for (Index task = number; task < count; task += threads) {
          for (const Task* kernel : tasks) (*kernel)(task, live_);
        }
      } else {
        for (Index task = next_of(stage); task < count; task = next_of(stage)) (*tasks[0])(task, live_);
      }
      lane.finished.store(stage + 1, std::memory_order_release);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
    return true;
  }

  // Many tasks go to whoever is free. One counter serves all stages, each of which has a range of its own.
  Index next_of(Index stage) {
    const Index first = stage << 40;
    Index next = next_.load(std::memory_order_relaxed);
    while (!next_.compare_exchange_weak(next, std::max(next, first) + 1, std::memory_order_relaxed)) {
    }
    return std::max(next, first) - first;
  }

  const std::vector<Stage>& stages_;
  const Live live_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
  Clock::time_point done_;
  alignas(64) std::atomic<Index> next_{0};
  Lane lanes_[MOST_THREADS];
};

}  // namespace moe::MOE_MODULE
