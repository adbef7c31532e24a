// Runs a function of arrays as programs.
#pragma once

#include "families/fuse/op_reader.h"

namespace ax {

// `name` is the function's, for messages.
Reader fuse(const char* op, const char* name, const Decomposition& function,
            const Arrays& arguments, mx::Stream stream);

// To bfloat16 or float16. The words of the key have no axes, and are read as float32.
mx::array round_stochastically(const mx::array& x, const mx::array& first, const mx::array& second,
                               mx::Dtype dtype, mx::Stream stream);

}  // namespace ax
