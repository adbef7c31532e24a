#include "graph/head.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "core/internals/tracing.h"
#include "graph/nodes.h"
#include "mlx/ops.h"

namespace ax {
namespace {

using graph::Kind;
using graph::kind_of;
using Ids = std::unordered_set<uintptr_t>;

// Bounds the recursion.
constexpr int kMaxDepth = 256;

int width_of(const mx::array& a) { return a.ndim() == 0 ? 1 : a.shape(-1); }

mx::Shape with_width(mx::Shape shape, int width) {
  shape.back() = width;
  return shape;
}

bool is_view(const mx::array& a) {
  const Kind kind = kind_of(a);
  return kind == Kind::broadcast || kind == Kind::reshape || kind == Kind::slice ||
         kind == Kind::selection || kind == Kind::transpose;
}

const mx::array& before_views(const mx::array& a) {
  const mx::array* source = &a;
  while (is_view(*source)) source = source->inputs().data();
  return *source;
}

// Whether the views that lead to `a` repeat what they start from.
bool is_repeated(const mx::array& a) {
  for (const mx::array* view = &a; is_view(*view); view = view->inputs().data()) {
    if (kind_of(*view) == Kind::broadcast) return true;
  }
  return false;
}

// The first array with the same rows in the same order.
const mx::array& before_reshapes(const mx::array& a) {
  const mx::array* first = &a;
  for (const mx::array* each = &a; kind_of(*each) == Kind::reshape;) {
    each = each->inputs().data();
    if (each->ndim() > 0 && each->shape(-1) == width_of(a)) first = each;
  }
  return *first;
}

// A step makes a matrix from earlier steps, or has no op and stands for an input.
struct Step {
  graph::MatrixOp op;
  std::vector<int> operands;  // of an input: its place among them
};

mx::array run(const std::vector<Step>& steps, std::span<const mx::array> inputs, int rows) {
  Arrays values;
  for (const Step& step : steps) {
    Arrays operands;
    for (const int i : step.operands) operands.push_back(step.op ? values[i] : inputs[i]);
    values.push_back(step.op ? step.op(std::move(operands), rows) : operands[0]);
  }
  return values.back();
}

// Walks back from the logits. Views that pick or reorder rows are not replayed: they are carried
// along, and applied to the inputs at which the walk ends.
class HeadWalk {
 public:
  // An operand smaller than its result is an input, unless it depends on one of `known_matmuls`.
  HeadWalk(const mx::array& logits, Ids known_matmuls, mx::Stream stream)
      : classes_(logits.shape(-1)), known_matmuls_(std::move(known_matmuls)), s_(stream) {
    step_for(logits, kNoView, 0);
  }

  [[nodiscard]] const Ids& matmuls() const { return matmuls_; }

  [[nodiscard]] bool met_blocker() const { return head_.blocker.has_value(); }

  // What the walk could not pass, or the op by which an input needs the whole of a replayed matmul.
  [[nodiscard]] std::optional<std::string> blocker() const {
    return met_blocker() ? head_.blocker : reader_of(matmuls_, head_.inputs);
  }

  [[nodiscard]] std::optional<Head> head() const {
    const auto with_rows = std::ranges::find_if(head_.row_axes, std::identity());
    if (!computes_ || with_rows == head_.row_axes.end()) return {};
    Head head = head_;
    head.replay = [steps = steps_, i = with_rows - head_.row_axes.begin()](auto inputs) {
      return run(steps, inputs, inputs[i].shape(0));
    };
    return head;
  }

 private:
  // It takes an array of any width with the rows of `from`, and is followed by the view `next`.
  struct View {
    mx::Shape from;
    std::function<mx::array(const mx::array&)> apply;
    int next;
  };

  static constexpr int kNoView = -1;
  static constexpr int kShared = -2;  // in place of a view, in the key of a shared input

  // Ends the walk, whose steps then mean nothing.
  int block(std::string name) {
    head_.blocker = std::move(name);
    return 0;
  }

