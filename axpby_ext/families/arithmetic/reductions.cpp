#include "families/arithmetic/reductions.h"

#include <algorithm>

#include "core/checks.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/broadcast.h"
#include "families/arithmetic/reduce.h"
#include "families/arithmetic/unary.h"
#include "mlx/ops.h"

namespace ax {
namespace {

Axes check_axes(const char* op, const ReduceOptions& options, size_t dimensions) {
  const int rank = static_cast<int>(dimensions);
  if (!options.axes) return last_axes(dimensions);
  Axes axes;
  for (const int64_t axis : *options.axes) {
    const int from_end = check_axis(op, axis, dimensions) - rank;
    if (std::ranges::find(axes, from_end) != axes.end()) {
      fail(op, "axis names axis ", from_end + rank, " more than once. Give each axis once.");
    }
    axes.push_back(from_end);
  }
  std::ranges::sort(axes);
  return axes;
}

// MLX's. Over no axes it leaves a narrow integer as it is.
mx::Dtype usual_dtype(Reduction reduction, mx::Dtype term, const Axes& axes) {
  switch (reduction) {
    case Reduction::sum:
    case Reduction::prod:
      if (!is_integer(type_of(term)) || term.size() >= 4 || axes.empty()) return term;
      return mx::issubdtype(term, mx::unsignedinteger) ? mx::uint32 : mx::int32;
    case Reduction::min:
    case Reduction::max: return term;
    case Reduction::all:
    case Reduction::any: return mx::bool_;
    default: return at_least_float(term);
  }
}

mx::Dtype check_result(const char* op, mx::Dtype usual, const ReduceOptions& options,
                       mx::Stream stream) {
  if (!options.dtype) return usual;
  const mx::Dtype dtype = *options.dtype;
  check_dtype(op, "dtype", dtype, stream);
  if (usual == mx::complex64 ? dtype != usual : !mx::issubdtype(dtype, mx::floating)) {
    fail<TypeError>(op, "dtype must be ",
                    usual == mx::complex64 ? "complex64 for a complex result" : "a float type",
                    ", got ", dtype, ".");
  }
  return dtype;
}

// MLX's own op, for complex terms that we have no reducer for.
mx::array pass_on(Reduction reduction, const mx::array& a, const Axes& axes,
                  const ReduceOptions& options, mx::Stream s) {
  const bool keepdims = options.keepdims;
  const auto ddof = static_cast<int>(std::clamp<int64_t>(options.ddof, INT32_MIN, INT32_MAX));
  try {
    switch (reduction) {
      case Reduction::prod: return mx::prod(a, axes, keepdims, s);
      case Reduction::min: return mx::min(a, axes, keepdims, s);
      case Reduction::max: return mx::max(a, axes, keepdims, s);
      case Reduction::std_dev: return mx::std(a, axes, keepdims, ddof, s);
      case Reduction::logsumexp: return mx::logsumexp(a, axes, keepdims, s);
      default: return mx::var(a, axes, keepdims, ddof, s);
    }
  } catch (const std::invalid_argument& error) {
    fail(name_of(reduction),
         "a is complex64, which goes to MLX's op, and that refuses it: ", error.what());
  }
}

// The results where each has just one term, of their own type. Empty if they still need a reducer.
Arrays of_single_terms(const ReduceSpec& how, const mx::array& a, mx::Stream s) {
  const auto terms = [&] {
    const mx::array x = how.map == Map::identity ? a : unary(how.map, a, s);
    return how.keepdims ? x : drop_axes(x, how.axes, s);
  };
  switch (how.reduction) {
    case Reduction::sum:
    case Reduction::mean:
    case Reduction::prod:
    case Reduction::min:
    case Reduction::max: return {terms()};
    case Reduction::var:
    case Reduction::std_dev: {
      // A mapped term may be finite only until it is rounded to a half type.
      if (how.ddof != 0 || how.map != Map::identity) return {};
      const mx::array x = terms();
      return {axpby(x, x, 1.0, -1.0, how.dtype, s)};
    }
    default: return {};
  }
}

}  // namespace

const char* name_of(Reduction reduction) {
  static constexpr std::array kNames = {"sum",     "mean",      "prod",    "min",    "max",
                                        "all",     "any",       "var",     "std",    "logsumexp",
                                        "moments", "centering", "softmax", "factors"};
  static_assert(kNames.size() == static_cast<size_t>(Reduction::factors) + 1);
  return kNames.at(static_cast<size_t>(reduction));
}

Arrays reduce(Reduction reduction, const mx::array& a, const ReduceOptions& options,
              mx::Stream stream) {
  const char* op = name_of(reduction);
  check_input(op, "a", a, stream);
  if (options.map == Map::negative && a.dtype() == mx::bool_) {
    fail(op, "map is negative, but a is bool, which has no negative. Use logical_not.");
  }
  const Axes axes = check_axes(op, options, a.ndim());
  const mx::Dtype term = unary_dtype(options.map, a.dtype());
  const bool is_ours =
      term != mx::complex64 || reduction == Reduction::sum || reduction == Reduction::mean;

  if (a.dtype() == mx::complex64 && options.map != Map::identity &&
      (!is_ours || !has_kernel(options.map, Type::c64) || term == mx::bool_)) {
    ReduceOptions unmapped = options;
    unmapped.map = Map::identity;
    return reduce(reduction, unary(options.map, a, stream), unmapped, stream);
  }
  if (!is_ours && (reduction == Reduction::all || reduction == Reduction::any)) {
    ReduceOptions negated = options;
    negated.map = Map::logical_not;
    return reduce(reduction, unary(Map::logical_not, a, stream), negated, stream);
  }
  if (!is_ours) {
    const mx::array usual = pass_on(reduction, a, axes, options, stream);
    const mx::array result =
        mx::astype(usual, check_result(op, usual.dtype(), options, stream), stream);
    if (reduction != Reduction::moments) return {result};
    return {reduce(Reduction::mean, a, {options.axes, options.keepdims}, stream)[0], result};
  }
  const mx::Dtype dtype = check_result(op, usual_dtype(reduction, term, axes), options, stream);
  const ReduceSpec how{reduction, axes,        options.keepdims,
                       dtype,     options.map, static_cast<double>(options.ddof)};
  const bool single = std::ranges::all_of(axes, [&](int axis) { return a.shape(axis) == 1; });
  if (single && dtype == term && is_inexact(a) && has_fixed_shape(a, stream)) {
    if (Arrays results = of_single_terms(how, a, stream); !results.empty()) return results;
  }
  return how({a}, stream);
}

mx::array vecdot(const mx::array& a, const mx::array& b, mx::Dtype promoted,
                 const ReduceOptions& options, mx::Stream stream) {
  check_input("vecdot", "a", a, stream);
  check_input("vecdot", "b", b, stream);
  // A Python scalar arrives as a float, whatever it is beside.
  if (!is_integer(type_of(a)) || !is_integer(type_of(b))) promoted = at_least_float(promoted);
  const mx::Shape shape = check_broadcast("vecdot", "a", a.shape(), "b", b.shape());
  const Axes axes = check_axes("vecdot", options, shape.size());
  const mx::Dtype dtype =
      check_result("vecdot", usual_dtype(Reduction::sum, promoted, axes), options, stream);
  return ReduceSpec{Reduction::sum, axes, options.keepdims, dtype, Map::conj_product}({a, b},
                                                                                      stream)[0];
}

}  // namespace ax
