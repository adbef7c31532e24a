// Finds the launcher for the GPU that MLX runs on.
#pragma once

#include <string>

#include "runtime/gpu/launcher.h"

namespace ax::gpu {

// "metal", "cuda", or null if MLX has no GPU.
const char* backend_name();

// Loaded at the first call.
Launcher& launcher();

// Sends the work of CPU streams to the launcher in this library, or with an empty path stops doing
// so. It is how tests run the Metal back end on an emulator.
void emulate(const std::string& library);

// Null unless a GPU is being emulated.
Launcher* emulator();

}  // namespace ax::gpu
