// Compiled once for each instruction set, named by AX_ISA. The table below must be the only symbol
// that the linker sees: an inline function from the standard library could otherwise be compiled
// here with AVX-512 and end up serving the whole module.
#include "cpu/simd.h"
// The overloads above must precede math/.
#include "cpu/float64.h"
#include "cpu/loops/convert.h"
#include "cpu/loops/loss.h"
#include "cpu/loops/map.h"
#include "cpu/loops/reduce.h"

#define AX_TABLE_OF(isa)                                                              \
  extern const Kernels isa##_kernels = {#isa,           find_map,     find_zero_test, \
                                        find_converter, find_reducer, find_loss}
#define AX_TABLE(isa) AX_TABLE_OF(isa)

namespace ax::cpu {

AX_TABLE(AX_ISA);

}  // namespace ax::cpu
