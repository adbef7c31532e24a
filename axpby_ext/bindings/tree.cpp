#include "bindings/module.h"
#include "families/tree/leafwise.h"
#include "families/tree/op.h"

namespace ax::bindings {
namespace {

Group to_group(const Arguments& in, nb::handle value) {
  if (value.is_none()) return std::nullopt;
  if (!nb::isinstance<mx::distributed::Group>(value))
    in.wrong_type("group", "an mx.distributed.Group or None", value);
  return nb::cast<mx::distributed::Group>(value);
}

nb::object tree_map(nb::handle fn, const nb::args& given, nb::handle stream) {
  const char* op = "tree_map";
  const Arguments in(op, stream);
  const PythonFunction function(in, "fn", fn);
  if (given.empty()) fail<TypeError>(op, "trees must have at least one tree.");
  const Pytree first(op, "trees[0]", given[0]);
  Trees trees = {first.leaves().arrays};
  for (size_t i = 1; i < given.size(); ++i) {
    const std::string name = "trees[" + std::to_string(i) + "]";
    trees.push_back(Pytree(op, name.c_str(), given[i]).leaves_like(first).arrays);
  }
  bool gives_tuple = false;
  const auto flat = [&](const Arrays& leaves) {
    const nb::object result = function.call(leaves);
    gives_tuple = nb::isinstance<nb::tuple>(result) || nb::isinstance<nb::list>(result);
    Arrays arrays;
    for (const nb::handle item : gives_tuple ? nb::tuple(result) : nb::make_tuple(result))
      arrays.push_back(function.as_array(item));
    return arrays;
  };
  nb::list results;
  for (Arrays& leaves : fuse_leaves(op, flat, trees, in.stream()))
    results.append(first.with_leaves(std::move(leaves)));
  if (gives_tuple) return nb::tuple(results);
  return results.empty() ? first.with_leaves({}) : results[0];
}

}  // namespace

void bind_tree(nb::module_& m) {
  m.def("tree_map", tree_map, nb::arg().none(), nb::arg("trees"), arg("stream") = nb::none(),
        nb::sig("def tree_map(fn: Callable[..., Any], /, *trees: Any, stream: StreamOrDevice = "
                "None) -> Any"),
        R"(``fuse(fn)`` on the corresponding leaves of trees, many leaves to a launch.

If ``fn`` returns a tuple, the result is a tuple of trees. ``fn`` is traced for
two leaves of each combination of shapes and dtypes, and for the others only if
it draws random numbers. A tree with no leaves gives one tree.

>>> ax.tree_map(lambda w, g: (w - 0.5 * g, g * g), {"w": mx.ones(2)}, {"w": mx.array([2, 4])})
({'w': array([0, -1], dtype=float32)}, {'w': array([4, 16], dtype=int32)}))");

  m.def(
      "tree_axpby",
      [](nb::handle xs, nb::handle ys, nb::handle alpha, nb::handle beta, nb::handle dtype,
         nb::handle stream) {
        const char* op = "tree_axpby";
        const Arguments in(op, stream);
        const Pytree first(op, "xs", xs);
        const Pytree second(op, "ys", ys);
        return first.with_leaves(tree_axpby(first.leaves(), second.leaves_like(first),
                                            in.operand("alpha", alpha), in.operand("beta", beta),
                                            in.dtype("dtype", dtype), in.stream()));
      },
      arg("xs"), arg("ys"), arg("alpha"), arg("beta"), nb::kw_only(), arg("dtype") = nb::none(),
      arg("stream") = nb::none(),
      nb::sig(signature("tree_axpby",
                        "xs: Tree, ys: Any, alpha: float | array, beta: float | array, *, dtype: "
                        "Dtype | None = None",
                        "Tree")
                  .c_str()),
      R"(``axpby`` on every pair of leaves, many to a launch.

A tree is any nesting of dicts, lists and tuples of arrays. Containers with no
arrays in them need not match. The leaves of ``xs`` must be of a float or complex
type, which each result keeps unless ``dtype`` names a float type for all.

>>> ax.tree_axpby({"w": mx.ones(2, mx.bfloat16)}, {"w": mx.array([10, 20])}, 1, -0.5)
{'w': array([-4, -9], dtype=bfloat16)})");

  m.def(
      "global_norm",
      [](nb::handle tree, nb::handle group, nb::handle stream) {
        const Arguments in("global_norm", stream);
        return global_norm(Pytree("global_norm", "tree", tree).leaves(), to_group(in, group),
                           in.stream());
      },
      arg("tree"), nb::kw_only(), arg("group") = nb::none(), arg("stream") = nb::none(),
      nb::sig(signature("global_norm", "tree: Any, *, group: Group | None = None").c_str()),
      R"(The L2 norm of all the leaves of a tree, accumulated and returned in float32.

With an ``mx.distributed`` group, it is the norm of a tree that is sharded over
the group's processes. Leave the group out if each holds the whole tree.

>>> ax.global_norm([mx.array(300, mx.float16), {"b": mx.array([400.0])}])
array(500, dtype=float32))");

  m.def(
      "clip_grad_norm",
      [](nb::handle grads, nb::handle max_norm, nb::handle group, nb::handle stream) {
        const char* op = "clip_grad_norm";
        const Arguments in(op, stream);
        const Pytree given(op, "grads", grads);
        auto [clipped, norm] = clip_grad_norm(given.leaves(), in.operand("max_norm", max_norm),
                                              to_group(in, group), in.stream());
        return nb::make_tuple(given.with_leaves(std::move(clipped)), std::move(norm));
      },
      arg("grads"), arg("max_norm"), nb::kw_only(), arg("group") = nb::none(),
      arg("stream") = nb::none(),
      nb::sig(signature("clip_grad_norm",
                        "grads: Tree, max_norm: float | array, *, group: Group | None = None",
                        "tuple[Tree, array]")
                  .c_str()),
      R"(``mlx.optimizers.clip_grad_norm`` in a few launches: ``(clipped, norm)``.

Every leaf is scaled by ``min(1, max_norm / (norm + 1e-6))``. The norm is that
of ``global_norm``, in float32. One that is not finite is returned as it is, so
that the caller can skip the step. ``max_norm`` may be a one-element array.

>>> ax.clip_grad_norm({"w": mx.array([30.0, 40.0])}, 5)
({'w': array([3, 4], dtype=float32)}, array(50, dtype=float32)))");
}

}  // namespace ax::bindings
