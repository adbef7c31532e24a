// What metal-cpp takes from Apple's header, which only Apple's SDK has.
#pragma once

#include <dispatch/dispatch.h>
#include <mach/mach.h>

#include <cmath>
#include <cstdint>
#include <cstring>

using CFTimeInterval = double;
using CFTypeRef = const void*;
