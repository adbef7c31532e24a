// Elementwise ops on the CPU: splits the output among threads, in ranges or in tiles.
#include "families/map/cpu.h"

#include <algorithm>

#include "families/map/cpu_blocks.h"
#include "runtime/cpu/pool.h"

namespace ax::cpu {
namespace {

// A tile is read in runs of kTileHeight bytes and written in runs of kTileWidth elements. Long runs
// suit the memory, but the tile has to stay in the second-level cache.
constexpr int64_t kTileHeight = 512;
constexpr int64_t kTileWidth = kShortBlock;
// The extra elements keep a tile's rows from sharing cache sets.
constexpr int64_t kTilePitch = kTileWidth + 2 * kPack;

// More tasks than threads, so that a thread that starts late or is interrupted holds up little.
constexpr int64_t kTasksPerThread = 4;

class MapLoop {
 public:
  explicit MapLoop(const MapJob& job)
      : dims_(job.dims),
        slots_(job.slots),
        tile_dim_(job.tile_dim),
        size_(volume(job.dims)),
        blocks_(job) {}

  void operator()() {
    blocks_.tabulate_if_it_pays();
    tile_dim_ != 0 ? run_tiles() : run_ranges();
  }

 private:
  void run_ranges() const {
    const int threads = threads_for(size_);
    if (threads == 1) return run_range(0, size_);
    // Tasks start on boundaries in the output's memory: cache lines, so that no store straddles
    // two, and for big outputs huge pages, so that no two threads wait for the same fault.
    const int64_t share = ceil_div(size_, threads * kTasksPerThread);
    const int64_t boundary =
        (share * blocks_.out_size() >= kHugePage ? kHugePage : kCacheLine) / blocks_.out_size();
    const int64_t length = round_up(share, boundary);
    const int64_t lead = elements_past(boundary);
    parallel_for(ceil_div(size_ + lead, length), threads, [&](int64_t task) {
      run_range(std::max<int64_t>(task * length - lead, 0),
                std::min((task + 1) * length - lead, size_));
    });
  }

  // How far the output starts past a multiple of `boundary` elements in memory.
  [[nodiscard]] int64_t elements_past(int64_t boundary) const {
    return static_cast<int64_t>(reinterpret_cast<uintptr_t>(blocks_.out()) / blocks_.out_size() %
                                boundary);
  }

  void run_range(int64_t begin, int64_t end) const {
    BlockMapper::Workspace& space = blocks_.workspace();
    const int64_t block = blocks_.block();
    const int64_t lead = size_ > block ? elements_past(block) : 0;
    const BlockMapper::Sources none{};
    for (int64_t step = begin; step < end;) {
      const int64_t n = std::min(block - ((step + lead) & (block - 1)), end - step);
      blocks_.run(none, step, n, space);
      step += n;
    }
  }

  void run_tiles() const {
    // A task is a band of the output's rows, or part of one if there are few.
    const int64_t height = tile_height();
    Dims tasks = dims_;
    tasks[tile_dim_].size = ceil_div(dims_[tile_dim_].size, height);
    tasks[0].size = 1;
    const int threads = threads_for(size_);
    const int64_t parts = ceil_div(threads * kTasksPerThread, volume(tasks));
    const int64_t width = round_up(ceil_div(dims_[0].size, parts), kTileWidth);
    tasks[0].size = ceil_div(dims_[0].size, width);
    for (int64_t& stride : tasks[0].stride) stride *= width;
    for (int64_t& stride : tasks[tile_dim_].stride) stride *= height;

    parallel_for(volume(tasks), threads, [&](int64_t task) {
      const int64_t step = offsets_at(tasks, task)[kOutputSlot];
      const Dim& down = dims_[tile_dim_];
      const int64_t rows =
          std::min(height, down.size - step / down.stride[kOutputSlot] % down.size);
      const int64_t columns = std::min(width, dims_[0].size - step % dims_[0].size);
      BlockMapper::Workspace& space = blocks_.workspace();
      const int64_t most = std::min(kTileWidth, blocks_.block());
      for (int64_t c = 0; c < columns; c += most)
        run_tile(step + c, rows, std::min(most, columns - c), space);
    });
  }

  [[nodiscard]] int64_t tile_height() const {
    int widest = 1;
    for (int i = 0; i < blocks_.inputs(); ++i) {
      if (const View* view = blocks_.transposed(i)) widest = std::max(widest, view->item_size());
    }
    return kTileHeight / widest;
  }

  void run_tile(int64_t step, int64_t rows, int64_t columns, BlockMapper::Workspace& space) const {
    thread_local std::array<std::vector<std::byte>, kMaxInputs> tiles;
    const auto offsets = offsets_at(dims_, step);
    BlockMapper::Sources sources{};
    for (int i = 0; i < blocks_.inputs(); ++i) {
      const View* view = blocks_.transposed(i);
      if (view == nullptr) continue;
      tiles[i].resize(kTileHeight * kTilePitch);
      transpose(view->at(offsets[slots_[i]]), dims_[0].stride[slots_[i]], rows, columns,
                view->item_size(), tiles[i].data(), kTilePitch);
      sources[i] = tiles[i].data();
    }
    for (int64_t r = 0; r < rows; ++r) {
      blocks_.run(sources, step + r * dims_[tile_dim_].stride[kOutputSlot], columns, space);
      for (int i = 0; i < blocks_.inputs(); ++i) {
        if (sources[i] != nullptr) sources[i] += kTilePitch * blocks_.transposed(i)->item_size();
      }
    }
  }

  Dims dims_;
  std::array<int, kMaxInputs> slots_;
  size_t tile_dim_;
  int64_t size_;
  BlockMapper blocks_;
};

}  // namespace

void run(const MapJob& job, const Queue& queue) { queue.dispatch(MapLoop(job)); }

}  // namespace ax::cpu
