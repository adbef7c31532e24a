#include "core/primitive.h"

#include <algorithm>

#include "core/axes.h"
#include "core/dtypes.h"
#include "core/internals/tracing.h"
#include "core/same_shape.h"
#include "mlx/ops.h"

namespace ax {

mx::array without_gradient(const mx::array& a, mx::Stream stream) {
  return internals::stops_gradient(a) ? a : mx::stop_gradient(a, stream);
}

Arrays Primitive::apply(Arrays inputs) {
  std::vector<mx::Shape> shapes = output_shapes(inputs);
  const mx::Dtype dtype = output_dtype(inputs, 0);
  // A zero gradient would flow on into whatever made the integers, which may refuse it.
  for (mx::array& input : inputs) {
    if (!is_inexact(input) || !is_inexact(dtype)) input = without_gradient(input, stream());
  }
  if (shapes.size() == 1) {
    return {mx::array(std::move(shapes[0]), dtype, shared_from_this(), std::move(inputs))};
  }
  has_one_output_ = false;
  std::vector dtypes = {dtype};
  while (dtypes.size() < shapes.size()) dtypes.push_back(output_dtype(inputs, dtypes.size()));
  return mx::array::make_arrays(std::move(shapes), dtypes, shared_from_this(), inputs);
}

std::pair<Arrays, std::vector<int>> Primitive::vmap(const Arrays& inputs,
                                                    const std::vector<int>& axes) {
  // None is mapped if the inputs come from a mapped array's shape alone.
  const bool mapped = std::ranges::max(axes) >= 0;
  std::vector<int> outer(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int rank = static_cast<int>(inputs[i].ndim()) - (axes[i] >= 0 ? 1 : 0);
    outer[i] = rank - core_rank(i, rank);
  }
  Arrays aligned = inputs;
  for (size_t i = 0; mapped && i < inputs.size(); ++i) {
    aligned[i] = batch_first(inputs[i], axes[i], std::ranges::max(outer) - outer[i], stream());
  }
  Arrays outputs = mapped ? batched(std::move(aligned)) : apply(inputs);
  std::vector<int> out_axes(outputs.size(), mapped ? 0 : -1);
  return {std::move(outputs), std::move(out_axes)};
}

void Primitive::share_batch(std::span<mx::array> arrays, std::span<const mx::array> among) {
  int batch = 1;
  for (const mx::array& a : among) batch = batch == 1 ? a.shape(0) : batch;
  for (mx::array& a : arrays) {
    mx::Shape shape = a.shape();
    shape[0] = batch;
    a = mx::broadcast_to(a, shape, stream());
  }
}

Arrays Primitive::jvp(const Arrays& primals, const Arrays& tangents,
                      const std::vector<int>& argnums) {
  Arrays checked;
  for (size_t k = 0; k < argnums.size(); ++k) {
    checked.push_back(
        keep_shape_of(tangents[k], primals[argnums[k]], name(), "A tangent", stream()));
  }
  return output_tangents(primals, checked, argnums);
}

Arrays Primitive::vjp(const Arrays& primals, const Arrays& cotangents,
                      const std::vector<int>& argnums, const Arrays& outputs) {
  Cotangents used(cotangents.size());
  for (size_t i = 0; i < used.size(); ++i) {
    if (used.size() == 1 || !internals::is_absent_cotangent(cotangents[i])) {
      used[i] = keep_shape_of(mx::astype(cotangents[i], outputs[i].dtype(), stream()), outputs[i],
                              name(), "A cotangent", stream());
    }
  }
  if (std::ranges::any_of(used, [](const auto& each) { return each.has_value(); })) {
    return gradients(primals, used, argnums, outputs);
  }
  Arrays zeros;
  for (const int i : argnums) zeros.push_back(mx::zeros_like(primals[i], stream()));
  return zeros;
}

// When mx.compile merges two primitives of several outputs, it may keep the later one, whose
// outputs are then used before they exist.
bool Primitive::is_equivalent(const mx::Primitive& other) const {
  return has_one_output_ && equals(static_cast<const Primitive&>(other));
}

}  // namespace ax
