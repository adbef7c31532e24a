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

}  // namespace ax
