// Runs a function of arrays as programs.
#pragma once

#include "families/fuse/op_reader.h"

namespace ax {

// `name` is the function's, for messages.
Reader fuse(const char* op, const char* name, const Decomposition& function,
            const Arrays& arguments, mx::Stream stream);

}  // namespace ax
