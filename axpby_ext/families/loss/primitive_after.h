// Putting the chunks of a graph in order. MLX evaluates breadth first, so that all of them would be
// alive at once, and mx.compile would merge a recomputed product with the first one.
#pragma once

#include "core/primitive.h"

namespace ax {

// What the host waits for, where it can: see Backend::catch_up.
enum class Wait { nothing, all_but_the_last, all };

// `arrays`, once `earlier` have been queued. No derivative may be taken through it.
Arrays after(const Arrays& arrays, const Arrays& earlier, Wait wait, mx::Stream stream);

}  // namespace ax
