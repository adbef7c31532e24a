// For a primitive's `evaluate`: from arrays to a planned job.
#pragma once

#include <optional>

#include "core/primitive.h"
#include "families/map/plan.h"

namespace ax {

// Completes a job that has its inputs. The outputs, of one shape, get memory: that of `donors`, if
// they are needed no more. On Metal a kernel's buffers may not alias, so a compiler may move a
// store before a load that it does not depend on. An output therefore takes no input that only
// another reads. Returns false if the outputs are empty, and there is nothing to run.
bool allocate_and_plan(MapJob& job, std::span<mx::array> outputs, std::span<const mx::array> donors,
                       const Backend& backend);

// Plans and runs a job that has its inputs and outputs.
void execute(MapJob job, const Backend& backend);

// `a` as a row-major array of this shape and type. Unless it is one, that is a copy in scratch
// memory.
mx::array row_major(const mx::array& a, const mx::Shape& shape, mx::Dtype dtype,
                    const Backend& backend);

}  // namespace ax
