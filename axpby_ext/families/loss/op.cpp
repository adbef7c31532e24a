#include "families/loss/op.h"

#include <algorithm>
#include <cmath>

#include "core/checks.h"
#include "core/same_shape.h"
#include "families/arithmetic/arithmetic.h"
#include "families/arithmetic/broadcast.h"
#include "families/arithmetic/reductions.h"
#include "families/loss/chunked.h"
#include "math/softmax.h"
#include "mlx/ops.h"

namespace ax {
namespace {

// Checks the arguments of one call, and moves their class axes to the end.
class Call {
 public:
  Call(const char* op, const mx::array& logits, const ClassAxis& along, mx::Stream stream)
      : op_(op), shape_(logits.shape()), chunk_rows_(along.chunk_rows), stream_(stream) {
    check_real("logits", logits);
    axis_ = check_axis(op, along.axis, logits.ndim());
    if (chunk_rows_ && axis_ + 1 != std::ssize(shape_)) {
      fail(op, "chunked needs the classes on the last axis, got axis ", along.axis,
           " of logits of shape ", describe(shape_), ".");
    }
    if (shape_[axis_] == 0) fail(op, "logits of shape ", describe(shape_), " has no classes.");
    arrays_[Role::logits] = to_last(logits);
  }

  [[nodiscard]] bool has_class_axis(const mx::array& a) const { return a.ndim() == shape_.size(); }

  void add_second(const char* argument, const mx::array& second) {
    check_real(argument, second);
    if (second.shape() != shape_) mismatch(argument, second, describe(shape_));
    arrays_[Role::second] = to_last(second);
  }

  // `other_shape` names the shape that the argument may have with the class axis.
  void add_indices(const char* argument, const mx::array& indices, const char* other_shape) {
    check_input(op_, argument, indices, stream_);
    mx::Shape rows = indices.shape();
    if (has_class_axis(indices)) rows.erase(rows.begin() + axis_);
    if (rows != row_shape()) mismatch(argument, indices, describe(row_shape()) + other_shape);
    if (!mx::issubdtype(indices.dtype(), mx::integer)) {
      fail<TypeError>(op_, argument, " must be integers, got ", indices.dtype(), ".");
    }
    arrays_[Role::indices] = has_class_axis(indices) ? to_last(indices) : indices;
  }

  void check_per_row(const char* argument, const mx::array& a) const {
    check_real(argument, a);
    if (a.shape() != row_shape()) mismatch(argument, a, describe(row_shape()));
  }

  // The settings for a loss at this temperature.
  [[nodiscard]] LossSettings at_temperature(Loss loss, const Operand& temperature) {
    const Operand checked = check_coefficient(op_, "temperature", temperature, stream_);
    const std::optional<double> value = temperature.known_value();
    if (value && std::isnan(math::scale_of(*value))) {
      fail(op_, "temperature must be positive and finite, got ", *value, ".");
    }
    if (checked.array() == nullptr) return {loss, math::scale_of(checked.number())};
    arrays_[Role::temperature] = *checked.array();
    return {loss};
  }

  // The results of `loss` for the arguments. Those are `results` arrays.
  [[nodiscard]] Arrays run(const PerRow& loss, size_t results) const {
    return chunk_rows_ ? over_head(op_, loss, results, arrays_, *chunk_rows_, stream_)
                       : loss(arrays_);
  }

  // The picks if there are indices, and then the summary if it is wanted.
  [[nodiscard]] Arrays read(const LossSettings& settings, bool with_summary) const {
    const auto loss = [settings, with_summary, op = op_, s = stream_](const LossArrays& arrays) {
      const LossArrays results = read_rows(op, settings, arrays, with_summary, s);
      Arrays found;
      for (const Role role : {Role::picks, Role::summary}) {
        if (results[role]) found.push_back(results[role].value());
      }
      return found;
    };
    return run(loss, arrays_[Role::indices] && with_summary ? 2 : 1);
  }

  // The picks, in the shape of the caller's indices.
  [[nodiscard]] mx::array picks_like(const mx::array& indices, const mx::array& picks) const {
    return has_class_axis(indices) ? mx::moveaxis(picks, -1, axis_, stream_) : picks;
  }

 private:
  void check_real(const char* argument, const mx::array& a) const {
    check_input(op_, argument, a, stream_);
    if (a.dtype() == mx::complex64) fail<TypeError>(op_, argument, " must be real, got complex64.");
  }

  [[noreturn]] void mismatch(const char* argument, const mx::array& a,
                             const std::string& right) const {
    fail(op_, argument, " has shape ", describe(a.shape()), ", but for logits of shape ",
         describe(shape_), " and axis ", axis_, " it must be ", right, ".");
  }

  [[nodiscard]] mx::Shape row_shape() const {
    mx::Shape rows = shape_;
    rows.erase(rows.begin() + axis_);
    return rows;
  }

  [[nodiscard]] mx::array to_last(const mx::array& a) const {
    return mx::moveaxis(a, axis_, -1, stream_);
  }

