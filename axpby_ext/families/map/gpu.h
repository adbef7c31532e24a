// Launches the kernels of a planned elementwise op.
#pragma once

#include "families/map/params.h"
#include "families/map/plan.h"
#include "runtime/gpu/queue.h"

namespace ax::gpu {

AX_DECLARE_KERNELS(map, AX_MAP_KERNELS)

struct StepConstants : BufferConstants {
  std::array<uint32_t, kMaxSteps> step_words{};
  static constexpr size_t kEnd =
      end_of(BufferConstants::kEnd, {AX_STEP_CONSTANTS(AX_CONSTANT_INDEX)});

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): no call goes through a base.
  [[nodiscard]] Constants values() const;
};

AX_DECLARE_CONSTANTS(MapConstants, StepConstants, AX_MAP_CONSTANTS)

// Puts a program into a kernel's constants, and its numbers into the kernel's parameters.
void spell(const Program& program, Type domain, MapConstants& constants,
           std::span<float, kMaxNumbers> numbers);

void run(const MapJob& job, const Queue& queue);

// Converts `from` into `to`, which has its shape and is row-major but for gaps between its rows.
void copy_rows(const mx::array& from, const mx::array& to, const Queue& queue);

struct MapPlan {
  MapConstants constants;
  MapParams params;
  int64_t groups;
  bool is_contiguous;  // then the above is all that a launch needs: no input has offsets
};

// For a walk in the output's order.
MapPlan plan_in_order(const MapJob& job, const Queue& queue);

}  // namespace ax::gpu
