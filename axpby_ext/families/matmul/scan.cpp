#include "families/matmul/scan.h"

#include <algorithm>

#include "core/checks.h"
#include "families/matmul/cpu.h"
#include "families/matmul/gpu.h"
#include "families/matmul/op.h"
#include "mlx/ops.h"
#include "runtime/backend.h"

namespace ax {
namespace {

constexpr const char* kOp = "gated_delta_update";

bool is_float32(const mx::array& a) { return a.dtype() == mx::float32 && a.size() > 0; }

// `like`, with other matrices.
mx::Shape with_matrices(mx::Shape like, int rows, int columns) {
  like[like.size() - 2] = rows;
  like.back() = columns;
  return like;
}

bool suits_scan(const Arrays& inputs) {
  using enum ScanJob::Input;
  const auto is_stack = [](const mx::array& a) { return is_float32(a) && a.ndim() > 2; };
  if (inputs.size() < added || !std::ranges::all_of(inputs, is_stack)) return false;
  const mx::Shape& like = inputs[values].shape();
  const int chunk = inputs[values].shape(-2);
  const int features = inputs[first].shape(-2);
  const mx::Shape starts = with_matrices(like, features, like.back());
  mx::Shape state = starts;
  state[0] = 1;
  const mx::Shape keys = with_matrices(like, chunk, features);
  const int decayed = inputs[decays].shape(-2) == 1 ? 1 : features;
  return inputs[readers].shape() == keys && inputs[writers].shape() == keys &&
         inputs[decays].shape() == with_matrices(like, decayed, 1) &&
         inputs[first].shape() == state &&
         (inputs.size() == added || inputs[added].shape() == starts) && chunk <= gpu::kMostChunk &&
         features <= gpu::kMostStateRows && chunk % gpu::kScanDepth == 0 &&
         features % gpu::kScanDepth == 0 && like.back() % gpu::kScanRun == 0;
}

bool suits_inverse(const mx::array& lower) {
  return is_float32(lower) && lower.ndim() > 1 && lower.shape(-1) == lower.shape(-2) &&
         lower.shape(-1) <= gpu::kMostChunk;
}

class SerialPrimitive : public Primitive {
 public:
  using Primitive::Primitive;

 protected:
  static void require(bool suits) {
    if (!suits) fail(kOp, "Its chunks follow the shapes, so it cannot be shapeless.");
  }

 private:
  [[nodiscard]] mx::Dtype output_dtype(const Arrays& /*inputs*/, size_t /*output*/) const final {
    return mx::float32;
  }

  Arrays output_tangents(const Arrays& /*primals*/, const Arrays& /*tangents*/,
                         const std::vector<int>& /*argnums*/) final {
    fail(kOp, "It has no jvp. Use mx.vjp or mx.grad.");
  }

  Arrays gradients(const Arrays& /*primals*/, const Cotangents& /*cotangents*/,
                   const std::vector<int>& /*argnums*/, const Arrays& /*outputs*/) final {
    fail(kOp, name(), " has no gradient of its own.");
  }
};

class ChunkScan final : public SerialPrimitive {
 public:
  using SerialPrimitive::SerialPrimitive;

  [[nodiscard]] const char* name() const override { return "ChunkScan"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    require(suits_scan(inputs));
    const mx::Shape& values = inputs[ScanJob::values].shape();
    const mx::array& first = inputs[ScanJob::first];
    return {with_matrices(values, first.shape(-2), first.shape(-1)), values, first.shape()};
  }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    for (mx::array& out : outputs) backend.allocate(out);
    gpu::run(ScanJob{inputs, outputs}, backend.gpu_queue());
  }

  // The batch goes after the chunks.
  Arrays batched(Arrays inputs) override {
    share_batch(inputs, inputs);
    for (mx::array& a : inputs) a = mx::swapaxes(a, 0, 1, stream());
    Arrays outputs = apply(std::move(inputs));
    for (mx::array& a : outputs) a = mx::swapaxes(a, 0, 1, stream());
    return outputs;
  }
};

class UnitLowerInverse final : public SerialPrimitive {
 public:
  using SerialPrimitive::SerialPrimitive;

  [[nodiscard]] const char* name() const override { return "UnitLowerInverse"; }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    require(suits_inverse(inputs[0]));
    return {inputs[0].shape()};
  }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs, const Backend& backend) override {
    backend.allocate(outputs[0]);
    backend.execute(InverseJob{inputs.data(), outputs.data()});
  }
};

}  // namespace

std::optional<Arrays> scan_chunks(Arrays inputs, mx::Stream stream) {
  if (!has_matmul_kernels(stream) || !suits_scan(inputs)) return {};
  return std::make_shared<ChunkScan>(stream)->apply(std::move(inputs));
}

std::optional<mx::array> unit_lower_inverse(const mx::array& lower, mx::Stream stream) {
  const bool is_ours = stream.device == mx::Device::cpu || has_matmul_kernels(stream);
  if (!is_ours || !suits_inverse(lower)) return {};
  return apply_new<UnitLowerInverse>({lower}, stream);
}

}  // namespace ax
