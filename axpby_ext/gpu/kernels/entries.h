// The entry points. A dialect header must come first: it turns them into Metal or CUDA kernels.
// Each family's header of parameters lists their names for the host.
#pragma once

#include "gpu/kernels/gather_entries.h"
#include "gpu/kernels/loss_entries.h"
#include "gpu/kernels/map_entries.h"
#include "gpu/kernels/reduce_entries.h"
#include "gpu/kernels/tree_entries.h"