  int step_for(const mx::array& reshaped, int view, int depth) {
    if (met_blocker()) return 0;
    const mx::array& a = before_reshapes(reshaped);
    const std::pair key(a.id(), view);
    if (const auto found = steps_by_node_.find(key); found != steps_by_node_.end())
      return found->second;
    const mx::array& source = before_views(a);
    // As an input, a broadcast bias would have a gradient as large as the logits.
    if (kind_of(source) == Kind::given && kind_of(a) != Kind::broadcast) return row_input(a, view);
    // What is repeated is smaller than the logits, and becomes an input however it is made.
    if (kind_of(source) == Kind::opaque && !is_repeated(a)) return block(source.primitive().name());
    if (depth > kMaxDepth) return block("a chain of over 256 operations");
    walked_.insert(a.id());
    return steps_by_node_[key] = walk(a, view, depth + 1);
  }

  int walk(const mx::array& a, int view, int depth) {
    const Arrays& inputs = a.inputs();
    std::vector<int> operands;
    switch (kind_of(a)) {
      case Kind::elementwise:
        for (const mx::array& input : inputs) {
          operands.push_back(input.ndim() == 0 ? shared_input(input)
                                               : operand(input, a, view, depth));
        }
        break;
      case Kind::matmul:
        matmuls_.insert(a.id());
        operands.push_back(row_input(before_reshapes(inputs[0]), view));
        for (size_t i = 1; i < inputs.size(); ++i) {
          operands.push_back(graph::is_addend(a, i) ? operand(inputs[i], a, view, depth)
                                                    : weight(graph::weight_of(a, i)));
        }
        break;
      case Kind::along_rows:
        for (const mx::array& input : inputs) operands.push_back(step_for(input, view, depth));
        break;
      case Kind::broadcast: return operand(inputs[0], a, view, depth);
      case Kind::slice: return walk_slice(a, view, depth);
      case Kind::selection: {
        const auto select = [a, s = s_](const mx::array& x) { return graph::select_rows(a, x, s); };
        return step_for(inputs[0], add({inputs[0].shape(), select, view}), depth);
      }
      case Kind::transpose: return walk_transpose(a, view, depth);
      default: return block(a.primitive().name());
    }
    computes_ = true;
    return add({graph::on_matrices(a), std::move(operands)});
  }

  int walk_slice(const mx::array& a, int view, int depth) {
    const mx::array& source = a.inputs()[0];
    const graph::Window window = graph::window_of(a);
    const auto of_rows = [window, s = s_](const mx::array& x) {
      return graph::Window{with_width(window.start, 0), with_width(window.step, 1),
                           with_width(window.count, x.shape(-1))}
          .of(x, s);
    };
    const auto of_columns = [window, s = s_](const Arrays& x, int rows) {
      return graph::Window{
          {0, window.start.back()}, {1, window.step.back()}, {rows, window.count.back()}}
          .of(x[0], s);
    };
    return add({of_columns, {step_for(source, add({source.shape(), of_rows, view}), depth)}});
  }

  int walk_transpose(const mx::array& a, int view, int depth) {
    const std::vector<int> axes = graph::permutation_of(a);
    if (axes.back() + 1 != std::ssize(axes)) return block("Transpose of the last axis");
    const auto permute = [axes, s = s_](const mx::array& x) { return mx::transpose(x, axes, s); };
    return step_for(a.inputs()[0], add({a.inputs()[0].shape(), permute, view}), depth);
  }

  // `source`, broadcast to the shape of `result`.
  int operand(const mx::array& source, const mx::array& result, int view, int depth) {
    const size_t source_rows = source.size() / width_of(source);
    const bool repeats_rows = source_rows < result.size() / result.shape(-1);
    int step = 0;
    if (source.ndim() == 0 || (repeats_rows && source_rows == 1)) {
      step =
          add({[s = s_](const Arrays& x, int) { return mx::reshape(x[0], {1, width_of(x[0])}, s); },
               {shared_input(source)}});
    } else {
      const auto repeat = [shape = result.shape(), s = s_](const mx::array& x) {
        return mx::broadcast_to(x, with_width(shape, x.shape(-1)), s);
      };
      if (repeats_rows) view = add({source.shape(), repeat, view});
      const bool is_small = repeats_rows || (source.shape(-1) == 1 && classes_ > 1);
      step = is_small && !reader_of(known_matmuls_, {source}) ? row_input(source, view)
                                                              : step_for(source, view, depth);
    }
    const auto spread = [width = result.shape(-1), s = s_](const Arrays& x, int rows) {
      return mx::broadcast_to(x[0], {rows, width}, s);
    };
    return add({spread, {step}});
  }

