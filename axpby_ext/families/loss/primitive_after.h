// Putting the chunks of a graph in order. MLX evaluates breadth first, so that all of them would be
// alive at once, and mx.compile would merge a recomputed product with the first one.
#pragma once

#include "core/primitive.h"

namespace ax {

// `arrays`, once `earlier` have been queued; with `drain`, once they have been computed, where the
// host can wait for that. No derivative may be taken through it.
Arrays after(const Arrays& arrays, const Arrays& earlier, bool drain, mx::Stream stream);

}  // namespace ax
