// What metal-cpp takes from Apple's header, which only Apple's SDK has.
#pragma once

using IOSurfaceRef = struct __IOSurface*;
