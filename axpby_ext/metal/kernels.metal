// The source of the metallib. With its includes flattened, it is also the source that is compiled
// at run time when there is no metallib.
#include "metal/dialect.h"
// The dialect must come first.
#include "gpu/kernels/entries.h"
