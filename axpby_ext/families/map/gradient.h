// The calculus of the functions of one array.
#pragma once

#include "families/map/primitive.h"

namespace ax {

// A map of one operand, with the number that some take as a second: an exponent, say.
struct Function {
  Map map;
  double parameter = 0;

  // f(x), of type `dtype`, computed in `domain`.
  [[nodiscard]] mx::array operator()(const mx::array& x, Type domain, mx::Dtype dtype,
                                     mx::Stream stream) const;

  // g * conj(f'(x)), of type `dtype`.
  [[nodiscard]] mx::array pull_back(const mx::array& x, const mx::array& g, mx::Dtype dtype,
                                    mx::Stream stream) const;

  // t * f'(x), of type `dtype`.
  [[nodiscard]] mx::array push_forward(const mx::array& x, const mx::array& t, mx::Dtype dtype,
                                       mx::Stream stream) const;
};

// The map of the backward pass, for the functions that have one.
std::optional<Map> gradient_map(Map map);

const char* name_of(Map map);

}  // namespace ax
