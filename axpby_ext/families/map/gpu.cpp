// The launch plans of elementwise ops.
#include "families/map/gpu.h"

#include <algorithm>

#include "core/limits.h"

namespace ax {

// With so many arrays to read, one run of each fills the bus. The kernel then has half the
// registers, and a third of the code to compile.
AX_LIMIT(min_inputs_for_one_run, 3)

}  // namespace ax

namespace ax::gpu {
namespace {

class MapLaunch {
 public:
  MapLaunch(const MapJob& job, const Queue& queue) : job_(job), queue_(queue), dims_(job.dims) {
    spell(job.program, job.domain, constants_, params_.numbers);
    params_.size = volume(dims_);
    params_.period = job.period;
    constants_.wraps = job.period != 0;
  }

  // Describes the buffers for a walk in the output's order.
  MapPlan plan_in_order() {
    const auto is_narrow = [](const mx::array* a) {
      return a == nullptr || a->itemsize() <= 2 || a->data_size() == 1;
    };
    bool narrow = std::ranges::all_of(job_.outputs, is_narrow);
    for (int i = 0; i < job_.program.inputs; ++i) {
      const bool is_one_number = dims_[0].stride[job_.slots[i]] == 0 && dims_[0].size % 8 == 0;
      narrow = narrow && (is_narrow(job_.inputs[i]) || is_one_number);  // for a run, that is
    }
    const int width = narrow ? 8 : 4;
    bool contiguous = true;
    describe_buffers(
        width,
        [&](int input) {
          const Access access = access_in_order(input, width);
          contiguous = contiguous && access == Access::dense;
          return access;
        },
        true);
    const auto read = std::ranges::count(std::span(job_.uniform).first(job_.program.inputs), false);
    constants_.runs = read >= limits::min_inputs_for_one_run ? 1 : kMapRuns;
    const int64_t groups = ceil_div(params_.size, int64_t{kThreads} * constants_.runs * width);
    return {constants_, params_, groups, contiguous};
  }

  void in_order() {
    const MapPlan plan = plan_in_order();
    if (plan.is_contiguous) return launch(map_kernels::map_contiguous, params_, plan.groups);

    StridedMapParams params{params_, {}};
    copy_dims(dims_, params.dims);
    constants_.rank = dims_.size();
    launch(fits_32_bits(dims_) ? map_kernels::map_strided_32 : map_kernels::map_strided_64, params,
           plan.groups);
  }

  void in_tiles() {
    Dims tiles = dims_;
    std::swap(tiles[1], tiles[job_.tile_dim]);
    TiledMapParams params{params_, walk_dim(tiles[0]), walk_dim(tiles[1]), {}};
    for (Dim& dim : std::span(tiles).first(2)) {
      dim.size = ceil_div(dim.size, kTileSide);
      for (int64_t& stride : dim.stride) stride *= kTileSide;
    }
    copy_dims(tiles, params.tiles);
    params.map.size = volume(tiles);
    constants_.rank = tiles.size();
    describe_buffers(
        kTileRun, [this](int input) { return access_in_tiles(input); },
        steps_in_vectors(dims_, kOutputSlot, 0, kTileRun));
    launch(fits_32_bits(dims_) ? map_kernels::map_tiled_32 : map_kernels::map_tiled_64, params,
           params.map.size);
  }

 private:
  // `access_of` is asked about the inputs that have more than one value.
  template <class F>
  void describe_buffers(int width, F access_of, bool outputs_in_vectors) {
    constants_.width = width;
    for (int i = 0; i < job_.program.inputs; ++i) {
      const Access access = job_.uniform[i] ? Access::uniform : access_of(i);
      constants_.describe_buffer(i, type_of(*job_.inputs[i]), access);
      set_slot(constants_.walk_slots, constants_.more_walk_slots, i, job_.slots[i]);
    }
    for (int k = 0; k < job_.program.outputs; ++k) {
      const mx::array& out = *job_.outputs[k];
      const bool vectors = outputs_in_vectors && queue_.is_aligned(out, width);
      constants_.describe_buffer(kFirstOutput + k, type_of(out),
                                 vectors ? Access::vector : Access::strided);
    }
  }

  [[nodiscard]] bool has_vectors(int input, size_t along, int width) const {
    return steps_in_vectors(dims_, job_.slots[input], along, width) &&
           queue_.is_aligned(*job_.inputs[input], width);
  }

  [[nodiscard]] Access access_along_rows(int input, int width) const {
    if (dims_[0].stride[job_.slots[input]] == 0) return Access::repeated;
    return has_vectors(input, 0, width) ? Access::vector : Access::strided;
  }

  [[nodiscard]] Access access_in_order(int input, int width) const {
    if (is_dense(dims_, job_.slots[input]) && queue_.is_aligned(*job_.inputs[input], width))
      return Access::dense;
    const bool runs_span_rows = dims_.size() > 1 && dims_[0].size % width != 0;
    return runs_span_rows ? Access::scattered : access_along_rows(input, width);
  }

  [[nodiscard]] Access access_in_tiles(int input) const {
    if (!is_transposed(job_, input)) return access_along_rows(input, kTileRun);
    return has_vectors(input, job_.tile_dim, kTileRun) ? Access::transposed_vector
                                                       : Access::transposed_strided;
  }

  template <class Params>
  void launch(const EntryPoint& kernel, const Params& params, int64_t groups) {
    queue_.launch(kernel, constants_, job_.inputs, job_.outputs, params, groups);
  }

  const MapJob& job_;
  const Queue& queue_;
  const Dims& dims_;
  MapConstants constants_;
  MapParams params_{};
};

}  // namespace

Constants StepConstants::values() const {
  static_assert(kFirstStepConstant + kMaxSteps == kEnd);
  Constants all = BufferConstants::values();
  std::ranges::copy(step_words, all.begin() + kFirstStepConstant);
  return all;
}

void spell(const Program& program, Type domain, MapConstants& constants,
           std::span<float, kMaxNumbers> numbers) {
  constants.domain = domain;
  constants.inputs = program.inputs;
  constants.numbers = program.number_count;
  constants.steps = program.step_count;
  constants.outputs = program.outputs;
  constants.results = program.results;
  constants.step_words = program.steps;
  std::ranges::transform(program.numbers, numbers.begin(), [](double x) { return float(x); });
}

MapPlan plan_in_order(const MapJob& job, const Queue& queue) {
  return MapLaunch(job, queue).plan_in_order();
}

void run(const MapJob& job, const Queue& queue) {
  MapLaunch launch(job, queue);
  job.tile_dim != 0 ? launch.in_tiles() : launch.in_order();
}

void copy_rows(const mx::array& from, const mx::array& to, const Queue& queue) {
  const Type domain = is_integer(type_of(to)) ? Type::u64 : Type::f32;
  MapJob job{Program::of(Map::identity, 1), domain, {&from}, {&to}};
  plan_loop(job);
  if (!is_dense(job.dims, kOutputSlot)) {  // only tiles follow the output's strides
    job.dims = broadcast_dims(to.shape(), {&from, nullptr, nullptr, nullptr, &to});
    job.tile_dim = 1;
  }
  run(job, queue);
}

}  // namespace ax::gpu
