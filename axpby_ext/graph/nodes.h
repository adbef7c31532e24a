// Reading a lazy graph. MLX's primitives are known by name, since their typeinfo is not exported.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "mlx/array.h"
#include "mlx/stream.h"

namespace mx = mlx::core;

namespace ax::graph {

// The lazy arrays that evaluating `roots` would make, each after its inputs. One output stands for
// all those of its primitive. With `enters`, only those that it accepts, and through them.
std::vector<mx::array> lazy_nodes(const std::vector<mx::array>& roots,
                                  const std::function<bool(const mx::array&)>& enters = nullptr);

// What a node does to rows, which lie along the last axis. Whatever is not known is opaque.
// A change shows as: a head in test_chunked_heads.py that is refused, or differs from the whole.
enum class Kind : uint8_t {
  opaque,
  given,        // computed already, or an argument of a function that is being transformed
  elementwise,  // its inputs broadcast
  matmul,       // of the first input with a matrix; a last input of AddMM is added
  along_rows,   // a softmax or a reduction over the last axis, or joins its inputs along it
  broadcast,
  reshape,
  slice,
  selection,  // of some whole rows, by indices
  transpose,
};

Kind kind_of(const mx::array& a);

// The outputs of the node that makes `a`, for other inputs of the same shapes. No derivative may be
// taken through them: nodes that are there only for the calculus are left out.
std::vector<mx::array> copy_node(const mx::array& a, const std::vector<mx::array>& inputs);

// The same with the node's own primitive, for one that is being discarded. Its outputs get this
// type.
std::vector<mx::array> remake(const mx::array& a, std::vector<mx::array> inputs, mx::Dtype dtype);

// What one of MLX's elementwise primitives computes, by the name that math/ has for it or would
// have. Empty for any other node. A change shows as: a function in test_fuse.py being refused.
std::string_view function_of(const mx::array& a);

// One of MLX's reductions, which keep their axes.
struct OverAxes {
  std::string_view function;  // as the op is called
  std::vector<int> axes;      // counted back from the end, ascending
};

std::optional<OverAxes> over_axes(const mx::array& a);

// Whether it is a number of elements, or its inverse, as shapeless compilation has them.
bool is_count(const mx::array& a);

mx::array count_again(const mx::array& count, const mx::array& of, mx::Dtype dtype);

// Whether this input of a matmul is added to it, and so has rows.
bool is_addend(const mx::array& matmul, size_t input);

// Any other input of a matmul but the first, as a matrix if it was broadcast from one.
const mx::array& weight_of(const mx::array& matmul, size_t input);

// Does what a node does, to inputs that are matrices of `rows` rows where its own have rows.
using MatrixOp = std::function<mx::array(std::vector<mx::array> inputs, int rows)>;

// For an elementwise node, a matmul or one along rows. The result holds no array.
MatrixOp on_matrices(const mx::array& a);

// The elements that a slice takes of each axis.
struct Window {
  mx::Shape start;
  mx::Shape step;
  mx::Shape count;

  [[nodiscard]] mx::array of(const mx::array& a, mx::Stream stream) const;
};

Window window_of(const mx::array& slice);

// The same rows of `a`, which may be of any width.
mx::array select_rows(const mx::array& selection, const mx::array& a, mx::Stream stream);

std::vector<int> permutation_of(const mx::array& transpose);

}  // namespace ax::graph
