// Reductions on the CPU: shares the tiles among threads, and merges their partial states.
#include "families/reduce/cpu.h"

#include <algorithm>
#include <memory>

#include "families/reduce/cpu_tile.h"
#include "runtime/cpu/pool.h"

namespace ax::cpu {
namespace {

// Runs of tiles for each thread: enough that one that is interrupted holds up little.
constexpr int64_t kTasksPerThread = 8;

// One thread's memory.
struct Workspace {
  TileReducer::Scratch reducing;
  ResultWriter::Scratch writing;
};

Workspace& workspace() {
  thread_local const auto space = std::make_unique<Workspace>();
  return *space;
}

class ReduceLoop {
 public:
  explicit ReduceLoop(const ReduceJob& job)
      : results_(volume(job.kept)),
        terms_(job.terms),
        threads_(threads_for(results_ * std::max<int64_t>(terms_, 1))),
        tiling_(choose_tiling(job, kPack, threads_)),
        tiles_(job, tiling_),
        ops_(job),
        writer_(job) {}

  void operator()() const {
    const int64_t pitch = round_up(results_, kPack);
    const int64_t part_lanes = pitch * ops_.fields();
    std::vector<std::byte> memory(tiling_.parts > 1 ? tiling_.parts * pitch * ops_.state_bytes()
                                                    : 0);
    const auto partials = [&](int64_t part, int64_t first) {
      return ops_.from({memory.data(), pitch}, part * part_lanes + first);
    };

    for_each(ceil_div(results_, tiling_.tile_results) * tiling_.parts, [&](int64_t item) {
      const int64_t part = item % tiling_.parts;
      const int64_t first = item / tiling_.parts * tiling_.tile_results;
      const int64_t begin = part * tiling_.part_terms;
      const Tile tile{first, std::min(tiling_.tile_results, results_ - first), begin,
                      std::min(begin + tiling_.part_terms, terms_)};
      Workspace& space = workspace();
      const States states = tiles_.reduce(tile, space.reducing);
      if (tiling_.parts > 1) return ops_.copy(states, partials(part, first), tile.results);
      writer_.write(states, first, tile.results, space.writing);
    });
    if (tiling_.parts == 1) return;

    parallel_for(ceil_div(results_, kBlock), threads_for(results_ * tiling_.parts),
                 [&](int64_t block) {
                   const int64_t first = block * kBlock;
                   const int64_t n = std::min(kBlock, results_ - first);
                   for (int64_t part = 1; part < tiling_.parts; ++part) {
                     ops_.merge(partials(0, first), partials(part, first), round_up(n, kPack));
                   }
                   writer_.write(partials(0, first), first, n, workspace().writing);
                 });
  }

 private:
  template <class F>
  void for_each(int64_t items, F body) const {
    const int64_t share = ceil_div(items, threads_ * kTasksPerThread);
    parallel_for(ceil_div(items, share), threads_, [&](int64_t task) {
      for (int64_t i = task * share; i < std::min((task + 1) * share, items); ++i) body(i);
    });
  }

  int64_t results_;
  int64_t terms_;
  int threads_;
  Tiling tiling_;
  TileReducer tiles_;
  StateOps ops_;
  ResultWriter writer_;
};

}  // namespace

void run(const ReduceJob& job, const Queue& queue) { queue.dispatch(ReduceLoop(job)); }

}  // namespace ax::cpu
