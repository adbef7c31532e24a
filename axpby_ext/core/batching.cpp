#include "core/batching.h"

#include <algorithm>
#include <numeric>

#include "mlx/ops.h"

namespace ax {

Arrays batch_first(const Arrays& inputs, const std::vector<int>& axes, mx::Stream stream) {
  Arrays batched;
  for (size_t i = 0; i < inputs.size(); ++i) {
    batched.push_back(axes[i] < 0 ? mx::expand_dims(inputs[i], 0, stream)
                                  : mx::moveaxis(inputs[i], axes[i], 0, stream));
  }
  return batched;
}

std::pair<Arrays, int> batch_in_front(const Arrays& inputs, const std::vector<int>& axes,
                                      mx::Stream stream) {
  size_t rank = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    rank = std::max(rank, inputs[i].ndim() - (axes[i] >= 0 ? 1 : 0));
  }
  Arrays batched = inputs;
  int out_axis = -1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (axes[i] < 0) continue;
    std::vector<int> missing(rank + 1 - inputs[i].ndim());
    std::iota(missing.begin(), missing.end(), 1);
    batched[i] = mx::expand_dims(mx::moveaxis(inputs[i], axes[i], 0, stream), missing, stream);
    out_axis = 0;
  }
  return {batched, out_axis};
}

}  // namespace ax
