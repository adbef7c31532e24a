#include "core/decomposition.h"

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

Arrays vjp_through(const Decomposition& function, const Arrays& primals,
                   const Cotangents& cotangents, const std::vector<int>& argnums) {
  std::vector<int> used;
  Arrays given;
  for (int i = 0; i < std::ssize(cotangents); ++i) {
    if (!cotangents[i]) continue;
    used.push_back(i);
    given.push_back(cotangents[i].value());
  }
  const Decomposition of_used = [&](const Arrays& inputs) { return pick(function(inputs), used); };
  return mx::vjp(partial(of_used, primals, argnums), pick(primals, argnums), given).second;
}

Arrays jvp_through(const Decomposition& function, const Arrays& primals, const Arrays& tangents,
                   const std::vector<int>& argnums) {
  return mx::jvp(partial(function, primals, argnums), pick(primals, argnums), tangents).second;
}

}  // namespace ax
