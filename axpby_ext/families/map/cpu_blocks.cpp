#include "families/map/cpu_blocks.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace ax::cpu {
namespace {

// A function of one half can be looked up in a table of its values, which is quicker than all but
// the simplest arithmetic. One thread makes the table, and for `sin` most of its
// arguments take the slow path, so it can cost as much as twenty times as many elements do.
constexpr int64_t kHalfValues = 1 << 16;
constexpr int64_t kMinUsesOfTable = 32 * kHalfValues;

bool is_simple(Map map) {
  return map == Map::affine || map == Map::axpby || map == Map::sqrt ||
         map_loops()(map, Type::i64) != nullptr;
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
      operand.kind = is_uniform(job.dims, slot) ? Operand::Kind::uniform
                     : is_transposed(job, slot) ? Operand::Kind::transposed
                                                : Operand::Kind::strided;
      operand.view = View(*array, job.dims, slot);
      operand.widen = converters()(type_of(*array), domain_);
    }
  }
}

void BlockMapper::tabulate_if_it_pays() {
  const auto is_fixed = [](const Operand& x) { return x.kind <= Operand::Kind::uniform; };
  const bool pays = size_ >= kMinUsesOfTable && !is_simple(map_) && out_size_ == 2 &&
                    narrow_ != nullptr && !is_fixed(operands_[0]) &&
                    operands_[0].view.item_size() == 2 &&
                    std::all_of(operands_.begin() + 1, operands_.end(), is_fixed);
  if (!pays) return;
  table_.resize(kHalfValues);
  std::iota(table_.begin(), table_.end(), 0);
  Workspace space;
  fill_uniforms(space);
  for (int64_t i = 0; i < kHalfValues; i += kBlock) {
    auto* block = reinterpret_cast<std::byte*>(&table_[i]);
    compute({block}, kBlock, block, space);
  }
}

void BlockMapper::fill_uniforms(Workspace& space) const {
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

void BlockMapper::run(Sources sources, int64_t step, int64_t n, Workspace& space) const {
  for (int slot = 0; slot < arity_; ++slot) {
    const Operand& operand = operands_[slot];
    if (operand.kind <= Operand::Kind::uniform || sources[slot] != nullptr) continue;
    sources[slot] = operand.view.read(step, n, space.gathered[slot].bytes);
  }
  std::byte* out = out_ + step * out_size_;
  table_.empty() ? compute(sources, n, out, space) : look_up(table_.data(), sources[0], n, out);
}

void BlockMapper::compute(const Sources& sources, int64_t n, std::byte* out,
                          Workspace& space) const {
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

}  // namespace ax::cpu
