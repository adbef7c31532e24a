#include "core/internals/graph.h"

#include <algorithm>
#include <exception>
#include <string_view>

#include "mlx/ops.h"
#include "mlx/transforms.h"

namespace ax::internals {

bool has_fixed_shape(const mx::array& a, mx::Stream stream) {
  if (!a.has_primitive() && !a.is_tracer()) return true;
  return !mx::number_of_elements(a, {}, false, mx::int32, stream).has_primitive();
}

bool try_eval(std::vector<mx::array> arrays) {
  try {
    mx::eval(std::move(arrays));
    return true;
  } catch (const std::invalid_argument& error) {
    if (!std::string_view(error.what()).starts_with("[eval] Attempting to eval")) throw;
    return false;
  }
}

SoleHolder::SoleHolder(const std::vector<mx::array>& inputs, std::vector<mx::array>& outputs)
    : inputs_(inputs), outputs_(outputs) {
  for (mx::array& output : outputs_) {
    if (&output.inputs() != &inputs_) output.inputs().clear();
  }
}

// MLX is about to drop the inputs itself, unless it is tracing or the evaluation has failed. The
// vectors have kept their capacity, so nothing is allocated.
SoleHolder::~SoleHolder() {
  const bool traced = std::ranges::any_of(outputs_, &mx::array::is_tracer);
  if (!traced && std::uncaught_exceptions() == 0) return;
  for (mx::array& output : outputs_) {
    if (output.inputs().empty()) output.inputs().assign(inputs_.begin(), inputs_.end());
  }
}

}  // namespace ax::internals
