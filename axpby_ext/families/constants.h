// Every family's constants, with their indices. Apple's compiler refuses a source in which two
// share an index. So a list counts on from the one that it extends, and AX_DECLARE_CONSTANTS does
// not compile for any other numbers. They are written out because Metal and NVRTC get them as
// literals.
#pragma once

// These extend AX_BUFFER_CONSTANTS.

#define AX_GATHER_CONSTANTS(X)                                                                 \
  X(Type, sum_type, 4) /* of a scatter: b8, u32, u64, f32 or c64. A gather's is an integer. */ \
  X(bool, clip, 5)                                                                             \
  X(bool, in_strips, 6)    /* whether picks go in strips; kColumnSlot tells where they end */  \
  X(bool, shares_tiles, 7) /* whether several threadgroups share the picks of a tile */        \
  X(int, pick_width, 8)    /* of each walk: kPickRun or 1 */                                   \
  X(int, cell_width, 9)                                                                        \
  X(int, pick_rank, 10)                                                                        \
  X(int, cell_rank, 11)

#define AX_LOSS_CONSTANTS(X)                                                    \
  X(Loss, loss, 4)                                                              \
  X(int, rank, 5)              /* dimensions of the rows */                     \
  X(bool, of_second, 6)        /* whether the gradient is the second array's */ \
  X(bool, negated, 7)          /* as in LossSettings */                         \
  X(bool, has_temperatures, 8) /* one for each row, in place of `scale` */      \
  X(bool, is_first_pass, 9)    /* of two: it leaves each row's state, and no statistics */

#define AX_LAYER_CONSTANTS(X)                                                             \
  X(Norm, norm, 4)                                                                        \
  X(Pairing, pairing, 5)                                                                  \
  X(int, rank, 6)             /* dimensions of the rows */                                \
  X(bool, wide, 7)            /* whether offsets need 64 bits */                          \
  X(int, span, 8)             /* threads to a row: a power of two */                      \
  X(int, runs, 9)             /* of each thread in a sweep; two if there is a rotation */ \
  X(bool, holds_row, 10)      /* in one sweep. If not, each pass reads it again */        \
  X(bool, reads_ahead, 11)    /* the next row, and keeps the weights in registers */      \
  X(bool, rotates_a_part, 12) /* of the row */

#define AX_MATMUL_CONSTANTS(X)                                                 \
  X(QuantizationMode, mode, 4)                                                 \
  X(int, bits, 5)                                                              \
  X(int, rank, 6)      /* dimensions of the rows and the batch */              \
  X(bool, wide, 7)     /* whether offsets need 64 bits */                      \
  X(bool, of_x, 8)     /* whether a low-rank update's input gets a gradient */ \
  X(bool, backward, 9) /* of a scan */

// A program's steps are constants too, so the compiler unrolls the interpreter and folds it away.
#define AX_FIRST_STEP step4
#define AX_STEP_CONSTANTS(X)              \
  AX_SIX_STEPS(X, 4, 5, 6, 7, 8, 9)       \
  AX_SIX_STEPS(X, 10, 11, 12, 13, 14, 15) \
  AX_SIX_STEPS(X, 16, 17, 18, 19, 20, 21) \
  AX_SIX_STEPS(X, 22, 23, 24, 25, 26, 27) \
  AX_SIX_STEPS(X, 28, 29, 30, 31, 32, 33) \
  AX_SIX_STEPS(X, 34, 35, 36, 37, 38, 39) \
  AX_SIX_STEPS(X, 40, 41, 42, 43, 44, 45) \
  AX_SIX_STEPS(X, 46, 47, 48, 49, 50, 51)
#define AX_SIX_STEPS(X, a, b, c, d, e, f) \
  X(uint32_t, step##a, a)                 \
  X(uint32_t, step##b, b)                 \
  X(uint32_t, step##c, c) X(uint32_t, step##d, d) X(uint32_t, step##e, e) X(uint32_t, step##f, f)

// This extends the steps.

#define AX_MAP_CONSTANTS(X)                                                  \
  X(int, inputs, 52)                                                         \
  X(Type, domain, 53) /* that the steps compute in */                        \
  X(int, width, 54)   /* consecutive elements that a thread takes at once */ \
  X(int, rank, 55)    /* dimensions in use */                                \
  X(bool, wraps, 56)  /* whether positions have a period */                  \
  X(int, runs, 57)    /* that a thread takes: 1 or kMapRuns */               \
  X(int, numbers, 58)                                                        \
  X(int, steps, 59)                                                          \
  X(int, outputs, 60)                                                        \
  X(uint32_t, results, 61)                                                   \
  X(uint32_t, walk_slots, 62) /* of each input */                            \
  X(uint32_t, more_walk_slots, 63)

// These extend the map's, since their kernels run its programs.

// The map's `rank` counts the kept dimensions here.
#define AX_REDUCE_CONSTANTS(X)                                                                   \
  X(int, reduced_rank, 64)                                                                       \
  X(Reducer, reducer, 65)                                                                        \
  X(Reduction, reduction, 66)                                                                    \
  X(Destination, destination, 67)                                                                \
  X(int, depth, 68)        /* loads that a thread has in flight: kStepTerms, or all it makes */  \
  X(bool, along_rows, 69)  /* whether a vector's elements belong to one result */                \
  X(bool, ragged, 70)      /* whether loose elements lie around a row's vectors, or after all */ \
  X(bool, whole_group, 71) /* whether more threads than a SIMD group share a result */

#define AX_TREE_CONSTANTS(X) X(int, own, 64) /* inputs of each leaf */
