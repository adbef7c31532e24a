#include "families/layer/op.h"

#include <cmath>

#include "core/checks.h"
#include "core/dtypes.h"
#include "families/layer/primitive.h"
#include "graph/nodes.h"
#include "mlx/ops.h"

namespace ax {
namespace {

constexpr const char* kRope = "rope";

void check_real(const char* op, const char* name, const mx::array& a, mx::Stream stream) {
  check_input(op, name, a, stream);
  if (is_complex(a)) fail<TypeError>(op, name, " must be real, got ", a.dtype(), ".");
}

void check_finite(const char* op, const char* name, double value) {
  if (!std::isfinite(static_cast<float>(value)))
    fail(op, name, " must be finite in float32, got ", value, ".");
}

mx::array normalize(const char* op, const NormSettings& norm, const mx::array& x,
                    const MaybeArray& weight, const MaybeArray& bias, mx::Stream stream) {
  check_finite(op, "eps", norm.eps);
  if (norm.eps < 0) fail(op, "eps must not be negative, got ", norm.eps, ".");
  LayerArrays arrays;
  mx::Dtype dtype = x.dtype();
  const auto add = [&](Part part, const char* name, const MaybeArray& a) {
    if (!a) return;
    check_real(op, name, *a, stream);
    if (weight) dtype = mx::promote_types(dtype, a->dtype());  // as in MLX, a bias alone does not
    arrays[part] = a;
  };
  add(Part::input, "x", x);
  add(Part::weight, "weight", weight);
  add(Part::bias, "bias", bias);
  if (!is_inexact(dtype)) fail<TypeError>(op, "x must have a float type, got ", x.dtype(), ".");
  for (MaybeArray& a : arrays) {
    if (a) a = mx::astype(*a, dtype, stream);
  }
  return LayerSpec{op, norm}(arrays, stream);
}

RopeSettings check_settings(const RopeOptions& options) {
  if (options.dims <= 0 || options.dims % 2 != 0 || options.dims > INT32_MAX)
    fail(kRope, "dims must be a positive even length, got ", options.dims, ".");
  if (options.base.has_value() == options.freqs.has_value()) {
    fail(kRope, "Exactly one of base and freqs must be None, got ",
         options.base ? "neither" : "both", ".");
  }
  const double base = options.base.value_or(1);
  check_finite(kRope, "base", base);
  if (!std::isnormal(static_cast<float>(base)) || base < 0)
    fail(kRope, "base must be positive, got ", base, ".");
  check_finite(kRope, "scale", options.scale);
  const auto* number = std::get_if<int64_t>(&options.offset);
  if (number != nullptr && !std::in_range<int32_t>(*number))
    fail(kRope, "offset must fit in 32 bits, got ", *number, ".");
  return {options.traditional ? Pairing::neighbours : Pairing::halves,
          static_cast<int>(options.dims),
          base,
          options.scale,
          options.gain,
          number != nullptr ? *number : 0};
}

// What the rotation of `a` starts from: the RMS norm that makes it, or `a` itself. A transpose that
// keeps the last axis may as well come before the norm.
LazyLayer source_of(const mx::array& a, mx::Stream stream) {
  const int last = static_cast<int>(a.ndim()) - 1;
  const bool transposed = last > 0 && graph::kind_of(a) == graph::Kind::transpose &&
                          graph::permutation_of(a).back() == last;
  std::optional<LazyLayer> layer = lazy_layer(transposed ? a.inputs()[0] : a, stream);
  if (!layer || layer->spec.norm.kind != Norm::rms || layer->spec.rope.pairing != Pairing::none ||
      layer->spec.batch != 0) {
    layer = LazyLayer{{kRope}, {}};
    layer->inputs[Part::input] = a;
  } else if (transposed) {
    MaybeArray& x = layer->inputs[Part::input];
    x = mx::transpose(x.value(), graph::permutation_of(a), stream);
  }
  return *layer;
}

}  // namespace

mx::array rms_norm(const mx::array& x, const MaybeArray& weight, double eps, double offset,
                   mx::Stream stream) {
  check_finite("rms_norm", "offset", offset);
  return normalize("rms_norm", {Norm::rms, eps, offset}, x, weight, {}, stream);
}

mx::array layer_norm(const mx::array& x, const MaybeArray& weight, const MaybeArray& bias,
                     double eps, mx::Stream stream) {
  return normalize("layer_norm", {Norm::layer, eps}, x, weight, bias, stream);
}

mx::array rope(const mx::array& a, const RopeOptions& options, mx::Stream stream) {
  check_real(kRope, "a", a, stream);
  if (!is_inexact(a)) fail<TypeError>(kRope, "a must have a float type, got ", a.dtype(), ".");
  auto [spec, arrays] = source_of(a, stream);
  spec.op = kRope;
  spec.rope = check_settings(options);
  if (const auto* offsets = std::get_if<mx::array>(&options.offset)) {
    if (!mx::issubdtype(offsets->dtype(), mx::integer))
      fail<TypeError>(kRope, "offset must have an integer type, got ", offsets->dtype(), ".");
    arrays[Part::offsets] = *offsets;
  }
  if (options.freqs) {
    check_real(kRope, "freqs", *options.freqs, stream);
    const mx::Dtype dtype = a.dtype() == mx::float64 ? mx::float64 : mx::float32;
    arrays[Part::freqs] = mx::astype(*options.freqs, dtype, stream);
  }
  return spec(arrays, stream);
}

}  // namespace ax
