// The plan of a loss, forward or backward: rows of classes along the last axis.
#pragma once

#include <algorithm>
#include <limits>

#include "core/dims.h"
#include "core/limits.h"
#include "core/roles.h"
#include "math/loss.h"

namespace ax {

// A GPU splits the rows of a loss until it has this many threadgroups...
AX_LIMIT(min_loss_groups, kFromHardware)
// ...but into no parts shorter than this. The CPU's parts are this long.
AX_LIMIT(min_loss_part, 1 << 14)

// The arrays of a loss. Those before `statistics` have slots in the walk; the others are row-major.
enum class Role : uint8_t {
  logits,
  second,          // target logits, or weights
  indices,         // any number for each row, or one and no class axis
  pick_cotangent,  // in the shape of the indices
  gradient,
  statistics,  // statistics_of(loss) for each row
  picks,       // the log-probabilities at the indices, in their shape
  summary,
  summary_cotangent,
  temperature,  // for each row, if it is no number
  count,
};

constexpr int slot_of(Role role) { return static_cast<int>(role); }

struct LossSettings {
  Loss loss = Loss::entropy;
  double scale = 1;      // of the logits: 1 / temperature, if that is a number
  double smoothing = 0;  // the share of the weight that is spread evenly over the classes
  bool negated = false;  // whether the picks are minus the log-probabilities
  double beta = 0;       // the target's share of a mixture

  bool operator==(const LossSettings&) const = default;
};

// A job with a gradient is a backward pass.
struct LossJob {
  LossSettings settings;
  ByRole<Role, const mx::array*> arrays{};  // null where there is none
  bool of_second = false;                   // whose gradient it is

  // Set by plan_rows.
  Dims rows{};  // in row-major order
  Dim classes{};
  Dim picks{};

  // A class's weight is keep() * second + spread().
  [[nodiscard]] double keep() const { return 1 - settings.smoothing; }
  [[nodiscard]] double spread() const { return settings.smoothing / double(classes.size); }

  // Of the logits' softmax and the target's in a mixture. Rounding never makes one 0.
  template <class T>
  [[nodiscard]] std::array<T, 2> shares() const {
    return {static_cast<T>(1 - settings.beta),
            std::max(static_cast<T>(settings.beta), std::numeric_limits<T>::min())};
  }
};

// The arrays with slots have the shape `rows`, or broadcast to it, and at most one more axis.
void plan_rows(LossJob& job, const mx::Shape& rows);

}  // namespace ax
