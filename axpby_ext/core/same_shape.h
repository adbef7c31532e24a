// A check of two shapes that is made again whenever shapeless compilation brings new ones.
#pragma once

#include "core/primitive.h"

namespace ax {

// `a`, which has the shape of `like`. If it ever has not, the error names `op` and says `what` it
// is.
mx::array keep_shape_of(const mx::array& a, const mx::array& like, const char* op, const char* what,
                        mx::Stream stream);

}  // namespace ax
