// The source that NVRTC compiles, once its includes are flattened.
#include "cuda/dialect.h"
// The dialect must come first.
#include "gpu/kernels/entries.h"
