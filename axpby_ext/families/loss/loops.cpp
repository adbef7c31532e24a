#include "families/loss/loops.h"

#include "runtime/cpu/elements.h"
// Its overloads must precede the functions.
#include "math/loss_gradient.h"

namespace ax::cpu {

// Classes that a lane takes at once. They share the cost of moving the maximum.
constexpr int kLossStep = 8;

// Unnamed, so that the linker cannot give one instruction set another's copy.
namespace {

template <class T, Loss kLoss>
struct LossLoops {
  using V = decltype(load_step(static_cast<const T*>(nullptr)));
  using FirstState = std::conditional_t<has_target(kLoss), math::Divergence<V>,
                                        math::Softmax<V, kLoss == Loss::weighted>>;
  static constexpr bool kIsSecondPass = kLoss == Loss::jensen_shannon;
  using State = std::conditional_t<kIsSecondPass, math::JensenShannon<V>, FirstState>;
  using Given = std::conditional_t<kIsSecondPass, math::Mixture<V>, V>;
  static_assert(sizeof(State) <= kCoefficientFields * sizeof(V));

  // N numbers of some lanes, as a struct of that many.
  template <class S>
  AX_FN S load_fields(const void* fields, int64_t at) {
    math::Batch<V, sizeof(S) / sizeof(V)> batch;
    AX_UNROLL
    for (unsigned i = 0; i < sizeof(S) / sizeof(V); ++i) {
      batch.at[i] = load_step(static_cast<const T*>(fields) + at + i * kPack);
    }
    return __builtin_bit_cast(S, batch);
  }

  template <class S>
  AX_FN void store_fields(void* fields, int64_t at, S state) {
    const auto batch = __builtin_bit_cast(math::Batch<V, sizeof(S) / sizeof(V)>, state);
    AX_UNROLL
    for (unsigned i = 0; i < sizeof(S) / sizeof(V); ++i) {
      store_step(static_cast<T*>(fields) + at + i * kPack, batch.at[i]);
    }
  }

  template <int N>
  AX_FN State step(State state, const void* logits, const void* second, int64_t at) {
    using Batch = math::Batch<V, N>;
    return math::step(state, load_fields<Batch>(logits, at), load_fields<Batch>(second, at), false);
  }

  static void read(void* states, const void* logits, const void* second, int64_t n,
                   const void* given) {
    for (int lane = 0; lane < kPack; lane += kStep<T>) {
      State state = math::start(State{}, load_fields<Given>(given, lane));
      int64_t i = 0;
      for (; i + kLossStep * kPack <= n; i += kLossStep * kPack) {
        state = step<kLossStep>(state, logits, second, lane + i);
      }
      for (; i < n; i += kPack) state = step<1>(state, logits, second, lane + i);
      store_fields(states, lane, state);
    }
  }

  static void merge(void* states, const void* others) {
    for (int lane = 0; lane < kPack; lane += kStep<T>) {
      store_fields(states, lane,
                   math::merge(load_fields<State>(states, lane), load_fields<State>(others, lane)));
    }
  }

  static void finish(const void* states, void* statistics) {
    for (int lane = 0; lane < kPack; lane += kStep<T>) {
      store_fields(statistics, lane, math::finish(load_fields<State>(states, lane)));
    }
  }

  static void gradient(const void* fields, const void* logits, const void* second, void* out,
                       int64_t n, double keep, bool of_second) {
    static_assert(sizeof(math::RowCoefficients<V>) == kCoefficientFields * sizeof(V));
    for (int lane = 0; lane < kPack; lane += kStep<T>) {
      const auto coefs = load_fields<math::RowCoefficients<V>>(fields, lane);
      for (int64_t i = lane; i < n; i += kPack) {
        const V y =
            math::loss_gradient(kLoss, coefs, load_fields<V>(logits, i), load_fields<V>(second, i),
                                of_second, V{} + static_cast<T>(keep), false);
        store_fields(out, i, math::where(math::has_no_cotangent(coefs), V{}, y));
      }
    }
  }

  static void picked_gradient(const void* fields, const void* log_p, double weight, void* own) {
    for (int lane = 0; lane < kPack; lane += kStep<T>) {
      store_fields(own, lane,
                   math::picked_gradient(kLoss, load_fields<math::RowCoefficients<V>>(fields, lane),
                                         load_fields<V>(log_p, lane), V{} + static_cast<T>(weight),
                                         load_fields<V>(own, lane)));
    }
  }

  static LossKernels table() { return {read, merge, finish, gradient, picked_gradient}; }
};

}  // namespace

template <class T>
static LossKernels find_loss_over(Loss loss) {
  if (loss == Loss::entropy) return LossLoops<T, Loss::entropy>::table();
  if (loss == Loss::jensen_shannon) return LossLoops<T, Loss::jensen_shannon>::table();
  return loss == Loss::weighted ? LossLoops<T, Loss::weighted>::table()
                                : LossLoops<T, Loss::divergence>::table();
}

static LossKernels find_loss(Loss loss, Type domain) {
  return domain == Type::f64 ? find_loss_over<double>(loss) : find_loss_over<float>(loss);
}

AX_DEFINE_LOOPS(FindLossKernels, loss_loops) = find_loss;

}  // namespace ax::cpu
