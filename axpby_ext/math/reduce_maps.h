// The elementwise functions that reductions' gradients need, as rows for math/maps.h.
#pragma once

#define AX_REDUCE_MAPS(X)
