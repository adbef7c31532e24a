#include "bindings/module.h"
#include "families/layer/op.h"

namespace ax::bindings {
namespace {

mx::array rope_with_gain(nb::handle a, nb::handle dims, nb::handle traditional, nb::handle base,
                         nb::handle scale, nb::handle offset, nb::handle freqs, double gain,
                         nb::handle stream) {
  const Arguments in("rope", stream);
  const mx::array features = in.array("a", a);
  RopeOptions options = {in.integer("dims", dims),
                         in.flag("traditional", traditional),
                         {},
                         in.number("scale", scale),
                         {},
                         in.maybe_array("freqs", freqs),
                         gain};
  if (!base.is_none()) options.base = in.number("base", base);
  if (nb::isinstance<nb::int_>(offset)) {
    options.offset = in.integer("offset", offset);
  } else {
    options.offset = in.array("offset", offset);
  }
  return rope(features, options, in.stream());
}

}  // namespace

void bind_layer(nb::module_& m) {
  m.def(
      "rms_norm",
      [](nb::handle x, nb::handle weight, nb::handle eps, nb::handle offset, nb::handle stream) {
        const Arguments in("rms_norm", stream);
        const mx::array rows = in.array("x", x);
        return rms_norm(rows, in.maybe_array("weight", weight), in.number("eps", eps),
                        in.number("offset", offset), in.stream());
      },
      arg("x"), arg("weight"), arg("eps"), nb::kw_only(), arg("offset") = 0.0,
      arg("stream") = nb::none(),
      nb::sig(
          signature("rms_norm",
                    "x: ArrayLike, weight: ArrayLike | None, eps: float, *, offset: float = 0.0")
              .c_str()),
      R"(``x / sqrt(mean(x * x) + eps) * (offset + weight)`` along the last axis.

It is ``mx.fast.rms_norm``, computed in float32 and rounded once. ``offset`` is
1 for Gemma, and is added in float32. If ``weight`` is None, nothing scales the
result. The backward pass reads ``x`` and the cotangent once.

>>> ax.rms_norm(mx.array([1.0, -7.0]), mx.array([0.0, 4.0]), 0.0, offset=1)
array([0.2, -7], dtype=float32))");

  m.def(
      "layer_norm",
      [](nb::handle x, nb::handle weight, nb::handle bias, nb::handle eps, nb::handle stream) {
        const Arguments in("layer_norm", stream);
        const mx::array rows = in.array("x", x);
        return layer_norm(rows, in.maybe_array("weight", weight), in.maybe_array("bias", bias),
                          in.number("eps", eps), in.stream());
      },
      arg("x"), arg("weight"), arg("bias"), arg("eps"), nb::kw_only(), arg("stream") = nb::none(),
      nb::sig(
          signature("layer_norm",
                    "x: ArrayLike, weight: ArrayLike | None, bias: ArrayLike | None, eps: float")
              .c_str()),
      R"(``(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`` along the last axis.

It is ``mx.fast.layer_norm``, computed in float32 and rounded once. A large mean
costs no accuracy, in the gradient either. ``weight`` and ``bias`` may be None.

>>> ax.layer_norm(mx.array([1e7, 1e7 + 1]), None, None, 0.0)
array([-1, 1], dtype=float32))");

  m.def(
      "rope",
      [](nb::handle a, nb::handle dims, nb::handle traditional, nb::handle base, nb::handle scale,
         nb::handle offset, nb::handle freqs, nb::handle stream) {
        return rope_with_gain(a, dims, traditional, base, scale, offset, freqs, 1, stream);
      },
      arg("a"), arg("dims"), nb::kw_only(), arg("traditional"), arg("base"), arg("scale"),
      arg("offset"), arg("freqs") = nb::none(), arg("stream") = nb::none(),
      nb::sig(signature("rope",
                        "a: ArrayLike, dims: int, *, traditional: bool, base: float | None, scale: "
                        "float, offset: ArrayLike, freqs: ArrayLike | None = None")
                  .c_str()),
      R"(The rotary position embedding of ``mx.fast.rope``, accurate at any position.

``a`` has the shape ``(batch, ..., positions, features)``. Its first ``dims``
features turn in pairs: ``i`` with ``i + dims / 2``, or if ``traditional``,
``2 * i`` with ``2 * i + 1``. At position ``t`` the angle of pair ``i`` is
``scale * (offset + t) / freqs[i]``. Exactly one of ``base`` and ``freqs`` is
None; with a base, ``freqs[i]`` is ``base ** (2 * i / dims)``. ``offset`` is an
integer, or an array with one, or with one for each sequence of the batch.
``freqs`` has no derivative.

Given the lazy result of ``ax.rms_norm``, transposed or not, it does both in one
pass, and so does its gradient.

>>> a = mx.array([[[1.0, 0.0]]])
>>> ax.rope(a, 2, traditional=False, base=1e4, scale=0.1, offset=1_000_000)
array([[[-0.999361, 0.0357488]]], dtype=float32))");

  m.def("_rope", rope_with_gain, arg("a"), arg("dims"), arg("traditional"), arg("base"),
        arg("scale"), arg("offset"), arg("freqs"), arg("gain"), arg("stream") = nb::none(),
        nb::sig(signature("_rope",
                          "a: ArrayLike, dims: int, traditional: bool, base: float | None, scale: "
                          "float, offset: ArrayLike, freqs: ArrayLike | None, gain: float")
                    .c_str()),
        "``rope``, with the rotated features multiplied by ``gain``.");
}

}  // namespace ax::bindings
