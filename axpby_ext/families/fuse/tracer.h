// Calls a function on placeholders, and finds the graph that it made.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "core/decomposition.h"

namespace ax {

using Ids = std::unordered_set<uintptr_t>;

struct Traced {
  Arrays arguments;
  Arrays results;

  // What the function made, each after its inputs. Any other array was there before.
  Arrays nodes{};

  // The arguments, and the outputs of those nodes that depend on one.
  Ids dependent{};

  // For a Python number that MLX has rounded to a half type, the number in float32.
  std::unordered_map<uintptr_t, mx::array> unrounded{};
};

// What a function throws if it will not take arguments of these types.
struct Refusal : std::exception {
  std::exception_ptr cause = std::current_exception();
};

// While it lives, the function being traced on this thread should make its numbers with `round`.
class KeptNumbers {
 public:
  explicit KeptNumbers(std::unordered_map<uintptr_t, mx::array>& unrounded);
  KeptNumbers(const KeptNumbers&) = delete;
  KeptNumbers& operator=(const KeptNumbers&) = delete;
  ~KeptNumbers();

  static bool are_wanted();

  // The number in a half type, which the trace will know in float32.
  static mx::array round(double number, mx::Dtype dtype);

 private:
  std::unordered_map<uintptr_t, mx::array>& unrounded_;
  Arrays rounded_;  // so that their ids stay theirs
  KeptNumbers* outer_;
};

// It may call `function` again: with float32 in place of half types, and with KeptNumbers.
Traced trace(const Decomposition& function, const Arrays& like);

}  // namespace ax
