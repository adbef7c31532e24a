// Names one compiled kernel: an entry point and the values of its constants.
#pragma once

#include <array>
#include <compare>
#include <string>

#include "gpu/kernels/gather_params.h"
#include "gpu/kernels/loss_params.h"
#include "gpu/kernels/map_params.h"
#include "gpu/kernels/reduce_params.h"
#include "gpu/kernels/tree_params.h"

// The entry points of gpu/kernels/entries.h.
#define AX_KERNELS(X) \
  AX_MAP_KERNELS(X) AX_REDUCE_KERNELS(X) AX_GATHER_KERNELS(X) AX_LOSS_KERNELS(X) AX_TREE_KERNELS(X)

namespace ax::gpu {

#define AX_LIST_NAME(name, ...) name,
#define AX_LIST_STRING(name) #name,
#define AX_CONSTANT_FIELD(name, index) uint32_t name = 0;

enum class Kernel : uint8_t { AX_KERNELS(AX_LIST_NAME) };

constexpr std::array kKernelNames = {AX_KERNELS(AX_LIST_STRING)};

struct Specialisation {
  Kernel kernel{};
  AX_CONSTANTS(AX_CONSTANT_FIELD)

  [[nodiscard]] const char* entry_point() const {
    return kKernelNames[static_cast<size_t>(kernel)];
  }

  [[nodiscard]] auto constants() const { return std::array{AX_CONSTANTS(AX_LIST_NAME)}; }

  // Differs between any two specialisations.
  [[nodiscard]] std::string name() const {
    std::string text = entry_point();
    for (const uint32_t constant : constants()) text += "_" + std::to_string(constant);
    return text;
  }

  void describe_buffer(int slot, Type type, Access access) {
    types |= static_cast<uint32_t>(type) << (slot * kFieldBits);
    accesses |= static_cast<uint32_t>(access) << (slot * kFieldBits);
  }

  auto operator<=>(const Specialisation&) const = default;
};

}  // namespace ax::gpu
