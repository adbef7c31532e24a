// The elementwise functions that reductions' gradients need, as rows for math/maps.h.
#pragma once

#define AX_REDUCE_MAPS(X)                           \
  X(centered, math::centered(a, b, c, d))           \
  X(is_tie, math::is_tie(a, b))                     \
  X(other_factors, math::other_factors(a, b, c, d)) \
  X(shifted_exp, math::shifted_exp(a, b, c))        \
  X(at_ties, math::at_ties(a, b, c))
