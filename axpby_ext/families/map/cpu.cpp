// Elementwise ops on the CPU: splits the output among threads, and takes each block through
// gathering, conversion, the function and conversion back.
#include "families/map/cpu.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "families/map/loops.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/view.h"

namespace ax::cpu {
namespace {

// A tile is read in runs of kTileHeight bytes and written in runs of kTileWidth elements. Long runs
// suit the memory, but the tile has to stay in the second-level cache.
constexpr int64_t kTileHeight = 512;
constexpr int64_t kTileWidth = 512;
// The extra elements keep a tile's rows from sharing cache sets.
constexpr int64_t kTilePitch = kTileWidth + 2 * kPack;

// More tasks than threads, so that a thread that starts late or is interrupted holds up little.
constexpr int64_t kTasksPerThread = 4;

// A function of one half can be looked up in a table of its values, which is quicker than all but
// the simplest arithmetic. One thread makes the table, and for `sin` most of its
// arguments take the slow path, so it can cost as much as twenty times as many elements do.
constexpr int64_t kHalfValues = 1 << 16;
constexpr int64_t kMinUsesOfTable = 32 * kHalfValues;

bool is_simple(Map map) {
  return map == Map::affine || map == Map::axpby || map == Map::sqrt ||
         map_loops()(map, Type::i64) != nullptr;
}

struct Operand {
  enum class Kind : uint8_t { number, uniform, strided, transposed };
  Kind kind = Kind::number;
  double number = 0;
  View view;
  Converter widen = nullptr;
};

// One thread's blocks.
struct Workspace {
  std::array<Block, kMaxOperands> gathered;
  std::array<Block, kMaxOperands> widened;
  Block result;
  Block narrowed;
};

using Sources = std::array<const std::byte*, kMaxOperands>;

// Four at a time: one load and one store serve them all.
void look_up(const uint16_t* table, const std::byte* from, int64_t n, std::byte* to) {
  int64_t i = 0;
  for (; i + 4 <= n; i += 4) {
    uint64_t keys = 0;
    std::memcpy(&keys, from + 2 * i, sizeof(keys));
    uint64_t values = 0;
    for (int bit = 0; bit < 64; bit += 16) values |= uint64_t{table[(keys >> bit) & 0xffff]} << bit;
    std::memcpy(to + 2 * i, &values, sizeof(values));
  }
  for (; i < n; ++i) {
    reinterpret_cast<uint16_t*>(to)[i] = table[reinterpret_cast<const uint16_t*>(from)[i]];
  }
}

class MapLoop {
 public:
  explicit MapLoop(const MapJob& job)
      : dims_(job.dims),
        tile_dim_(job.tile_dim),
        size_(volume(job.dims)),
        arity_(job.arity),
        map_(job.map),
        domain_(job.domain),
        kernel_(map_loops()(job.map, job.domain)) {
    const mx::array& out = *job.arrays[kOutputSlot];
    out_ = const_cast<std::byte*>(out.data<std::byte>());
    out_size_ = size_of(type_of(out));
    narrow_ = converters()(domain_, type_of(out));
    for (int slot = 0; slot < arity_; ++slot) {
      Operand& operand = operands_[slot];
      operand.number = job.numbers[slot];
      if (const mx::array* array = job.arrays[slot]) {
        operand.kind = is_uniform(dims_, slot)    ? Operand::Kind::uniform
                       : is_transposed(job, slot) ? Operand::Kind::transposed
                                                  : Operand::Kind::strided;
        operand.view = View(*array, dims_, slot);
        operand.widen = converters()(type_of(*array), domain_);
      }
    }
  }

  void operator()() {
    if (is_worth_a_table()) make_table();
    tile_dim_ != 0 ? run_tiles() : run_ranges();
  }

 private:
  [[nodiscard]] bool is_worth_a_table() const {
    const auto is_fixed = [](const Operand& x) { return x.kind <= Operand::Kind::uniform; };
    return size_ >= kMinUsesOfTable && !is_simple(map_) && out_size_ == 2 && narrow_ != nullptr &&
           !is_fixed(operands_[0]) && operands_[0].view.item_size() == 2 &&
           std::all_of(operands_.begin() + 1, operands_.end(), is_fixed);
  }

  void make_table() {
    std::vector<uint16_t> table(kHalfValues);
    std::iota(table.begin(), table.end(), 0);
    Workspace space;
    fill_uniforms(space);
    for (int64_t i = 0; i < kHalfValues; i += kBlock) {
      auto* block = reinterpret_cast<std::byte*>(&table[i]);
      compute({block}, kBlock, block, space);
    }
    table_ = std::move(table);
  }

  void run_ranges() const {
    const int threads = threads_for(size_);
    if (threads == 1) return run_range(0, size_);
    // Tasks start on boundaries in the output's memory: cache lines, so that no store straddles
    // two, and for big outputs huge pages, so that no two threads wait for the same fault.
    const int64_t share = ceil_div(size_, threads * kTasksPerThread);
    const int64_t boundary = (share * out_size_ >= kHugePage ? kHugePage : kCacheLine) / out_size_;
    const int64_t length = round_up(share, boundary);
    const int64_t lead = elements_past(boundary);
    parallel_for(ceil_div(size_ + lead, length), threads, [&](int64_t task) {
      run_range(std::max<int64_t>(task * length - lead, 0),
                std::min((task + 1) * length - lead, size_));
    });
  }

