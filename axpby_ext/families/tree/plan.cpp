#include "families/tree/plan.h"

#include <algorithm>
#include <numeric>

#include "families/tree/params.h"

namespace ax {
namespace {

ReduceJob sum_of_map(Map map, const mx::array& a, const mx::array& result) {
  const bool complex = a.dtype() == mx::complex64;
  ReduceJob job{Reduction::sum,
                Program::of(map, complex ? 2 : 1),
                complex ? Type::c64 : type_of(result),
                complex ? Type::f32 : type_of(result),
                {&a, complex ? &a : nullptr},
                {&result}};
  std::vector<int> axes(a.ndim());
  std::iota(axes.begin(), axes.end(), -static_cast<int>(a.ndim()));
  plan_loop(job, a.shape(), axes);
  return job;
}

}  // namespace

int leaves_in_launch(const Program& program, int own) {
  const int shared = program.inputs - own;
  return std::min(
      {gpu::kMapLeaves, (gpu::kTreeInputs - shared) / own, gpu::kTreeOutputs / program.outputs});
}

ReduceJob sum_of_squares(const mx::array& leaf, const mx::array& result) {
  return sum_of_map(leaf.dtype() == mx::complex64 ? Map::conj_product : Map::square, leaf, result);
}

ReduceJob sum_of(const mx::array& partials, const mx::array& result) {
  return sum_of_map(Map::identity, partials, result);
}

}  // namespace ax
