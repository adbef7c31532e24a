#include "bindings/module.h"
#include "families/loss/op.h"

namespace ax::bindings {
namespace {

LossReduction to_reduction(const Arguments& in, nb::handle value) {
  const char* choices = "'none', 'mean' or 'sum'";
  if (!nb::isinstance<nb::str>(value)) in.wrong_type("reduction", choices, value);
  const std::string name = text_of(value);
  if (name == "none") return LossReduction::none;
  if (name == "mean") return LossReduction::mean;
  if (name != "sum") fail("cross_entropy", "reduction must be ", choices, ", got '", name, "'.");
  return LossReduction::sum;
}

std::optional<int64_t> to_ignore_index(const Arguments& in, nb::handle value) {
  if (value.is_none()) return std::nullopt;
  return in.integer("ignore_index", value);
}

ClassAxis to_class_axis(const Arguments& in, nb::handle axis, nb::handle chunked) {
  ClassAxis along = {in.integer("axis", axis), {}};
  if (nb::isinstance<nb::bool_>(chunked)) {
    if (in.flag("chunked", chunked)) along.chunk_rows = kAutomaticChunks;
    return along;
  }
  if (PyIndex_Check(chunked.ptr()) == 0)
    in.wrong_type("chunked", "True, False or a number of rows", chunked);
  const int64_t rows = in.integer("chunked", chunked);
  if (rows < 1) fail(in.op(), "chunked must be True, False or at least 1 row, got ", rows, ".");
  along.chunk_rows = rows;
  return along;
}

}  // namespace

void bind_loss(nb::module_& m) {
  m.def(
      "logprobs",
      [](nb::handle logits, nb::handle indices, nb::handle axis, nb::handle temperature,
         nb::handle return_entropy, nb::handle ignore_index, nb::handle chunked,
         nb::handle stream) -> nb::object {
        const Arguments in("logprobs", stream);
        const Arrays results =
            logprobs(in.array("logits", logits), in.array("indices", indices),
                     to_class_axis(in, axis, chunked), in.operand("temperature", temperature),
                     in.flag("return_entropy", return_entropy), to_ignore_index(in, ignore_index),
                     in.stream());
        return results.size() == 1 ? nb::cast(results[0]) : nb::make_tuple(results[0], results[1]);
      },
      arg("logits"), arg("indices"), arg("axis") = -1, nb::kw_only(), arg("temperature") = 1.0,
      arg("return_entropy") = false, arg("ignore_index") = nb::none(), arg("chunked") = false,
      arg("stream") = nb::none(),
      nb::sig(signature("logprobs",
                        "logits: ArrayLike, indices: ArrayLike, axis: int = -1, *, temperature: "
                        "float | array = 1.0, return_entropy: bool = False, ignore_index: int | "
                        "None = None, chunked: bool | int = False",
                        "Any")
                  .c_str()),
      R"(``log_softmax(logits / temperature)`` at ``indices``, as float32, in one read.

Indices without the class axis give one value for each row. With it, they give
as many as they have. An index outside ``[0, classes)`` gives NaN and no
gradient. With ``return_entropy`` the result is ``(logprobs, entropy)``, from
the same pass and with one backward pass.

An index equal to ``ignore_index`` gives 0 and no gradient, and so does the
entropy of a row with no other. ``temperature`` may be a one-element array, which
gets a gradient, and whose new value does not make ``mx.compile`` trace again.

With ``chunked``, which is ``True`` or a number of rows, lazy logits are never
made whole: the matmuls that they come from are run a chunk of rows at a time.
Logits that cannot be chunked so are a ``ValueError`` that names what is in the way.

>>> ax.logprobs(mx.array([[0.0, 0.0], [0.0, -20.0]]), mx.array([1, 0]))
array([-0.693147, -2.06115e-09], dtype=float32))");

  m.def(
      "entropy",
      [](nb::handle logits, nb::handle axis, nb::handle temperature, nb::handle chunked,
         nb::handle stream) {
        const Arguments in("entropy", stream);
        return entropy(in.array("logits", logits), to_class_axis(in, axis, chunked),
                       in.operand("temperature", temperature), in.stream());
      },
      arg("logits"), arg("axis") = -1, nb::kw_only(), arg("temperature") = 1.0,
      arg("chunked") = false, arg("stream") = nb::none(),
      nb::sig(signature("entropy",
                        "logits: ArrayLike, axis: int = -1, *, temperature: float | array = 1.0, "
                        "chunked: bool | int = False")
                  .c_str()),
      R"(The entropy of ``softmax(logits / temperature)`` in nats, as float32.

``temperature`` and ``chunked`` are as in ``logprobs``.

>>> ax.entropy(mx.array([3.0, 3.0, -mx.inf]))
array(0.693147, dtype=float32))");

  m.def(
      "kl_div",
      [](nb::handle logits, nb::handle target_logits, nb::handle axis, nb::handle temperature,
         nb::handle chunked, nb::handle stream) {
        const Arguments in("kl_div", stream);
        return kl_div(in.array("logits", logits), in.array("target_logits", target_logits),
                      to_class_axis(in, axis, chunked), in.operand("temperature", temperature),
                      in.stream());
      },
      arg("logits"), arg("target_logits"), arg("axis") = -1, nb::kw_only(),
      arg("temperature") = 1.0, arg("chunked") = false, arg("stream") = nb::none(),
      nb::sig(signature("kl_div",
                        "logits: ArrayLike, target_logits: ArrayLike, axis: int = -1, *, "
                        "temperature: float | array = 1.0, chunked: bool | int = False")
                  .c_str()),
      R"(KL(softmax of the target || softmax of the logits), as float32, in one read.

The student comes first. Both are divided by ``temperature``, which is as in
``logprobs``; the result is not multiplied by its square. Both get gradients. The
result is never negative, and keeps its relative accuracy when the two are nearly
equal. ``chunked`` is as in ``logprobs``; target logits that cannot be chunked are
made whole.

>>> ax.kl_div(mx.array([0.0, 2.0**-12]), mx.array([0.0, 0.0]))
array(7.45058e-09, dtype=float32))");

  m.def(
      "js_div",
      [](nb::handle logits, nb::handle target_logits, nb::handle beta, nb::handle axis,
         nb::handle temperature, nb::handle chunked, nb::handle stream) {
        const Arguments in("js_div", stream);
        return js_div(in.array("logits", logits), in.array("target_logits", target_logits),
                      in.number("beta", beta), to_class_axis(in, axis, chunked),
                      in.operand("temperature", temperature), in.stream());
      },
      arg("logits"), arg("target_logits"), arg("beta") = 0.5, arg("axis") = -1, nb::kw_only(),
      arg("temperature") = 1.0, arg("chunked") = false, arg("stream") = nb::none(),
      nb::sig(
          signature(
              "js_div",
              "logits: ArrayLike, target_logits: ArrayLike, beta: float = 0.5, "
              "axis: int = -1, *, temperature: float | array = 1.0, chunked: bool | int = False")
              .c_str()),
      R"(The generalised Jensen-Shannon divergence, as float32, in two reads.

It is ``beta * KL(t || m) + (1 - beta) * KL(s || m)``, for the softmax ``s`` of
the logits, ``t`` of the target, and ``m = beta * t + (1 - beta) * s``, with
``0 < beta < 1``. ``temperature`` is as in ``kl_div``, and both get gradients. The
result keeps its relative accuracy when the two are nearly equal. It runs from 0
to the binary entropy of ``beta``, which two with no class in common reach.
``chunked`` is as in ``kl_div``.

>>> ax.js_div(mx.array([0.0, -mx.inf]), mx.array([-mx.inf, 0.0]))
array(0.693147, dtype=float32))");

  m.def(
      "cross_entropy",
      [](nb::handle logits, nb::handle targets, nb::handle weights, nb::handle axis,
         nb::handle label_smoothing, nb::handle reduction, nb::handle ignore_index,
         nb::handle chunked, nb::handle stream) {
        const Arguments in("cross_entropy", stream);
        CrossEntropyOptions options = {{},
                                       to_class_axis(in, axis, chunked),
                                       in.number("label_smoothing", label_smoothing),
                                       to_reduction(in, reduction),
                                       to_ignore_index(in, ignore_index)};
        if (!weights.is_none()) options.weights = in.array("weights", weights);
        return cross_entropy(in.array("logits", logits), in.array("targets", targets), options,
                             in.stream());
      },
      arg("logits"), arg("targets"), arg("weights") = nb::none(), arg("axis") = -1,
      arg("label_smoothing") = 0.0, arg("reduction") = "none", nb::kw_only(),
      arg("ignore_index") = nb::none(), arg("chunked") = false, arg("stream") = nb::none(),
      nb::sig(signature("cross_entropy",
                        "logits: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None, "
                        "axis: int = -1, label_smoothing: float = 0.0, reduction: Literal['none', "
                        "'mean', 'sum'] = 'none', *, ignore_index: int | None = None, chunked: "
                        "bool | int = False")
                  .c_str()),
      R"(``mlx.nn.losses.cross_entropy`` in one read of the logits, as float32.

``targets`` are class indices, or in the shape of the logits, probabilities,
which give ``-sum(targets * log_softmax(logits))``. ``weights`` has one weight
for each sample; one of 0 gives 0 and no gradient to its row, whatever the row
and its target hold. So does a target equal to ``ignore_index``, which also does
not count in the mean; that is 0 if none counts. Any other target outside
``[0, classes)`` gives NaN and no gradient. ``chunked`` is as in ``logprobs``.

>>> ax.cross_entropy(mx.zeros((2, 4)), mx.array([3, -100]), ignore_index=-100)
array([1.38629, 0], dtype=float32))");
}

}  // namespace ax::bindings
