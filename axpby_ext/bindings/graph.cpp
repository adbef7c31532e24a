// What ops that are written in Python need of graph/.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/module.h"
#include "graph/barrier.h"
#include "graph/head.h"
#include "graph/label.h"

namespace ax::bindings {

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
      "_with_label",
      [](const mx::array& a, int64_t label) { return with_label(a, label, mx::to_stream({})); },
      nb::sig("def _with_label(a: array, label: int, /) -> array"));
  m.def("_label_of", label_of, nb::sig("def _label_of(a: array, /) -> int | None"));
}

}  // namespace ax::bindings
