// Leaves share a launch if they are contiguous and aligned and would have the same kernel. Any
// other leaf has a launch of its own, which reads it in place.
#include "families/tree/gpu.h"

#include <algorithm>
#include <map>

#include "core/internals/arrays.h"
#include "families/map/gpu.h"
#include "families/reduce/gpu.h"

namespace ax::gpu {
namespace {

template <class T, class F>
void in_batches(const std::vector<T>& items, size_t most, F f) {
  for (size_t i = 0; i < items.size(); i += most)
    f(std::span(items).subspan(i, std::min(most, items.size() - i)));
}

struct Leaf {
  const MapJob* job;
  MapPlan plan;
};

void launch_maps(std::span<const Leaf> leaves, int own, const Queue& queue) {
  const auto& [first, plan] = leaves[0];
  const Program& program = first->program;
  std::array<const mx::array*, kTreeInputs> inputs{};
  std::array<const mx::array*, kTreeOutputs> outputs{};
  std::copy_backward(first->inputs.begin() + own, first->inputs.begin() + program.inputs,
                     inputs.end());
  TreeMapParams params{};
  std::ranges::copy(plan.params.numbers, params.numbers);
  std::ranges::fill(params.first_group, UINT32_MAX);
  int64_t groups = 0;
  for (size_t i = 0; i < leaves.size(); ++i) {
    std::copy_n(leaves[i].job->inputs.begin(), own, &inputs.at(i * own));
    std::copy_n(leaves[i].job->outputs.begin(), program.outputs, &outputs.at(i * program.outputs));
    params.size[i] = leaves[i].plan.params.size;
    params.first_group[i] = groups;
    groups += leaves[i].plan.groups;
  }
  queue.launch(tree_kernels::tree_map, TreeConstants{plan.constants, own}, inputs, outputs, params,
               groups);
}

// The order of the elements makes no difference to their squares.
bool is_one_run(const mx::array& leaf, const Queue& queue) {
  return leaf.dtype() != mx::complex64 && queue.is_aligned(leaf, kSquaresRun) &&
         fills(leaf, leaf.shape());
}

int64_t groups_for(const mx::array& leaf) {
  return ceil_div(static_cast<int64_t>(leaf.size()), kSquaresPerGroup);
}

// Returns how many partial sums it writes.
int64_t launch_squares(std::span<const mx::array* const> leaves, const mx::array& partials,
                       int64_t first_partial, const Queue& queue) {
  std::array<const mx::array*, kSquaresLeaves> inputs{};
  TreeSquaresParams params{{}, first_partial, {}};
  std::ranges::fill(params.first_group, UINT32_MAX);
  int64_t groups = 0;
  for (size_t i = 0; i < leaves.size(); ++i) {
    inputs[i] = leaves[i];
    params.size[i] = static_cast<int64_t>(leaves[i]->size());
    params.first_group[i] = groups;
    groups += groups_for(*leaves[i]);
  }
  BufferConstants constants;
  constants.describe_buffer(0, type_of(*leaves[0]), Access::dense);
  queue.launch(tree_kernels::tree_squares, constants, inputs, std::array{&partials}, params,
               groups);
  return groups;
}

}  // namespace

void run(const MapBatch& batch, const Queue& queue) {
  std::map<Constants, std::vector<Leaf>> alike;
  for (const MapJob& job : batch.jobs) {
    if (const MapPlan plan = plan_in_order(job, queue);
        plan.is_contiguous && job.copies.empty() && job.period == 0) {
      alike[plan.constants.values()].push_back({&job, plan});
    } else {
      run(job, queue);
    }
  }
  for (const auto& [constants, leaves] : alike) {
    in_batches(leaves, leaves_in_launch(leaves[0].job->program, batch.own),
               [&](std::span<const Leaf> some) { launch_maps(some, batch.own, queue); });
  }
}

void run(const SquaresJob& job, const Queue& queue) {
  std::map<Type, std::vector<const mx::array*>> alike;
  std::vector<const mx::array*> others;
  int64_t count = 0;
  for (const mx::array* leaf : job.leaves) {
    const bool shares = is_one_run(*leaf, queue);
    (shares ? alike[type_of(*leaf)] : others).push_back(leaf);
    count += shares ? groups_for(*leaf) : 1;
  }
  const mx::array partials = queue.scratch({static_cast<int>(count)}, mx::float32);
  int64_t done = 0;
  for (const auto& [type, leaves] : alike) {
    in_batches(leaves, kSquaresLeaves,
               [&](auto some) { done += launch_squares(some, partials, done, queue); });
  }
  for (const mx::array* leaf : others) {
    const mx::array partial = internals::element_of(partials, done++);
    run(sum_of_squares(*leaf, partial), queue);
  }
  run(sum_of(partials, *job.result), queue);
}

}  // namespace ax::gpu
