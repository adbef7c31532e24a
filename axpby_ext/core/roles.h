// For a primitive with optional inputs: arrays by what they are for. `Role` is an enum that ends
// with `count`.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/dims.h"

namespace ax {

template <class Role, class T>
struct ByRole : std::array<T, static_cast<size_t>(Role::count)> {
  T& operator[](Role role) { return this->at(static_cast<size_t>(role)); }
  const T& operator[](Role role) const { return this->at(static_cast<size_t>(role)); }
};

template <class Role>
using ArraysByRole = ByRole<Role, std::optional<mx::array>>;

template <class Role>
std::vector<Role> roles_in(const ArraysByRole<Role>& arrays) {
  std::vector<Role> roles;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays.at(i)) roles.push_back(static_cast<Role>(i));
  }
  return roles;
}

template <class Role>
std::vector<mx::array> pack(const ArraysByRole<Role>& arrays, const std::vector<Role>& roles) {
  std::vector<mx::array> packed;
  packed.reserve(roles.size());
  for (const Role role : roles) packed.push_back(arrays[role].value());
  return packed;
}

template <class Role>
ArraysByRole<Role> unpack(const std::vector<mx::array>& packed, const std::vector<Role>& roles) {
  ArraysByRole<Role> arrays;
  for (size_t i = 0; i < roles.size(); ++i) arrays[roles[i]] = packed[i];
  return arrays;
}

}  // namespace ax
