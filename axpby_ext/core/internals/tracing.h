// How MLX traces and evaluates a graph.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "mlx/primitives.h"

namespace mx = mlx::core;

namespace ax::internals {

// Whether `a` already has its values, so that neither vmap nor compile can replace it: they trace
// with placeholders. It may still be a primal of jvp.
// A change shows as: test_transforms.py failing under compile.
inline bool is_constant(const mx::array& a) { return !a.has_primitive() && a.data_shared_ptr(); }

inline bool is_made_by(const mx::array& a, std::string_view primitive) {
  return a.has_primitive() && a.primitive().name() == primitive;
}

// Whether no derivative is known to reach `a`: it is the result of stop_gradient, or a constant
// that is no tracer. During a backward pass every array counts as one. A change shows as: more
// nodes in a graph, or tangents that are taken for indices in test_masks.py.
bool stops_gradient(const mx::array& a);

// Whether `a` is what MLX gives a vjp for an output that nothing used: a lazy zeros_like.
// A change shows as: the tests of unused outputs in test_masks.py failing.
bool is_absent_cotangent(const mx::array& a);

// Whether a primitive has yet to make `a`.
inline bool is_lazy(const mx::array& a) {
  return a.has_primitive() && a.status() == mx::array::Status::unscheduled;
}

// Whether the graph being built will only ever see the shape that `a` has now. MLX does not export
// its test for shapeless tracing, but it counts elements at once wherever it can.
// A change shows as: the tests of shapeless compilation failing.
bool has_fixed_shape(const mx::array& a, mx::Stream stream);

// The value of an array with one element, if it is real and can be had without evaluating anything.
std::optional<double> known_value(const mx::array& a);

// Whether this is MLX's error for evaluating what is being traced. Only its wording tells.
// A change shows as: the tests of mode="raise" in test_gather_arguments.py failing.
inline bool is_eval_refusal(std::string_view message) {
  return message.starts_with("[eval] Attempting to eval");
}

// Calls a function on arrays that have no values, as a transform does: compiled functions that it
// calls on them are inlined. vmap's tracing is the only kind that MLX exports.
// A change shows as: nn.gelu being refused in test_fuse.py.
std::vector<mx::array> call_as_transform(
    const std::function<std::vector<mx::array>(const std::vector<mx::array>&)>& function,
    std::vector<mx::array>& placeholders);

// Evaluates the arrays, or returns false if mx.compile or mx.vmap traces them.
bool try_eval(std::vector<mx::array> arrays);

// While a primitive is evaluated: waits for the work that is queued on a CPU stream, which MLX runs
// far ahead of. On a Mac it returns false at once: that work may be waiting for a command buffer
// that MLX has yet to commit.
// A change shows as: test_chunked_memory.py failing, or never ending.
bool drain(mx::Stream stream);

// The rest are shortcuts. Without those, they leave MLX's graph as it is.

// Each output of a primitive holds all its inputs, so with several outputs no input would ever look
// donatable. While this lives, only the output that MLX is evaluating holds them.
// A change shows as: the tests of peak memory in test_tree.py failing.
class SoleHolder {
 public:
  SoleHolder(const std::vector<mx::array>& inputs, std::vector<mx::array>& outputs);
  SoleHolder(const SoleHolder&) = delete;
  SoleHolder& operator=(const SoleHolder&) = delete;
  ~SoleHolder();

 private:
  const std::vector<mx::array>& inputs_;
  std::vector<mx::array>& outputs_;
};

// MLX holds a primitive's inputs until its kernels have finished, which is usually after the
// backward pass has been queued. So an input that both passes read would never look donatable to
// the second. At the end of the forward pass, this takes the first `count` inputs away from MLX,
// and has the memory of `outputs[0]` hold theirs instead. A change shows as: test_memory.py
// failing, or a use after free in `make metal-sanitize`.
void hold_inputs_in_output(const std::vector<mx::array>& inputs, size_t count,
                           std::vector<mx::array>& outputs);

// In a later primitive that reads both arrays, and so runs after the forward pass and keeps `input`
// alive itself: lets go of it, if `holder` is an output that holds it.
void release_input(const mx::array& holder, const mx::array& input);

// `a`, for a graph that no derivative will enter. What is made of it is not kept when it is
// evaluated inside a transform. A change shows as: test_chunked_memory.py failing.
mx::array outside_transforms(const mx::array& a, mx::Stream stream);

// Puts arrays with the same values in place of the last inputs of a lazy primitive, which has these
// outputs. A change shows as: the matmuls that test_chunked_graph.py counts.
void replace_last_inputs(std::vector<mx::array> outputs, const std::vector<mx::array>& inputs);

// While a primitive is evaluated: keeps MLX from holding the inputs after the first `count`, which
// it does not read, so that they stay donatable. MLX never holds an output for the kernel that
// writes it. So each of these inputs must have been computed, or be read by a later primitive of
// the same evaluation.
void drop_unread_inputs(const std::vector<mx::array>& inputs, size_t count,
                        const std::vector<mx::array>& outputs);

// While a primitive is evaluated: queues MLX's own ops that make `a` from arrays which have their
// memory, as MLX's evaluation would. `keep` must hold an array until the queued work has run.
// Only our matmuls on CUDA need it, and without shortcuts those are MLX's.
// A change shows as: test_matmul.py failing on a GPU or the emulator.
void evaluate_nested(const mx::array& a, const std::function<void(const mx::array&)>& keep);

}  // namespace ax::internals
