// The launch plans of elementwise ops.
#include "families/map/gpu.h"

#include <algorithm>

namespace ax::gpu {
namespace {

class MapLaunch {
 public:
  MapLaunch(const MapJob& job, const Queue& queue) : job_(job), queue_(queue), dims_(job.dims) {
    constants_.function = job.map;
    constants_.domain = job.domain;
    params_.size = volume(dims_);
    std::ranges::transform(job.numbers, params_.numbers, [](double x) { return float(x); });
  }

  // Describes the buffers for a walk in the output's order.
  MapPlan plan_in_order() {
    const bool narrow = std::ranges::all_of(job_.arrays, [](const mx::array* a) {
      return a == nullptr || a->itemsize() <= 2 || a->data_size() == 1;
    });
    const int width = narrow ? 8 : 4;
    bool contiguous = true;
    describe_buffers(
        width,
        [&](int slot) {
          const Access access = access_in_order(slot, width);
          contiguous = contiguous && access == Access::dense;
          return access;
        },
        true);
    const int64_t groups = ceil_div(params_.size, int64_t{kThreads} * kMapRuns * width);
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
        kTileRun, [this](int slot) { return access_in_tiles(slot); },
        steps_in_vectors(dims_, kOutputSlot, 0, kTileRun));
    launch(fits_32_bits(dims_) ? map_kernels::map_tiled_32 : map_kernels::map_tiled_64, params,
           params.map.size);
  }

 private:
  // `access_of` is asked about the operands that have more than one value.
  template <class F>
  void describe_buffers(int width, F access_of, bool output_in_vectors) {
    constants_.width = width;
    for (int slot = 0; slot < kMaxOperands; ++slot) {
      if (const mx::array* array = job_.arrays[slot]) {
        const Access access = is_uniform(dims_, slot) ? Access::uniform : access_of(slot);
        constants_.describe_buffer(slot, type_of(*array), access);
      } else {
        constants_.describe_buffer(slot, Type::f32, Access::number);
      }
    }
    const mx::array& out = *job_.arrays[kOutputSlot];
    const bool vectors = output_in_vectors && queue_.is_aligned(out, width);
    constants_.describe_buffer(kOutputSlot, type_of(out),
                               vectors ? Access::vector : Access::strided);
  }

  [[nodiscard]] bool has_vectors(int slot, size_t along, int width) const {
    return steps_in_vectors(dims_, slot, along, width) &&
           queue_.is_aligned(*job_.arrays[slot], width);
  }

  [[nodiscard]] Access access_along_rows(int slot, int width) const {
    if (dims_[0].stride[slot] == 0) return Access::repeated;
    return has_vectors(slot, 0, width) ? Access::vector : Access::strided;
  }

  [[nodiscard]] Access access_in_order(int slot, int width) const {
    if (is_dense(dims_, slot) && queue_.is_aligned(*job_.arrays[slot], width)) return Access::dense;
    const bool runs_span_rows = dims_.size() > 1 && dims_[0].size % width != 0;
    return runs_span_rows ? Access::scattered : access_along_rows(slot, width);
  }

  [[nodiscard]] Access access_in_tiles(int slot) const {
    if (!is_transposed(job_, slot)) return access_along_rows(slot, kTileRun);
    return has_vectors(slot, job_.tile_dim, kTileRun) ? Access::transposed_vector
                                                      : Access::transposed_strided;
  }

  template <class Params>
  void launch(const EntryPoint& kernel, const Params& params, int64_t groups) {
    const std::span arrays(job_.arrays);
    queue_.launch(kernel, constants_, arrays.first(kMaxOperands), arrays.last(1), params, groups);
  }

  const MapJob& job_;
  const Queue& queue_;
  const Dims& dims_;
  MapConstants constants_;
  MapParams params_{};
};

}  // namespace

MapPlan plan_in_order(const MapJob& job, const Queue& queue) {
  return MapLaunch(job, queue).plan_in_order();
}

void run(const MapJob& job, const Queue& queue) {
  MapLaunch launch(job, queue);
  job.tile_dim != 0 ? launch.in_tiles() : launch.in_order();
}

}  // namespace ax::gpu
