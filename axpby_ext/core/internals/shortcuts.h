// A shortcut changes MLX's own state, or does a part of MLX's evaluation. With a release that works
// otherwise, it could corrupt memory. So each has a safe way around it, which is slower or holds
// more, and the package turns them on only for releases that the tests have passed on.
#pragma once

#include "core/limits.h"

namespace ax {

AX_LIMIT(shortcuts, 0)

namespace internals {

inline bool takes_shortcuts() { return limits::shortcuts != 0; }

}  // namespace internals
}  // namespace ax
