// The norms and the rotary position embedding of a transformer.
#pragma once

#include <variant>

#include "core/primitive.h"

namespace ax {

using MaybeArray = std::optional<mx::array>;

// `offset` is added to the weight.
mx::array rms_norm(const mx::array& x, const MaybeArray& weight, double eps, double offset,
                   mx::Stream stream);

mx::array layer_norm(const mx::array& x, const MaybeArray& weight, const MaybeArray& bias,
                     double eps, mx::Stream stream);

struct RopeOptions {
  int64_t dims;
  bool traditional;
  std::optional<double> base;
  double scale;
  std::variant<int64_t, mx::array> offset;
  MaybeArray freqs;
  double gain;  // of the rotated features
};

// If `a` is the lazy result of rms_norm, or a transpose of that, it does both in one pass.
mx::array rope(const mx::array& a, const RopeOptions& options, mx::Stream stream);

}  // namespace ax
