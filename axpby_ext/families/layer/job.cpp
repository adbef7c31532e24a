#include "families/layer/job.h"

#include <algorithm>

#include "core/dtypes.h"
#include "core/internals/arrays.h"
#include "core/internals/tracing.h"
#include "families/layer/cpu.h"
#include "families/layer/gpu.h"
#include "families/map/job.h"
#include "families/reduce/cpu.h"
#include "families/reduce/gpu.h"
#include "runtime/backend.h"

namespace ax {
namespace {

void sum_columns(const mx::array& matrix, const mx::array& sums, const Backend& backend) {
  const Type domain = float_domain(sums.dtype());
  ReduceJob job{Reduction::sum, Program::of(Map::identity, 1), domain, domain, {&matrix}, {&sums}};
  plan_loop(job, matrix.shape(), std::array{-2});
  backend.execute(job);
}

// The weights and freqs are one vector each.
void run_job(const LayerSpec& spec, const LayerArrays& arrays, const Backend& backend) {
  LayerArrays partials;
  LayerJob job{spec.norm, spec.rope, {}, &partials};
  for (const Part part : roles_in(arrays)) job.arrays[part] = &arrays[part].value();
  const mx::array& result = *job.arrays[Part::result];
  if (result.size() != 0) {
    plan_rows(job);
    backend.execute(job);
  }
  for (const Part part : {Part::weight_gradient, Part::bias_gradient}) {
    if (!job.has(part) || job.arrays[part]->size() == 0) continue;
    const mx::array no_rows({0, result.shape(-1)}, mx::float32, nullptr, {});
    sum_columns(partials[part].value_or(no_rows), *job.arrays[part], backend);
  }
}

// Under vmap, each member of the batch that has a vector of its own is a job of its own.
void run_batch(const LayerSpec& spec, const LayerArrays& arrays, size_t batch,
               const Backend& backend) {
  const std::vector<Part> parts = roles_in(arrays);
  const bool is_one_job = batch == 0 || std::ranges::all_of(parts, [&](Part part) {
                            const mx::array& a = arrays[part].value();
                            return slot_of(part) < kSlots || std::cmp_equal(a.size(), a.shape(-1));
                          });
  if (is_one_job) return run_job(spec, arrays, backend);
  for (int i = 0; i < arrays[Part::result].value().shape(0); ++i) {
    LayerArrays member;
    for (const Part part : parts) {
      const mx::array& a = arrays[part].value();
      member[part] = internals::element_of(a, a.shape(0) == 1 ? 0 : i);
    }
    run_batch(spec, member, batch - 1, backend);
  }
}

}  // namespace

void evaluate_layer(const LayerSpec& spec, const Arrays& inputs, const std::vector<Part>& given,
                    Arrays& outputs, const std::vector<Part>& wanted, const Backend& backend) {
  mx::array& result = outputs[0];
  {
    // A row is read before it is written.
    const internals::SoleHolder holder(inputs, outputs);
    const bool backward = inputs.size() > 1 && given[1] == Part::cotangent;
    backend.allocate_or_reuse(result, row_strides_like(inputs[0], result.shape()),
                              std::span(inputs).first(backward ? 2 : 1));
  }
  for (size_t i = 1; i < outputs.size(); ++i) backend.allocate(outputs[i]);

  LayerArrays arrays = unpack(outputs, wanted);
  for (size_t i = 0; i < inputs.size(); ++i) {
    mx::array& a = arrays[given[i]].emplace(inputs[i]);
    if (given[i] == Part::offsets) {
      mx::Shape shape = a.shape();
      shape.resize(result.ndim(), 1);
      a = internals::with_shape(a, shape);
    } else if (a.shape(-1) > 1 && a.strides().back() != 1) {
      a = row_major(a, a.shape(), a.dtype(), backend);
    }
  }
  run_batch(spec, arrays, spec.batch, backend);
}

}  // namespace ax
