#include "families/matmul/op.h"

#include <algorithm>

#include "core/axes.h"
#include "core/checks.h"
#include "core/dtypes.h"
#include "core/internals/shortcuts.h"
#include "core/internals/tracing.h"
#include "families/matmul/blas.h"
#include "families/matmul/quantized.h"
#include "mlx/backend/metal/metal.h"
#include "mlx/ops.h"
#include "runtime/gpu/loader.h"

namespace ax {
namespace {

bool is_ours(mx::Stream stream) {
  if (stream.device == mx::Device::cpu) return cpu::blas::is_loaded();
  return !mx::metal::is_available() && internals::takes_shortcuts();
}

// MLX's grouped matmul on CUDA takes no more.
constexpr int kMostCudaExperts = 1024;

bool experts_are_ours(const mx::array& weights, mx::Stream stream) {
  if (stream.device == mx::Device::gpu && is_ours(stream) && weights.shape(0) > kMostCudaExperts) {
    fail("gather_mm", "On CUDA there may be at most ", kMostCudaExperts,
         " matrices to choose from, got ", weights.shape(0), ".");
  }
  return is_ours(stream);
}

void check_operand(const char* op, const char* name, const mx::array& a, mx::Stream stream) {
  check_input(op, name, a, stream);
  if (a.ndim() == 0) fail(op, name, " must have at least one axis.");
}

// The primitives widen floats themselves, a tile at a time.
mx::array as_float(const mx::array& a, mx::Dtype dtype, mx::Stream stream) {
  return is_inexact(a) ? a : mx::astype(a, dtype, stream);
}

// A vector is a matrix of one row on the left, and of one column on the right.
mx::array dense(const char* op, const std::optional<mx::array>& c, const mx::array& a,
                const mx::array& b, double alpha, double beta, mx::Stream s) {
  check_operand(op, "a", a, s);
  check_operand(op, "b", b, s);
  if (c) check_input(op, "c", *c, s);
  const mx::Dtype dtype = mx::result_type(a, b, c.value_or(a));
  if (!is_inexact(dtype))
    fail<TypeError>(op, "a or b must have a float type, got ", a.dtype(), " and ", b.dtype(), ".");
  if (a.shape(-1) != b.shape(b.ndim() == 1 ? 0 : -2)) {
    fail(op, "a of shape ", describe(a.shape()), " and b of shape ", describe(b.shape()),
         " cannot be multiplied.");
  }
  Axes added;
  if (a.ndim() == 1) added.push_back(-2);
  if (b.ndim() == 1) added.push_back(-1);
  const mx::array left = a.ndim() == 1 ? insert_axes(a, {-2}, s) : a;
  const mx::array right = b.ndim() == 1 ? insert_axes(b, {-1}, s) : b;
  mx::Shape shape = product_shape(op, "a", left.shape(), "b", right.shape());
  if (a.ndim() == 1) shape.erase(shape.end() - 2);
  if (b.ndim() == 1) shape.pop_back();
  if (c && check_broadcast(op, "c", c->shape(), "a @ b", shape) != shape)
    fail(op, "c of shape ", describe(c->shape()), " does not broadcast to ", describe(shape), ".");

  // With nothing to multiply, ours needs no BLAS, and MLX's on the CPU uses freed memory.
  const bool is_trivial = s.device == mx::Device::cpu && (a.size() == 0 || b.size() == 0) &&
                          internals::has_fixed_shape(a, s) && internals::has_fixed_shape(b, s);
  if (!(is_ours(s) || is_trivial) || dtype == mx::complex64) {
    return c ? mx::addmm(*c, a, b, static_cast<float>(alpha), static_cast<float>(beta), s)
             : mx::matmul(a, b, s);
  }
  std::optional<mx::array> addend = c;
  if (c) addend = as_float(c->ndim() == 0 ? *c : insert_axes(*c, added, s), dtype, s);
  return drop_axes(
      apply_matmul(op, as_float(left, dtype, s), as_float(right, dtype, s), addend, alpha, beta, s),
      added, s);
}

// The first of `allowed` is the default.
int choose(const char* op, const char* name, std::optional<int64_t> given,
           std::initializer_list<int> allowed, const std::string& mode) {
  if (!given) return *allowed.begin();
  if (std::ranges::count(allowed, *given) != 0) return static_cast<int>(*given);
  std::vector<int> sorted = allowed;
  std::ranges::sort(sorted);
  std::string listed;
  for (const int each : sorted) listed += (listed.empty() ? "" : ", ") + std::to_string(each);
  fail(op, name, " must be ", sorted.size() > 1 ? "one of " : "", listed, " in the ", mode,
       " mode, got ", *given, ".");
}

Quantization to_format(const char* op, const QuantizationOptions& options) {
  const auto format = [&](QuantizationMode mode, std::initializer_list<int> bits,
                          std::initializer_list<int> group_sizes) {
    return Quantization{mode, choose(op, "bits", options.bits, bits, options.mode),
                        choose(op, "group_size", options.group_size, group_sizes, options.mode),
                        options.transpose};
  };
  using enum QuantizationMode;
  if (options.mode == "affine") return format(affine, {4, 1, 2, 3, 5, 6, 8}, {64, 32, 128});
  if (options.mode == "mxfp4") return format(mxfp4, {4}, {32});
  if (options.mode == "mxfp8") return format(mxfp8, {8}, {32});
  if (options.mode == "nvfp4") return format(nvfp4, {4}, {16});
  fail(op, "mode must be 'affine', 'mxfp4', 'mxfp8' or 'nvfp4', got '", options.mode, "'.");
}

void require_dtype(const char* op, const char* name, const mx::array& a, bool fits,
                   const char* expected) {
  if (!fits) fail<TypeError>(op, name, " must be ", expected, ", got ", a.dtype(), ".");
}

void require_floats(const char* op, const char* name, const mx::array& a) {
  require_dtype(op, name, a, a.dtype() == mx::float32 || is_half(type_of(a)),
                "float32, float16 or bfloat16");
}

// In the order of a job's slots, with their types checked.
Arrays quantized_inputs(const char* op, const mx::array& x, const mx::array& w,
                        const mx::array& scales, const std::optional<mx::array>& biases,
                        const Quantization& format, mx::Stream s) {
  const bool affine = format.mode == QuantizationMode::affine;
  if (affine != biases.has_value()) {
    fail(op, "biases must be ", affine ? "given" : "None", " in the ", format.mode_name(),
         " mode.");
  }
  check_operand(op, "x", x, s);
  require_dtype(op, "w", w, w.dtype() == mx::uint32, "uint32, as mx.quantize gives it");
  Arrays inputs = {x, w, scales};
  if (affine) {
    require_floats(op, "scales", scales);
    require_floats(op, "biases", *biases);
    inputs[kLeftSlot] = as_float(x, mx::result_type(scales, *biases), s);
    inputs.push_back(*biases);
  } else {
    require_dtype(op, "scales", scales, scales.dtype() == mx::uint8, "uint8 in this mode");
  }
  require_floats(op, "x", inputs[kLeftSlot]);
  return inputs;
}

}  // namespace

bool has_matmul_kernels(mx::Stream stream) {
  return stream.device == mx::Device::gpu ? is_ours(stream) : gpu::emulator() != nullptr;
}

mx::array matmul(const mx::array& a, const mx::array& b, mx::Stream stream) {
  return dense("matmul", {}, a, b, 1, 0, stream);
}

mx::array addmm(const mx::array& c, const mx::array& a, const mx::array& b, double alpha,
                double beta, mx::Stream stream) {
  return dense("addmm", c, a, b, alpha, beta, stream);
}

mx::array quantized_matmul(const mx::array& x, const mx::array& w, const mx::array& scales,
                           const std::optional<mx::array>& biases,
                           const QuantizationOptions& options, mx::Stream s) {
  const char* op = "quantized_matmul";
  const Quantization format = to_format(op, options);
  Arrays inputs = quantized_inputs(op, x, w, scales, biases, format, s);
  mx::array& rows = inputs[kLeftSlot];
  const Axes added = x.ndim() == 1 ? Axes{-2} : Axes{};
  if (x.ndim() == 1) rows = insert_axes(rows, added, s);
  if (is_ours(s)) return drop_axes(quantized_product(inputs, format, s), added, s);

  quantized_shape(op, inputs, format);
  // MLX broadcasts the batch only if both operands have one.
  if (w.ndim() > 2 && rows.ndim() == 2) rows = mx::expand_dims(rows, 0, s);
  return drop_axes(mx::quantized_matmul(rows, w, scales, biases, format.transpose,
                                        format.group_size, format.bits, options.mode, s),
                   added, s);
}

mx::array grouped_matmul(const mx::array& rows, const mx::array& weights, const mx::array& experts,
                         mx::Stream s) {
  if (experts_are_ours(weights, s)) return grouped_product({rows, weights}, {}, experts, s);
  // On the CPU, MLX has float32 alone.
  const mx::Dtype dtype = mx::result_type(rows, weights);
  const mx::array left = s.device == mx::Device::cpu
                             ? mx::astype(rows, mx::promote_types(dtype, mx::float32), s)
                             : rows;
  const mx::array result =
      mx::gather_mm(mx::expand_dims(left, 1, s), weights, {}, experts, true, s);
  return mx::astype(mx::squeeze(result, 1, s), dtype, s);
}

mx::array grouped_quantized_matmul(const mx::array& rows, const mx::array& w,
                                   const mx::array& scales, const std::optional<mx::array>& biases,
                                   const QuantizationOptions& options, const mx::array& experts,
                                   mx::Stream s) {
  const char* op = "gather_qmm";
  const Quantization format = to_format(op, options);
  const Arrays inputs = quantized_inputs(op, rows, w, scales, biases, format, s);
  if (experts_are_ours(w, s)) return grouped_product(inputs, format, experts, s);
  quantized_shape(op, inputs, format);
  const mx::array result =
      mx::gather_qmm(mx::expand_dims(rows, 1, s), w, scales, biases, {}, experts, format.transpose,
                     format.group_size, format.bits, options.mode, {}, true, s);
  return mx::squeeze(result, 1, s);
}

}  // namespace ax