  // MLX lays out a weight's gradient as the weight is, if it sees the transpose.
  int weight(const mx::array& a) {
    if (kind_of(a) != Kind::transpose) return shared_input(a);
    const auto permute = [axes = graph::permutation_of(a), s = s_](const Arrays& x, int) {
      return mx::transpose(x[0], axes, s);
    };
    return add({permute, {shared_input(a.inputs()[0])}});
  }

  int shared_input(const mx::array& a) { return input({a.id(), kShared}, a, 0); }

  int row_input(const mx::array& a, int view) {
    const int width = a.shape(-1);
    mx::array rows = a;
    for (int i = view; i != kNoView; i = views_[i].next)
      rows = views_[i].apply(mx::reshape(rows, with_width(views_[i].from, width), s_));
    // Flattening may copy, which an array as large as the logits must be spared.
    if (width < classes_ || rows.ndim() == 1)
      rows = mx::reshape(rows, {static_cast<int>(rows.size() / width), width}, s_);
    return input({a.id(), view}, rows, static_cast<int>(rows.ndim()) - 1);
  }

  int input(std::pair<uintptr_t, int> key, const mx::array& a, int row_axes) {
    const auto [entry, is_new] = steps_by_input_.try_emplace(key, steps_.size());
    if (!is_new) return entry->second;
    head_.inputs.push_back(a);
    head_.row_axes.push_back(row_axes);
    return add({nullptr, {static_cast<int>(head_.inputs.size()) - 1}});
  }

  int add(Step step) {
    steps_.push_back(std::move(step));
    return static_cast<int>(steps_.size()) - 1;
  }

  int add(View view) {
    views_.push_back(std::move(view));
    return static_cast<int>(views_.size()) - 1;
  }

  // The first operation off the walk by which `roots` depend on one of `matmuls`, if they do.
  [[nodiscard]] std::optional<std::string> reader_of(const Ids& matmuls,
                                                     const Arrays& roots) const {
    if (matmuls.empty()) return {};
    Ids dependent;
    std::optional<std::string> name;
    const auto depends = [&](const mx::array& a) { return dependent.contains(a.id()); };
    for (const mx::array& node : graph::lazy_nodes(roots)) {
      if (!matmuls.contains(node.id()) && std::ranges::none_of(node.inputs(), depends)) continue;
      if (!walked_.contains(node.id()) && !is_view(node)) return node.primitive().name();
      name = node.primitive().name();
      for (const mx::array& output : node.outputs()) dependent.insert(output.id());
    }
    return name;
  }

  int classes_;
  Ids known_matmuls_;
  mx::Stream s_;
  Head head_;
  std::vector<Step> steps_;
  std::vector<View> views_;
  std::map<std::pair<uintptr_t, int>, int> steps_by_node_;  // and by view
  std::map<std::pair<uintptr_t, int>, int> steps_by_input_;
  Ids walked_;
  Ids matmuls_;
  bool computes_ = false;
};

}  // namespace

Head find_head(const mx::array& logits, mx::Stream stream) {
  const auto whole = [&](std::optional<std::string> blocker) -> Head {
    const mx::array rows = mx::atleast_2d(logits, stream);
    return {{rows}, {static_cast<int>(rows.ndim()) - 1}, nullptr, std::move(blocker)};
  };
  if (!internals::has_fixed_shape(logits, stream) && kind_of(logits) != Kind::given)
    return whole("shapeless compilation");
  if (logits.size() == 0 || logits.ndim() == 0) return whole({});
  HeadWalk walk(logits, {}, stream);
  std::optional<std::string> blocker = walk.blocker();
  if (blocker && !walk.met_blocker()) {
    // What reads the matmul may be a number for each row, such as a logsumexp: replay that too.
    walk = HeadWalk(logits, walk.matmuls(), stream);
    blocker = walk.blocker();
  }
  return blocker ? whole(blocker) : walk.head().value_or(whole({}));
}

}  // namespace ax
