// What compiled kernels ask of the emulator's runtime. Both sides include it, so addresses are
// plain integers.
#pragma once

namespace emulator {

// The attributes that a kernel's parameters may have, besides [[buffer]].
enum class Builtin : unsigned char {
  thread_position_in_grid,
  threadgroup_position_in_grid,
  threadgroups_per_grid,
  threads_per_threadgroup,
  thread_index_in_threadgroup,
  thread_index_in_simdgroup,
  simdgroup_index_in_threadgroup,
};

enum : unsigned char { kSimdWidth = 32 };

}  // namespace emulator

extern "C" {

// `size` is that of the object that a reference refers to, or 0 for a pointer.
unsigned long emulator_buffer(int slot, unsigned long size, bool writable);

unsigned emulator_builtin(emulator::Builtin which, int axis);

// The same memory for every thread of a group that asks for this variable.
unsigned long emulator_allocate(int variable, unsigned long size);

// The memory of the parameter [[threadgroup(0)]].
unsigned long emulator_group_array();

void emulator_barrier(bool orders_threadgroup_memory);

// Waits for the SIMD-group's other threads. Returns the address of a word from each.
unsigned long emulator_exchange(unsigned word);

// Checks an atomic access to a word.
void emulator_atomic(unsigned long address, bool writes);

// Whether this weak compare-and-exchange is one that fails for no reason.
bool emulator_fails_spuriously();
}
