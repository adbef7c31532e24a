// Putting the chunks of a graph in order. MLX evaluates breadth first, so that all of them would be
// alive at once, and mx.compile would merge a recomputed matmul with the first one.
#pragma once

#include "core/primitive.h"

namespace ax {

// What the host waits for, where it can: see Backend::catch_up.
enum class Wait { nothing, all_but_the_last, all };

// Arrays that stay donatable are not held for the kernels that write them. Something that is
// evaluated later must read them.
enum class Earlier { held, donatable };

// `arrays`, once `earlier` have been queued. Derivatives may pass only if those are held.
Arrays after(const Arrays& arrays, const Arrays& earlier, Earlier kind, Wait wait,
             mx::Stream stream);

// The same float arrays, whose gradients are all made before any is used. MLX would leave those of
// parameters to the end, and hold what they are made from until then.
Arrays with_tied_gradients(const Arrays& arrays, mx::Stream stream);

// The results of a chain of chunks. Evaluating one evaluates all, so each chunk's have a later
// reader. The chunks of two such chains are not interleaved.
Arrays finish_together(const Arrays& results, mx::Stream stream);

}  // namespace ax
