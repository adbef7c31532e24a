// The entry points of the gather kernels.
#pragma once
