// Work is a list of phases, and a phase is a number of independent tasks. A kernel returns its work instead of doing
// it, so a recorded step is simply the works of its kernels joined: one call and one parallel region per token.
// Tasks are cut by the shapes alone, so no result depends on the number of threads.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "../checks.h"
#include "crew.h"
#include "pace.h"

namespace moe::MOE_MODULE {

class Work {
 public:
  using Count = std::function<Index(Live)>;

  Work() = default;
  Work(Count count, Task task) : phases_{{std::move(count), std::move(task)}} {}
  Work(Index tasks, std::function<void(Index)> task)
      : Work([=](Live) { return tasks; }, [=](Index number, Live) { task(number); }) {}

  void extend(const Work& other) {
    phases_.insert(phases_.end(), other.phases_.begin(), other.phases_.end());
    plans_.clear();
  }

  void run(int threads, Index tokens, Index recorded) {
    require(tokens >= 1 && tokens <= recorded, "a replay takes from one to all of the tokens that were recorded");
    const Live live{tokens, recorded};
    const Plan& plan = plan_for(live);

    const auto started = Clock::now();
    threads = static_cast<int>(std::min<Index>(pace_.threads(threads, started), plan.widest));
    Crew crew(plan.stages, live);
    crew.run(threads);
    pace_.note(threads, started, crew.done());
  }

 private:
  struct Phase {
    Count count;
    Task task;
  };

  struct Plan {
    std::vector<Stage> stages;
    Index widest = 1;
  };

  const Plan& plan_for(Live live) {
    const auto [entry, is_new] = plans_.try_emplace({live.tokens, live.recorded});
    auto& [stages, widest] = entry->second;
    for (size_t index = 0; is_new && index < phases_.size(); ++index) {
      const Index count = phases_[index].count(live);
      if (count == 0) continue;
      if (count > 1 || stages.empty() || stages.back().count > 1) stages.push_back({count, {}});
      stages.back().tasks.push_back(&phases_[index].task);
      widest = std::max(widest, count);
    }
    return entry->second;
  }

  std::vector<Phase> phases_;
  std::map<std::pair<Index, Index>, Plan> plans_;
  Pace pace_;
};

// Calls visit(row) for every row.
template <class Visit>
Work for_rows(Index rows, Visit visit) {
  return Work([=](Live live) { return blocks_of(live(rows), ROWS_PER_TASK); }, [=](Index task, Live live) {
    const Index end = std::min(live(rows), (task + 1) * ROWS_PER_TASK);
    for (Index row = task * ROWS_PER_TASK; row < end; ++row) visit(row);
  });
}

// This thread's working space, which starts on a cache line. It grows once, so a replayed step allocates nothing.
// Another `Slot` is another space.
template <class T = float, int Slot = 0>
T* scratch(Index count) {
  struct alignas(64) Line {
    T numbers[64 / sizeof(T)];
  };
  thread_local std::vector<Line> space;
  const Index lines = blocks_of(count, 64 / sizeof(T));
  if (static_cast<Index>(space.size()) < lines) space.resize(lines);
  return reinterpret_cast<T*>(space.data());
}

}  // namespace moe::MOE_MODULE
