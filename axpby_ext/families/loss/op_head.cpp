#include "families/loss/op_head.h"

#include "core/checks.h"
#include "core/head.h"
#include "core/internals/graph.h"
#include "core/internals/nodes.h"
#include "families/loss/primitive_chunks.h"
#include "mlx/ops.h"

namespace ax {
namespace {

// `a` with `rows` in place of its first `count` axes.
mx::array with_rows(const mx::array& a, size_t count, mx::Shape rows, mx::Stream stream) {
  rows.insert(rows.end(), a.shape().begin() + count, a.shape().end());
  return mx::reshape(a, std::move(rows), stream);
}

Head head_of(const char* op, Role role, const mx::array& logits, mx::Stream stream) {
  try {
    return cut_head(logits, stream);
  } catch (const CannotCut& obstacle) {
    if (role == Role::second) return uncut(logits, stream);
    fail(op, "chunked cannot cut the logits into rows: ", obstacle.what(),
         " is in the way. They must come from a product with a weight, by operations that treat "
         "each row alone.");
  }
}

// Where an input of the loss comes from, among those of the chunks.
struct Source {
  Role role;
  size_t first;
  decltype(Head::replay) replay;
};

}  // namespace

Arrays over_head(const char* op, const PerRow& loss, size_t results, const LossArrays& inputs,
                 int64_t chunk_rows, mx::Stream s) {
  const mx::array& logits = inputs[Role::logits].value();
  if (!internals::has_fixed_shape(logits, s)) {
    if (internals::kind_of(logits) == internals::Kind::given) return loss(inputs);
    fail(op, "chunked cannot follow the new shapes that shapeless compilation brings.");
  }
  if (logits.size() == 0) return loss(inputs);
  const mx::Shape row_shape(logits.shape().begin(), logits.shape().end() - 1);
  const size_t rows = logits.size() / logits.shape(-1);
  if (rows > INT32_MAX) fail(op, "chunked takes at most 2^31 - 1 rows, got ", rows, ".");

  RowFunction f = {
      nullptr, {}, std::vector(results, false), {static_cast<int>(rows), chunk_rows, 0}};
  Arrays arrays;
  std::vector<Source> sources;
  for (const Role role : {Role::logits, Role::second, Role::indices, Role::temperature}) {
    if (!inputs[role]) continue;
    const mx::array& a = inputs[role].value();
    const Head head = role == Role::temperature ? Head{{a}, {0}}
                      : role == Role::indices
                          ? Head{{with_rows(a, row_shape.size(), {f.plan.rows}, s)}, {1}}
                          : head_of(op, role, a, s);
    if (head.replay) f.plan.row_bytes += static_cast<int64_t>(a.nbytes() / rows);
    sources.push_back({role, arrays.size(), head.replay});
    arrays.insert(arrays.end(), head.inputs.begin(), head.inputs.end());
    f.row_axes.insert(f.row_axes.end(), head.row_axes.begin(), head.row_axes.end());
  }
  if (f.plan.row_bytes == 0 || f.plan.rows_in_chunk(0, s.device) == f.plan.rows)
    return loss(inputs);

  f.body = [loss, sources](const Arrays& chunk) {
    LossArrays of_chunk;
    for (const auto& [role, first, replay] : sources)
      of_chunk[role] = replay ? replay(std::span(chunk).subspan(first)) : chunk[first];
    return loss(of_chunk);
  };
  Arrays found = apply_in_chunks(op, f, arrays, s);
  for (mx::array& each : found) each = with_rows(each, 1, row_shape, s);
  return found;
}

}  // namespace ax
