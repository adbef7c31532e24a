#include "core/internals/tracing.h"

#include <algorithm>
#include <exception>

#include "core/internals/arrays.h"
#include "core/internals/shortcuts.h"
#include "mlx/backend/metal/metal.h"
#include "mlx/ops.h"
#include "mlx/primitives.h"
#include "mlx/transforms.h"
#include "mlx/transforms_impl.h"

namespace ax::internals {
namespace {

bool is_traced(const std::vector<mx::array>& outputs) {
  return std::ranges::any_of(outputs, &mx::array::is_tracer);
}

// The deleter of an output's memory.
struct Holds {
  std::shared_ptr<mx::array::Data> own;
  std::vector<std::shared_ptr<mx::array::Data>> inputs;

  void operator()(mx::array::Data* /*own*/) { *this = {}; }
};

}  // namespace

bool stops_gradient(const mx::array& a) {
  return is_constant(a) ? !a.is_tracer() : is_made_by(a, "StopGradient");
}

bool is_absent_cotangent(const mx::array& a) {
  if (!is_made_by(a, "Full")) return false;
  const mx::array* value = a.inputs().data();
  while (is_made_by(*value, "Broadcast") || is_made_by(*value, "AsType"))
    value = value->inputs().data();
  return value->size() == 1 && known_value(*value) == 0.0;
}

bool has_fixed_shape(const mx::array& a, mx::Stream stream) {
  if (is_constant(a)) return true;
  return !mx::number_of_elements(a, {}, false, mx::int32, stream).has_primitive();
}

std::optional<double> known_value(const mx::array& a) {
  if (!is_constant(a) || !a.is_available()) return {};
  using enum mx::Dtype::Val;
  switch (a.dtype().val()) {
    case bool_:
    case uint8: return value_at<uint8_t>(a);
    case uint16: return value_at<uint16_t>(a);
    case uint32: return value_at<uint32_t>(a);
    case uint64: return value_at<uint64_t>(a);
    case int8: return value_at<int8_t>(a);
    case int16: return value_at<int16_t>(a);
    case int32: return value_at<int32_t>(a);
    case int64: return value_at<int64_t>(a);
    case float16: return static_cast<float>(value_at<mx::float16_t>(a));
    case bfloat16: return static_cast<float>(value_at<mx::bfloat16_t>(a));
    case float32: return value_at<float>(a);
    case float64: return value_at<double>(a);
    default:
      return value_at<float>(a, 1) == 0 ? std::optional<double>(value_at<float>(a)) : std::nullopt;
  }
}

std::vector<mx::array> call_as_transform(
    const std::function<std::vector<mx::array>(const std::vector<mx::array>&)>& function,
    std::vector<mx::array>& placeholders) {
  for (mx::array& a : placeholders) a.set_tracer(true);
  const mx::array unused({1}, mx::bool_, nullptr, {});
  return mx::detail::vmap_trace([&](const auto&) { return function(placeholders); }, {unused}, {0})
      .second;
}

bool try_eval(std::vector<mx::array> arrays) {
  try {
    mx::eval(std::move(arrays));
    return true;
  } catch (const std::invalid_argument& error) {
    if (!is_eval_refusal(error.what())) throw;
    return false;
  }
}

SoleHolder::SoleHolder(const std::vector<mx::array>& inputs, std::vector<mx::array>& outputs)
    : inputs_(inputs), outputs_(outputs) {
  if (!takes_shortcuts()) return;
  // Stand-ins for the inputs do not keep them alive.
  if (std::ranges::none_of(outputs_, [&](mx::array& a) { return &a.inputs() == &inputs_; })) return;
  for (mx::array& output : outputs_) {
    if (&output.inputs() != &inputs_) output.inputs().clear();
  }
}

// MLX is about to drop the inputs itself, unless it is tracing or the evaluation has failed. The
// vectors have kept their capacity, so nothing is allocated.
SoleHolder::~SoleHolder() {
  if (!takes_shortcuts() || (!is_traced(outputs_) && std::uncaught_exceptions() == 0)) return;
  for (mx::array& output : outputs_) {
    if (output.inputs().empty()) output.inputs().assign(inputs_.begin(), inputs_.end());
  }
}

void hold_inputs_in_output(const std::vector<mx::array>& inputs, size_t count,
                           std::vector<mx::array>& outputs) {
  // A traced graph is kept, and its inputs with it.
  if (!takes_shortcuts() || is_traced(outputs)) return;
  auto& memory = const_cast<std::shared_ptr<mx::array::Data>&>(outputs[0].data_shared_ptr());
  Holds holds{memory, {}};
  for (size_t i = 0; i < count; ++i) holds.inputs.push_back(inputs[i].data_shared_ptr());
  memory = {memory.get(), std::move(holds)};
  mx::array substitute(outputs[0].shape(), outputs[0].dtype(), nullptr, {});
  substitute.copy_shared_buffer(outputs[0]);
  std::fill_n(const_cast<std::vector<mx::array>&>(inputs).begin(), count, substitute);
}

void release_input(const mx::array& holder, const mx::array& input) {
  if (auto* holds = std::get_deleter<Holds>(holder.data_shared_ptr())) {
    std::erase(holds->inputs, input.data_shared_ptr());
  }
}

mx::array outside_transforms(const mx::array& a, mx::Stream stream) {
  mx::array constant = mx::stop_gradient(a, stream);
  if (takes_shortcuts()) constant.set_tracer(false);
  return constant;
}

void replace_last_inputs(std::vector<mx::array> outputs, const std::vector<mx::array>& inputs) {
  if (!takes_shortcuts()) return;
  for (mx::array& output : outputs) std::ranges::copy_backward(inputs, output.inputs().end());
}

void drop_unread_inputs(const std::vector<mx::array>& inputs, size_t count,
                        const std::vector<mx::array>& outputs) {
  if (!takes_shortcuts() || is_traced(outputs)) return;
  auto& held = const_cast<std::vector<mx::array>&>(inputs);
  held.erase(held.begin() + count, held.end());
}

void evaluate_nested(const mx::array& a, const std::function<void(const mx::array&)>& keep) {
  if (a.data_shared_ptr() != nullptr) return;
  for (const mx::array& input : a.inputs()) evaluate_nested(input, keep);
  std::vector<mx::array> outputs = a.outputs();
  mx::Primitive& primitive = a.primitive();
  primitive.device() == mx::Device::gpu ? primitive.eval_gpu(a.inputs(), outputs)
                                        : primitive.eval_cpu(a.inputs(), outputs);
  for (const mx::array& input : a.inputs()) {
    if (input.data_shared_ptr() != a.data_shared_ptr()) keep(input);
  }
}

bool drain(mx::Stream stream) {
  if (mx::metal::is_available()) return false;
  mx::synchronize(stream);
  return true;
}

}  // namespace ax::internals
