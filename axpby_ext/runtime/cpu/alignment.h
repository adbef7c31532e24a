// Bytes viewed as a wider type may start inside an element. The CPU's loops read through typed
// pointers, which a compiler may assume to be aligned, so they get a copy of such an array.
#pragma once

#include "runtime/cpu/queue.h"

namespace ax::cpu {

bool is_aligned(const mx::array& a);

// `a` if it is aligned, and otherwise a copy with its strides, for work that is queued later.
mx::array aligned(const mx::array& a, const Queue& queue);

}  // namespace ax::cpu
