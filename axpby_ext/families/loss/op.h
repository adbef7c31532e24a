// The losses over a class axis. Results are float32, or float64 for float64 input.
#pragma once

#include <optional>

#include "core/operand.h"
#include "core/primitive.h"

namespace ax {

enum class LossReduction : uint8_t { none, mean, sum };

// The log-probabilities, and if asked for, the entropy.
Arrays logprobs(const mx::array& logits, const mx::array& indices, int64_t axis,
                const Operand& temperature, bool with_entropy, std::optional<int64_t> ignore_index,
                mx::Stream stream);

mx::array entropy(const mx::array& logits, int64_t axis, const Operand& temperature,
                  mx::Stream stream);

mx::array kl_div(const mx::array& logits, const mx::array& target_logits, int64_t axis,
                 const Operand& temperature, mx::Stream stream);

mx::array js_div(const mx::array& logits, const mx::array& target_logits, double beta, int64_t axis,
                 const Operand& temperature, mx::Stream stream);

struct CrossEntropyOptions {
  std::optional<mx::array> weights;
  int64_t axis = -1;
  double label_smoothing = 0;
  LossReduction reduction = LossReduction::none;
  std::optional<int64_t> ignore_index;
};

mx::array cross_entropy(const mx::array& logits, const mx::array& targets,
                        const CrossEntropyOptions& options, mx::Stream stream);

}  // namespace ax
