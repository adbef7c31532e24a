// The reducers. Each is a state S, a plain struct of numbers of one type, and four functions:
//
//   S start(S)                     the state of no terms; the argument only names the type
//   S step(S, Terms<V>)            with up to kStepTerms more terms
//   S merge(S, S)                  of the terms of both
//   Results<V> finish(S, Reduction, divisor)
//
// V is a number or a vector of them, whose lanes are separate reductions. The divisor is that of a
// mean or a variance.
#pragma once

#include "math/reduce_logsumexp.h"
#include "math/reduce_moments.h"
#include "math/reduce_order.h"
#include "math/reduce_product.h"
#include "math/reduce_sum.h"
