#include "families/fuse/op.h"

#include "core/checks.h"

namespace ax {

Reader fuse(const char* op, const char* name, const Decomposition& function,
            const Arrays& arguments, mx::Stream stream) {
  for (const mx::array& argument : arguments) check_input(op, "argument", argument, stream);
  // The function's own ops then accept what the stream does, and those that stay are on it.
  std::optional<mx::StreamContext> context;
  if (stream != mx::default_stream(mx::default_device())) context.emplace(stream);
  return {op, name, trace(function, arguments), arguments, stream};
}

mx::array round_stochastically(const mx::array& x, const mx::array& first, const mx::array& second,
                               mx::Dtype dtype, mx::Stream stream) {
  check_input("stochastic_round", "x", x, stream);
  Formula f;
  const Map map = dtype == mx::float16 ? Map::stochastic_float16 : Map::stochastic_bfloat16;
  f.results = {f.step(map, {f.input(), f.input(), f.input()})};
  f.nodes.back().payload = x.ndim();
  return apply_new<Fused>({x, first, second}, stream, std::move(f), std::vector{dtype}, Type::f32);
}

}  // namespace ax
