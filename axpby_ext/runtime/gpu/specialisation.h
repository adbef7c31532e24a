// Names one compiled kernel: an entry point and the values of its constants.
#pragma once

#include <array>
#include <compare>
#include <stdexcept>
#include <string>

#include "runtime/gpu/kernels/interface.h"

// In a family's gpu.h: an EntryPoint in namespace `family_kernels` for each row X(name) of a list.
#define AX_DECLARE_KERNELS(family, LIST)            \
  namespace family##_kernels {                      \
    inline constexpr const char* kFamily = #family; \
    LIST(AX_ENTRY_POINT)                            \
  }
#define AX_ENTRY_POINT(name) inline constexpr EntryPoint name{kFamily, #name};

// A struct with a field for each constant of a list, beside those of `Base`.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): no call goes through a base.
#define AX_DECLARE_CONSTANTS(Name, Base, LIST)                                    \
  struct Name : Base {                                                            \
    LIST(AX_CONSTANT_FIELD)                                                       \
    static constexpr size_t kEnd = end_of(Base::kEnd, {LIST(AX_CONSTANT_INDEX)}); \
    [[nodiscard]] Constants values() const {                                      \
      Constants all = Base::values();                                             \
      LIST(AX_CONSTANT_VALUE)                                                     \
      return all;                                                                 \
    }                                                                             \
  };
// NOLINTEND(bugprone-derived-method-shadowing-base-method)
#define AX_CONSTANT_FIELD(type, name, index) type name{};
#define AX_CONSTANT_INDEX(type, name, index) index,
#define AX_CONSTANT_VALUE(type, name, index) std::get<index>(all) = static_cast<uint32_t>(name);

namespace ax::gpu {

struct EntryPoint {
  const char* family;  // whose source defines it
  const char* name;
};

// By index. Those that a family does not use are 0.
using Constants = std::array<uint32_t, 72>;

// The index after a list's last. It is no constant unless the list counts on from `first`.
consteval size_t end_of(size_t first, std::initializer_list<size_t> indices) {
  for (const size_t index : indices) {
    if (index != first++) throw std::logic_error("A constant's index is out of sequence.");
  }
  return first;
}

// The inverse of the kernels' of_slot, for a slot that is still 0.
template <class T>
void set_slot(uint32_t& first, uint32_t& more, int slot, T value) {
  (slot < kSlotsInWord ? first : more) |= static_cast<uint32_t>(value)
                                          << (slot % kSlotsInWord * kSlotBits);
}

// The constants that every family starts from.
struct BufferConstants {
  AX_BUFFER_CONSTANTS(AX_CONSTANT_FIELD)
  static constexpr size_t kEnd = end_of(0, {AX_BUFFER_CONSTANTS(AX_CONSTANT_INDEX)});

  // Once for each slot.
  void describe_buffer(int slot, Type type, Access access) {
    set_slot(types, more_types, slot, type);
    set_slot(accesses, more_accesses, slot, access);
  }

  [[nodiscard]] Constants values() const {
    Constants all{};
    AX_BUFFER_CONSTANTS(AX_CONSTANT_VALUE)
    return all;
  }
};

struct Specialisation {
  const EntryPoint* entry;
  Constants constants;

  // Differs between any two specialisations.
  [[nodiscard]] std::string name() const {
    std::string text = entry->name;
    for (const uint32_t constant : constants) text.append("_").append(std::to_string(constant));
    while (text.ends_with("_0")) text.resize(text.size() - 2);
    return text;
  }

  // With `auto`, it would need that of std::array, which Xcode 15.0 lacks.
  std::strong_ordering operator<=>(const Specialisation&) const = default;
};

}  // namespace ax::gpu
