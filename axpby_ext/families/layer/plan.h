// The plan of a layer, forward or backward: rows of features along the last axis, which are
// normalized, rotated, or both in that order.
#pragma once

#include "core/limits.h"
#include "core/roles.h"
#include "families/layer/params.h"

namespace ax {

// The most rows in turn that share their angles. More cost less arithmetic, but are more places in
// memory to read at once.
AX_LIMIT(max_rows_to_an_angle, 8)

// The arrays of a layer. All floats have one type, but for freqs.
enum class Part : uint8_t {
  input,
  cotangent,  // only a backward pass has one
  offsets,    // integers that are added to the positions
  position,   // no array: the slot in the walk that counts along the last axis but one
  result,     // or the input's gradient
  weight,
  bias,
  freqs,  // float32, or float64 for float64 input
  weight_gradient,
  bias_gradient,
  count,
};

constexpr int slot_of(Part part) { return static_cast<int>(part); }

struct NormSettings {
  Norm kind = Norm::none;
  double eps = 0;
  double weight_offset = 0;

  bool operator==(const NormSettings&) const = default;
};

struct RopeSettings {
  Pairing pairing = Pairing::none;
  int dims = 0;
  double base = 1;  // unless there are freqs
  double scale = 1;
  double gain = 1;  // of the rotated features
  int64_t first_position = 0;

  // Its transpose.
  [[nodiscard]] RopeSettings reversed() const {
    return {pairing, dims, base, -scale, gain, first_position};
  }

  [[nodiscard]] gpu::Rates rates() const;

  bool operator==(const RopeSettings&) const = default;
};

struct LayerJob {
  NormSettings norm;
  RopeSettings rope;  // a backward pass applies it to the cotangent
  // Null where there is none. The last axis is contiguous. The gradients of the weight and the bias
  // are not written: see `partials`.
  ByRole<Part, const mx::array*> arrays{};
  // For each of those two, the back end leaves here a matrix whose column sums it is.
  ArraysByRole<Part>* partials = nullptr;

  // Set by plan_rows.
  int64_t width = 0;
  Dims rows{};
  int64_t rows_per_angle = 1;  // rows in turn that share their angles

  [[nodiscard]] bool has(Part part) const { return arrays[part] != nullptr; }

  template <class Queue>
  void make_partials(int64_t count, const Queue& queue) const {
    for (const Part part : {Part::weight_gradient, Part::bias_gradient}) {
      if (!has(part)) continue;
      const mx::Dtype dtype = arrays[part]->dtype() == mx::float64 ? mx::float64 : mx::float32;
      (*partials)[part] = queue.scratch({static_cast<int>(count), static_cast<int>(width)}, dtype);
    }
  }
};

// The arrays with slots broadcast to the result, which is not empty.
void plan_rows(LayerJob& job);

// Dense strides for a result of this shape: features last, and the other axes in the order that `a`
// has them in memory. Heads that are a transposed view stay one, which attention reads in place and
// answers with a result that can be reshaped for nothing.
mx::Strides row_strides_like(const mx::array& a, const mx::Shape& shape);

}  // namespace ax
