// The calculus of a function that is run in chunks: each of its transforms is run in chunks too.
#pragma once

#include "graph/chunks.h"

namespace ax {

// `op` is for messages.
Arrays apply_in_chunks(const char* op, const RowFunction& f, const Arrays& inputs,
                       mx::Stream stream);

}  // namespace ax
