#include "families/map/cpu_blocks.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>

namespace ax::cpu {
namespace {

// A function of one half can be looked up in a table of its values, which is quicker than all but
// the simplest arithmetic. One thread makes the table, and for `sin` most of its
// arguments take the slow path, so it can cost as much as twenty times as many elements do.
constexpr int64_t kHalfValues = 1 << 16;
constexpr int64_t kMinUsesOfTable = 32 * kHalfValues;

bool is_simple(const Program& program) {
  const Map map = function_of(program.steps[0]);
  return program.step_count == 1 && (map == Map::affine || map == Map::axpby || map == Map::sqrt ||
                                     map_loops()(map, Type::i64) != nullptr);
}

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

}  // namespace

BlockMapper::BlockMapper(const MapJob& job)
    : size_(volume(job.dims)),
      period_(job.period),
      interpreter_(job.program, job.domain, job.uniform) {
  inputs_.reserve(job.program.inputs);
  for (int i = 0; i < job.program.inputs; ++i) {
    const mx::array& input = *job.inputs[i];
    inputs_.push_back({View(input, job.dims, job.slots[i]),
                       converters()(type_of(input), job.domain), job.uniform[i],
                       is_transposed(job, i)});
  }
  for (int k = 0; k < job.program.outputs; ++k) {
    const mx::array& out = *job.outputs[k];
    outputs_[k] = {const_cast<std::byte*>(out.data<std::byte>()), size_of(type_of(out)),
                   converters()(job.domain, type_of(out))};
  }
}

void BlockMapper::tabulate_if_it_pays() {
  const Program& program = interpreter_.program();
  const bool pays = size_ >= kMinUsesOfTable && !is_simple(program) && !program.counted_axes &&
                    program.outputs == 1 && out_size() == 2 && outputs_[0].narrow != nullptr &&
                    !inputs_.empty() && !inputs_[0].is_uniform &&
                    inputs_[0].view.item_size() == 2 &&
                    std::ranges::all_of(std::span(inputs_).subspan(1), &Input::is_uniform);
  if (!pays) return;
  table_.resize(kHalfValues);
  std::iota(table_.begin(), table_.end(), 0);
  Workspace& space = workspace();
  for (int64_t i = 0; i < kHalfValues; i += block()) {
    auto* part = reinterpret_cast<std::byte*>(&table_[i]);
    compute({part}, block(), {part}, space);
  }
}

BlockMapper::Workspace& BlockMapper::workspace() const {
  thread_local const auto space = std::make_unique<Workspace>();
  const int64_t n = round_up(std::min(size_, block()), kPack);
  for (int i = 0; i < inputs(); ++i) {
    const Input& input = inputs_[i];
    if (!input.is_uniform) continue;
    std::byte* widened = interpreter_.block_of(i, space->values);
    std::byte* raw = input.widen != nullptr ? space->gathered[i].bytes : widened;
    repeat(input.view.at(0), n, input.view.item_size(), raw);
    if (input.widen != nullptr) input.widen(raw, widened, n);
  }
  interpreter_.prepare(n, space->values);
  return *space;
}

[[gnu::flatten]] void BlockMapper::run(const Sources& gathered, int64_t step, int64_t n,
                                       Workspace& space) const {
  Sources& sources = space.sources;
  for (int i = 0; i < inputs(); ++i) {
    if (inputs_[i].is_uniform) continue;
    sources[i] = gathered[i] != nullptr ? gathered[i]
                                        : inputs_[i].view.read(step, n, space.gathered[i].bytes);
  }
  if (interpreter_.program().counted_axes) count_from(step, n, space);
  Targets& targets = space.targets;
  for (int k = 0; k < interpreter_.program().outputs; ++k)
    targets[k] = outputs_[k].data + step * outputs_[k].item_size;
  table_.empty() ? compute(sources, n, targets, space)
                 : look_up(table_.data(), sources[0], n, targets[0]);
}

void BlockMapper::count_from(int64_t step, int64_t n, Workspace& space) const {
  auto* positions =
      reinterpret_cast<uint32_t*>(interpreter_.block_of(Interpreter::kPositions, space.values));
  const int64_t period = period_ != 0 ? period_ : size_;
  for (int64_t done = 0; done < n;) {
    const int64_t first = period_ != 0 ? (step + done) % period : step + done;
    const int64_t consecutive =
        std::min({n - done, period - first, (first | UINT32_MAX) + 1 - first});
    const uint32_t start = fold_position(first);
    for (int i = 0; i < consecutive; ++i) positions[done + i] = start + i;
    done += consecutive;
  }
}

// An output may be an input's buffer, so none is written before the last step.
void BlockMapper::compute(const Sources& sources, int64_t n, const Targets& targets,
                          Workspace& space) const {
  const int64_t padded = round_up(n, kPack);
  for (int i = 0; i < inputs(); ++i) {
    const Input& input = inputs_[i];
    if (input.is_uniform) continue;
    const std::byte* raw = sources[i];
    if (padded != n) raw = pad_to_pack(raw, n, input.view.item_size(), space.gathered[i].bytes);
    if (input.widen != nullptr) {
      input.widen(raw, interpreter_.block_of(i, space.values), padded);
    } else {
      space.values.where[i] = raw;
    }
  }
  const Program& program = interpreter_.program();
  const bool direct = program.outputs == 1 && outputs_[0].narrow == nullptr && padded == n;
  interpreter_.run(padded, direct ? targets[0] : nullptr, space.values);
  for (int k = 0; !direct && k < program.outputs; ++k) {
    const std::byte* result = interpreter_.block_of(value_in(program.results, k), space.values);
    if (outputs_[k].narrow != nullptr) {
      std::byte* narrowed = padded == n ? targets[k] : space.narrowed.bytes;
      outputs_[k].narrow(result, narrowed, padded);
      result = narrowed;
    }
    if (result != targets[k]) std::memcpy(targets[k], result, n * outputs_[k].item_size);
  }
}

}  // namespace ax::cpu