  // How far the output starts past a multiple of `boundary` elements in memory.
  [[nodiscard]] int64_t elements_past(int64_t boundary) const {
    return static_cast<int64_t>(reinterpret_cast<uintptr_t>(out_) / out_size_ % boundary);
  }

  void run_range(int64_t begin, int64_t end) const {
    Workspace space;
    fill_uniforms(space);
    const int64_t lead = size_ > kBlock ? elements_past(kBlock) : 0;
    for (int64_t step = begin; step < end;) {
      const int64_t n = std::min(kBlock - (step + lead) % kBlock, end - step);
      run_block({}, step, n, space);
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
      Workspace space;
      fill_uniforms(space);
      for (int64_t c = 0; c < columns; c += kTileWidth) {
        run_tile(step + c, rows, std::min(kTileWidth, columns - c), space);
      }
    });
  }

  [[nodiscard]] int64_t tile_height() const {
    int widest = 1;
    for (const Operand& operand : operands_) {
      if (operand.kind != Operand::Kind::transposed) continue;
      widest = std::max(widest, operand.view.item_size());
    }
    return kTileHeight / widest;
  }

  void run_tile(int64_t step, int64_t rows, int64_t columns, Workspace& space) const {
    thread_local std::array<std::vector<std::byte>, kMaxOperands> tiles;
    const auto offsets = offsets_at(dims_, step);
    Sources sources{};
    for (int slot = 0; slot < arity_; ++slot) {
      if (operands_[slot].kind != Operand::Kind::transposed) continue;
      const View& view = operands_[slot].view;
      tiles[slot].resize(kTileHeight * kTilePitch);
      transpose(view.at(offsets[slot]), dims_[0].stride[slot], rows, columns, view.item_size(),
                tiles[slot].data(), kTilePitch);
      sources[slot] = tiles[slot].data();
    }
    for (int64_t r = 0; r < rows; ++r) {
      run_block(sources, step + r * dims_[tile_dim_].stride[kOutputSlot], columns, space);
      for (int slot = 0; slot < arity_; ++slot) {
        if (sources[slot] != nullptr)
          sources[slot] += kTilePitch * operands_[slot].view.item_size();
      }
    }
  }

  // An operand with one value becomes a block of it, once for all blocks.
  void fill_uniforms(Workspace& space) const {
    const int64_t n = round_up(std::min(size_, kBlock), kPack);
    for (int slot = 0; slot < arity_; ++slot) {
      const Operand& operand = operands_[slot];
      std::byte* block = space.widened[slot].bytes;
      if (operand.kind == Operand::Kind::number) {
        fill(block, n, domain_, operand.number);
      } else if (operand.kind == Operand::Kind::uniform) {
        std::byte* raw = operand.widen != nullptr ? space.gathered[slot].bytes : block;
        repeat(operand.view.at(0), n, operand.view.item_size(), raw);
        if (operand.widen != nullptr) operand.widen(raw, block, n);
      }
    }
  }

  // `sources` has the operands that are already gathered.
  void run_block(Sources sources, int64_t step, int64_t n, Workspace& space) const {
    for (int slot = 0; slot < arity_; ++slot) {
      const Operand& operand = operands_[slot];
      if (operand.kind <= Operand::Kind::uniform || sources[slot] != nullptr) continue;
      sources[slot] = operand.view.read(step, n, space.gathered[slot].bytes);
    }
    std::byte* out = out_ + step * out_size_;
    table_.empty() ? compute(sources, n, out, space) : look_up(table_.data(), sources[0], n, out);
  }

  void compute(const Sources& sources, int64_t n, std::byte* out, Workspace& space) const {
    const int64_t padded = round_up(n, kPack);
    std::array<const void*, kMaxOperands> inputs{};
    for (int slot = 0; slot < kMaxOperands; ++slot) {
      const Operand& operand = operands_[slot];
      inputs[slot] = space.widened[slot].bytes;
      if (operand.kind <= Operand::Kind::uniform) continue;
      std::byte* scratch = space.gathered[slot].bytes;
      const std::byte* raw = sources[slot];
      if (padded != n) raw = pad_to_pack(raw, n, operand.view.item_size(), scratch);
      if (operand.widen != nullptr) {
        operand.widen(raw, space.widened[slot].bytes, padded);
      } else {
        inputs[slot] = raw;
      }
    }
    std::byte* target = padded == n ? out : space.narrowed.bytes;
    kernel_(inputs.data(), narrow_ != nullptr ? space.result.bytes : target, padded);
    if (narrow_ != nullptr) narrow_(space.result.bytes, target, padded);
    if (target != out) std::memcpy(out, target, n * out_size_);
  }

  Dims dims_;
  size_t tile_dim_;
  int64_t size_;
  int arity_;
  Map map_;
  Type domain_;
  MapKernel kernel_;
  std::array<Operand, kMaxOperands> operands_;
  std::byte* out_;
  int out_size_;
  Converter narrow_;
  std::vector<uint16_t> table_;
};

}  // namespace

void run(const MapJob& job, const Queue& queue) { queue.dispatch(MapLoop(job)); }

}  // namespace ax::cpu
