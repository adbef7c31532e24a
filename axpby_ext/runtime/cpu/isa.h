// The instruction sets. Every file named loops.cpp is compiled once for each, with AX_ISA naming
// it, and defines one table of inner loops. That table must be the only symbol that the linker
// sees: an inline function could otherwise be compiled with AVX-512 and end up serving the whole
// module.
#pragma once

#include <cstddef>

// X(isa, ...), best first. cmake/cpu.cmake has their flags.
#if defined(__aarch64__)
#define AX_ISAS(X, ...) X(neon, __VA_ARGS__)
#elif defined(__x86_64__)
#define AX_ISAS(X, ...) X(avx512, __VA_ARGS__) X(avx2, __VA_ARGS__) X(baseline, __VA_ARGS__)
#else
#define AX_ISAS(X, ...) X(baseline, __VA_ARGS__)
#endif

#define AX_ISA_NAME(isa, ...) #isa,
#define AX_ISA_TABLE(isa, Table, name) extern const Table name##_##isa;
#define AX_ISA_ADDRESS(isa, name) &name##_##isa,

// In a loops.h: `name()` gives the table of the instruction set in use.
#define AX_DECLARE_LOOPS(Table, name)                                          \
  AX_ISAS(AX_ISA_TABLE, Table, name)                                           \
  inline const Table& name() {                                                 \
    static constexpr const Table* kTables[] = {AX_ISAS(AX_ISA_ADDRESS, name)}; \
    return *kTables[chosen_isa()];                                             \
  }

// In a loops.cpp, before the table's initialiser.
#define AX_DEFINE_LOOPS(Table, name) extern const Table AX_TABLE_NAME(name, AX_ISA)
#define AX_TABLE_NAME(name, isa) AX_JOINED(name, isa)
#define AX_JOINED(name, isa) name##_##isa

namespace ax::cpu {

constexpr const char* kIsaNames[] = {AX_ISAS(AX_ISA_NAME, )};

// The place in that list of the best that the processor has, or of AXPBY_CPU_ISA's.
size_t chosen_isa();

}  // namespace ax::cpu