  const char* op_;
  mx::Shape shape_;
  std::optional<int64_t> chunk_rows_;
  mx::Stream stream_;
  int axis_ = 0;
  LossArrays arrays_;
};

mx::array smoothed_cross_entropy(const LossArrays& arrays, double smoothing, mx::Stream s) {
  const LossArrays results =
      read_rows("cross_entropy", {Loss::weighted, 1, smoothing}, arrays, true, s);
  const mx::array& picked = results[Role::picks].value();
  const mx::Dtype dtype = picked.dtype();
  // A target that is out of range gives no gradient by this way either.
  const Arithmetic m(dtype, s);
  const mx::array spread = m.select(m.equal(picked, picked), results[Role::summary].value(), 0.0);
  return axpby(picked, spread, smoothing - 1, 1.0, dtype, s);
}

mx::array cross_entropy_at_indices(Call& call, const mx::array& targets, double smoothing,
                                   mx::Stream s) {
  call.add_indices("targets", targets, ", or for probabilities that of the logits");
  if (smoothing == 0) return call.read({.negated = true}, false)[0];
  const auto loss = [=](const LossArrays& arrays) -> Arrays {
    return {smoothed_cross_entropy(arrays, smoothing, s)};
  };
  return call.run(loss, 1)[0];
}

mx::array is_ignored(const mx::array& indices, int64_t ignore_index, mx::Stream stream) {
  return Arithmetic(mx::float32, stream).equal(indices, mx::array(ignore_index, mx::int64));
}

// Over the rows that are not ignored, and 0 if there are none.
mx::array mean_of(const mx::array& loss, const std::optional<mx::array>& ignored, mx::Stream s) {
  if (!ignored && loss.size() != 0 && has_fixed_shape(loss, s))
    return reduce(Reduction::mean, loss, {}, s)[0];
  const Arithmetic m(loss.dtype(), s);
  const mx::array count =
      reduce(Reduction::sum, ignored ? *ignored : zeros_view(loss, mx::bool_, s),
             {.dtype = loss.dtype(), .map = Map::logical_not}, s)[0];
  return m.divide(reduce(Reduction::sum, loss, {}, s)[0], m.select(count, count, 1.0));
}

}  // namespace

Arrays logprobs(const mx::array& logits, const mx::array& indices, const ClassAxis& along,
                const Operand& temperature, bool with_entropy, std::optional<int64_t> ignore_index,
                mx::Stream stream) {
  Call call("logprobs", logits, along, stream);
  call.add_indices("indices", indices, ", or that with any length on the class axis");
  Arrays found = call.read(call.at_temperature(Loss::entropy, temperature), with_entropy);
  found[0] = call.picks_like(indices, found[0]);
  if (!ignore_index) return found;
  const Arithmetic m(found[0].dtype(), stream);
  const mx::array ignored = is_ignored(indices, *ignore_index, stream);
  found[0] = m.select(ignored, 0.0, found[0]);
  if (with_entropy) {
    const mx::array whole_rows =
        call.has_class_axis(indices)
            ? reduce(Reduction::all, ignored, {.axes = std::vector{along.axis}}, stream)[0]
            : ignored;
    found[1] = m.select(whole_rows, 0.0, found[1]);
  }
  return found;
}

mx::array entropy(const mx::array& logits, const ClassAxis& along, const Operand& temperature,
                  mx::Stream stream) {
  Call call("entropy", logits, along, stream);
  return call.read(call.at_temperature(Loss::entropy, temperature), true)[0];
}

mx::array kl_div(const mx::array& logits, const mx::array& target_logits, const ClassAxis& along,
                 const Operand& temperature, mx::Stream stream) {
  Call call("kl_div", logits, along, stream);
  call.add_second("target_logits", target_logits);
  return call.read(call.at_temperature(Loss::divergence, temperature), true)[0];
}

mx::array js_div(const mx::array& logits, const mx::array& target_logits, double beta,
                 const ClassAxis& along, const Operand& temperature, mx::Stream stream) {
  Call call("js_div", logits, along, stream);
  call.add_second("target_logits", target_logits);
  if (!(beta > 0 && beta < 1)) fail("js_div", "beta must be in (0, 1), got ", beta, ".");
  LossSettings settings = call.at_temperature(Loss::jensen_shannon, temperature);
  settings.beta = beta;
  return call.read(settings, true)[0];
}

mx::array cross_entropy(const mx::array& logits, const mx::array& targets,
                        const CrossEntropyOptions& options, mx::Stream stream) {
  const char* op = "cross_entropy";
  Call call(op, logits, options.along, stream);
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing < 1))
    fail(op, "label_smoothing must be in [0, 1), got ", smoothing, ".");
  const bool probabilities = call.has_class_axis(targets);
  if (probabilities) call.add_second("targets", targets);
  if (probabilities && options.ignore_index) {
    fail(op, "ignore_index is for class indices, but targets has the shape of the logits.");
  }
  mx::array loss = probabilities ? call.read({Loss::weighted, 1, smoothing}, true)[0]
                                 : cross_entropy_at_indices(call, targets, smoothing, stream);
  const Arithmetic m(loss.dtype(), stream);
  std::optional<mx::array> ignored;
  if (options.ignore_index) {
    ignored = is_ignored(targets, *options.ignore_index, stream);
    loss = m.select(*ignored, 0.0, loss);
  }
  if (options.weights) {
    call.check_per_row("weights", *options.weights);
    loss = m.absorbing_product(keep_shape_of(*options.weights, loss, op, "weights", stream), loss);
  }
  if (options.reduction == LossReduction::none) return loss;
  return options.reduction == LossReduction::sum ? reduce(Reduction::sum, loss, {}, stream)[0]
                                                 : mean_of(loss, ignored, stream);
}

}  // namespace ax
