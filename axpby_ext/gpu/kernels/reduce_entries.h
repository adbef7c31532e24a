// The entry points of the reduce kernels.
#pragma once
