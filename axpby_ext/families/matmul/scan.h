// Kernels for the serial parts of the chunked delta rule. They have no transforms: _delta/serial.py
// says what they compute, and takes those from there. Each result is empty unless the device has
// our kernels, and they suit the arrays.
#pragma once

#include <optional>

#include "core/primitive.h"

namespace ax {

// The inputs and the outputs are those of a ScanJob.
std::optional<Arrays> scan_chunks(Arrays inputs, mx::Stream stream);

// As in InverseJob. The CPU has it too.
std::optional<mx::array> unit_lower_inverse(const mx::array& lower, mx::Stream stream);

}  // namespace ax
