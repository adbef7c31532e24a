// What ops that are written in Python need of graph/.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/module.h"
#include "core/internals/tracing.h"
#include "graph/barrier.h"
#include "graph/head.h"
#include "graph/label.h"
#include "graph/nodes.h"

namespace ax::bindings {
namespace {

// An array, its id, the name of its primitive or "" if it is not lazy, and the ids of its inputs.
using Node = std::tuple<mx::array, uintptr_t, std::string, std::vector<uintptr_t>>;

// Each comes after its inputs. One that is not lazy comes once for each use.
std::vector<Node> graph_of(const mx::array& root) {
  std::vector<Node> nodes;
  for (const mx::array& node : graph::lazy_nodes({root})) {
    std::vector<uintptr_t> ids;
    for (const mx::array& input : node.inputs()) {
      ids.push_back(input.id());
      if (!internals::is_lazy(input)) nodes.push_back({input, input.id(), "", {}});
    }
    for (const mx::array& output : node.outputs())
      nodes.emplace_back(output, output.id(), node.primitive().name(), ids);
  }
  return nodes;
}

// Whether two lazy arrays come from the same op, with the same settings.
bool same_op(const mx::array& a, const mx::array& b) {
  return std::string_view(a.primitive().name()) == b.primitive().name() &&
         a.primitive().is_equivalent(b.primitive());
}

}  // namespace

void bind_graph(nb::module_& m) {
  m.def(
      "_chunking_blocker",
      [](const mx::array& logits) { return find_head(logits, mx::to_stream({})).blocker; },
      nb::sig("def _chunking_blocker(logits: array, /) -> str | None"));
  m.def(
      "_after",
      [](const Arrays& arrays, const Arrays& earlier, bool waits) {
        const Wait wait = waits ? Wait::all_but_the_last : Wait::nothing;
        return after(arrays, earlier, Earlier::held, wait, mx::to_stream({}));
      },
      nb::sig(
          "def _after(arrays: list[array], earlier: list[array], waits: bool, /) -> list[array]"));
  m.def(
      "_with_tied_gradients",
      [](const Arrays& arrays) { return with_tied_gradients(arrays, mx::to_stream({})); },
      nb::sig("def _with_tied_gradients(arrays: list[array], /) -> list[array]"));
  m.def(
      "_with_label",
      [](const mx::array& a, int64_t label) { return with_label(a, label, mx::to_stream({})); },
      nb::sig("def _with_label(a: array, label: int, /) -> array"));
  m.def("_graph_of", graph_of,
        nb::sig("def _graph_of(a: array, /) -> list[tuple[array, int, str, list[int]]]"));
  m.def("_same_op", same_op, nb::sig("def _same_op(a: array, b: array, /) -> bool"));
  m.def("_label_of", label_of, nb::sig("def _label_of(a: array, /) -> int | None"));
}

}  // namespace ax::bindings
