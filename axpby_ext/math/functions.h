// Every elementwise function, as name(x), and its backward pass, as name_grad(x, g) = g f'(x).
// V is a float or a vector of them; runtime/cpu/float64.h has what differs for double. The errors
// quoted are the largest over all float32 inputs, as `make accuracy` measures them.
#pragma once

#include "math/algebraic.h"
#include "math/arithmetic.h"
#include "math/binary.h"
#include "math/complex.h"
#include "math/erf.h"
#include "math/exp.h"
#include "math/hyperbolic.h"
#include "math/inverse_hyperbolic.h"
#include "math/inverse_trig.h"
#include "math/log.h"
#include "math/power.h"
#include "math/stochastic.h"
#include "math/trig.h"
