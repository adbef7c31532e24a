#include "families/loss/chunked.h"

#include "core/checks.h"
#include "core/internals/tracing.h"
#include "families/arithmetic/arithmetic.h"
#include "graph/chunk_transforms.h"
#include "graph/head.h"
#include "graph/nodes.h"
#include "mlx/ops.h"

namespace ax {
namespace {

// `a` with `rows` in place of its first `count` axes.
mx::array with_rows(const mx::array& a, size_t count, mx::Shape rows, mx::Stream stream) {
  rows.insert(rows.end(), a.shape().begin() + count, a.shape().end());
  return mx::reshape(a, std::move(rows), stream);
}

// Targets that cannot be chunked are held whole. They are usually computed already.
Head head_of(const char* op, Role role, const mx::array& logits, mx::Stream stream) {
  Head head = find_head(logits, stream);
  if (head.blocker && role == Role::logits) {
    fail(op, "The logits cannot be chunked: ", *head.blocker,
         " is in the way. They must come from a matmul with a weight, by operations that treat "
         "each row alone.");
  }
  return head;
}

// If the logits are some rows of larger ones, the head is run on those rows alone.
mx::array only_selected(const mx::array& logits, const Head& head, mx::Stream s) {
  const mx::array* source = &logits;
  while (graph::kind_of(*source) == graph::Kind::reshape) source = source->inputs().data();
  if (!head.replay || graph::kind_of(*source) != graph::Kind::selection) return logits;
  Arrays inputs = head.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (head.row_axes[i] > 1) inputs[i] = with_rows(inputs[i], head.row_axes[i], {-1}, s);
  }
  return mx::reshape(head.replay(inputs), logits.shape(), s);
}

constexpr ChunkArithmetic kOnePass = {
    [](const mx::array& a, const mx::array& b, mx::Dtype dtype, mx::Stream s) {
      return Arithmetic(dtype, s).add(a, b);
    },
    [](const mx::array& a, const mx::array& b, mx::Dtype dtype, mx::Stream s) {
      return Arithmetic(dtype, s).absorbing_product(a, b);
    }};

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
  const Head of_logits = head_of(op, Role::logits, logits, s);
  if (logits.size() == 0 || !internals::has_fixed_shape(logits, s)) return loss(inputs);
  const mx::Shape row_shape(logits.shape().begin(), logits.shape().end() - 1);
  const size_t rows = logits.size() / logits.shape(-1);
  if (rows > INT32_MAX) fail(op, "chunked takes at most 2^31 - 1 rows, got ", rows, ".");

  RowFunction f = {
      nullptr, {}, std::vector(results, false), {static_cast<int>(rows), chunk_rows, 0}, kOnePass};
  Arrays arrays;
  std::vector<Source> sources;
  for (const Role role : {Role::logits, Role::second, Role::indices, Role::temperature}) {
    if (!inputs[role]) continue;
    const mx::array& a = inputs[role].value();
    const Head head = role == Role::logits        ? of_logits
                      : role == Role::temperature ? Head{{a}, {0}}
                      : role == Role::indices
                          ? Head{{with_rows(a, row_shape.size(), {f.plan.rows}, s)}, {1}}
                          : head_of(op, role, a, s);
    if (head.replay) f.plan.row_bytes += static_cast<int64_t>(a.nbytes() / rows);
    sources.push_back({role, arrays.size(), head.replay});
    arrays.insert(arrays.end(), head.inputs.begin(), head.inputs.end());
    f.row_axes.insert(f.row_axes.end(), head.row_axes.begin(), head.row_axes.end());
  }
  if (f.plan.row_bytes == 0 || f.plan.rows_in_chunk(0, s.device) == f.plan.rows) {
    LossArrays whole = inputs;
    whole[Role::logits] = only_selected(logits, of_logits, s);
    return loss(whole);
  }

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
