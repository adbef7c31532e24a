// The losses over a class axis. Results are float32, or float64 for float64 input.
#pragma once

#include <optional>

#include "core/operand.h"
#include "core/primitive.h"
#include "graph/chunks.h"

namespace ax {

enum class LossReduction : uint8_t { none, mean, sum };

// How a loss goes through the logits.
struct ClassAxis {
  int64_t axis = -1;
  // Empty unless it is chunked. It may be kAutomaticChunks.
  std::optional<int64_t> chunk_rows;
};

// The log-probabilities, and if asked for, the entropy.
Arrays logprobs(const mx::array& logits, const mx::array& indices, const ClassAxis& along,
                const Operand& temperature, bool with_entropy, std::optional<int64_t> ignore_index,
                mx::Stream stream);

mx::array entropy(const mx::array& logits, const ClassAxis& along, const Operand& temperature,
                  mx::Stream stream);

mx::array kl_div(const mx::array& logits, const mx::array& target_logits, const ClassAxis& along,
                 const Operand& temperature, mx::Stream stream);

mx::array js_div(const mx::array& logits, const mx::array& target_logits, double beta,
                 const ClassAxis& along, const Operand& temperature, mx::Stream stream);

struct CrossEntropyOptions {
  std::optional<mx::array> weights;
  ClassAxis along;
  double label_smoothing = 0;
  LossReduction reduction = LossReduction::none;
  std::optional<int64_t> ignore_index;
};

mx::array cross_entropy(const mx::array& logits, const mx::array& targets,
                        const CrossEntropyOptions& options, mx::Stream stream);

}  // namespace ax
