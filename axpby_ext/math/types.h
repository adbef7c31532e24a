// Element types, as kernels name them.
#pragma once

#include "math/scalar.h"

namespace ax {

// In the order of mlx::core::Dtype::Val.
enum class Type : uint32_t { b8, u8, u16, u32, u64, i8, i16, i32, i64, f16, f32, f64, bf16, c64 };

AX_CONST int kTypeCount = 14;

// The most operands of an elementwise function, and so the most inputs of a walk.
AX_CONST int kMaxOperands = 4;

AX_FN constexpr int size_of(Type type) {
  switch (type) {
    case Type::b8:
    case Type::u8:
    case Type::i8: return 1;
    case Type::u16:
    case Type::i16:
    case Type::f16:
    case Type::bf16: return 2;
    case Type::u32:
    case Type::i32:
    case Type::f32: return 4;
    default: return 8;
  }
}

AX_FN constexpr bool is_integer(Type type) { return type <= Type::i64; }

AX_FN constexpr bool is_signed_integer(Type type) { return type >= Type::i8 && type <= Type::i64; }

AX_FN constexpr bool is_half(Type type) { return type == Type::f16 || type == Type::bf16; }

template <class V>
struct Complex {
  V re;
  V im;
};

}  // namespace ax
