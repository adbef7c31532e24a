// Notes which kernels some work launches. `python -m mlx_axpby check` plans all of its work first,
// so that it can compile them side by side, and names those behind a wrong result.
#pragma once

#include <vector>

#include "runtime/gpu/specialisation.h"

namespace ax::gpu {

// In a dry run no kernel is compiled or launched, and results are left unwritten.
void start_recording(bool dry_run);

// Each kernel since the start, once.
std::vector<Specialisation> stop_recording();

// Whether the launch is to go ahead.
bool record(const Specialisation& specialisation);

}  // namespace ax::gpu
