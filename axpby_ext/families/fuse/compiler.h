// Compiles a traced function to a formula on real arrays. What no program can do (a reduction, the
// arithmetic of integers or complex numbers, a new axis) is a node of its own, whose result is a
// new input of the formula.
#pragma once

#include "families/arithmetic/fusion.h"
#include "families/fuse/tracer.h"

namespace ax {

class Compiler {
 public:
  // `arguments` are the first of the fusion's arrays.
  Compiler(const char* op, const char* function, Traced traced, const Arrays& arguments,
           mx::Stream stream);

  [[nodiscard]] Arrays results() const { return fusion_.compute(values_, dtypes_); }

  // If the function is one primitive, of the arguments and of arrays that do not depend on them.
  [[nodiscard]] std::optional<Fusion::Call> one_call() const;

  [[nodiscard]] const Arrays& arrays() const { return fusion_.arrays(); }
  [[nodiscard]] const std::vector<mx::Dtype>& dtypes() const { return dtypes_; }

 private:
  using Value = Formula::Value;
  using Values = std::vector<Value>;

  Value value_of(const mx::array& a);
  Values inputs_of(const mx::array& node);
  mx::array array_of(const mx::array& a);
  Values add_nodes(const Arrays& made);
  Values read(const mx::array& node);
  std::optional<Values> read_as_steps(const mx::array& node);
  std::optional<Values> read_reduction(const mx::array& node);
  Values reduce(const mx::array& node, Value terms, bool truths, ReduceSpec how);
  std::optional<Values> read_as_node(const mx::array& node);
  [[nodiscard]] bool keeps_positions(const mx::array& node) const;
  [[nodiscard]] bool is_only_a_result(const mx::array& node);
  void check_reductions_are_last() const;
  [[noreturn]] void refuse(const std::string& what) const;

  const char* op_;
  const char* function_;
  Traced traced_;
  mx::Stream s_;
  Fusion fusion_;
  std::unordered_map<uintptr_t, Value> by_id_;
  Ids reductions_;
  std::unordered_map<uintptr_t, std::vector<const mx::array*>> readers_;  // null for the caller
  bool has_nodes_ = false;
  Values values_;
  std::vector<mx::Dtype> dtypes_;
};

// Traces a function and compiles it. `name` is the function's, for messages.
Compiler fuse(const char* op, const char* name, const Decomposition& function,
              const Arrays& arguments, mx::Stream stream);

}  // namespace ax
