#include "core/decomposition.h"

#include "core/batching.h"
#include "mlx/transforms.h"

namespace ax {
namespace {

Arrays pick(const Arrays& arrays, const std::vector<int>& argnums) {
  Arrays picked;
  for (const int i : argnums) picked.push_back(arrays[i]);
  return picked;
}

// The function of the arguments in `argnums` alone.
Decomposition partial(const Decomposition& function, const Arrays& primals,
                      const std::vector<int>& argnums) {
  return [&](const Arrays& moving) {
    Arrays inputs = primals;
    for (size_t k = 0; k < argnums.size(); ++k) inputs[argnums[k]] = moving[k];
    return function(inputs);
  };
}

}  // namespace

Arrays vjp_through(const Decomposition& function, const Arrays& primals, const Arrays& cotangents,
                   const std::vector<int>& argnums) {
  return mx::vjp(partial(function, primals, argnums), pick(primals, argnums), cotangents).second;
}

Arrays jvp_through(const Decomposition& function, const Arrays& primals, const Arrays& tangents,
                   const std::vector<int>& argnums) {
  return mx::jvp(partial(function, primals, argnums), pick(primals, argnums), tangents).second;
}

std::pair<Arrays, std::vector<int>> vmap_through(const Decomposition& function,
                                                 const Arrays& inputs,
                                                 const std::vector<int>& axes) {
  const bool mapped = is_any_mapped(axes);
  Arrays outputs = mapped ? mx::vmap(function, axes)(inputs) : function(inputs);
  std::vector<int> out_axes(outputs.size(), mapped ? 0 : -1);
  return {std::move(outputs), std::move(out_axes)};
}

}  // namespace ax
