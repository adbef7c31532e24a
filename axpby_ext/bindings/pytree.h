// Trees as mlx.utils has them: any nesting of dicts, lists and tuples, with arrays for leaves.
#pragma once

#include "bindings/arguments.h"
#include "core/leaves.h"

namespace ax::bindings {

// The structure is read once and held, so Python code that runs meanwhile cannot change it.
class Pytree {
 public:
  Pytree(const char* op, const char* argument, nb::handle root);

  // In order. This must outlive the result, which finds their names in it.
  [[nodiscard]] Leaves leaves() const;

  // The same, in the order of those of `like`. The two must have one structure, but for containers
  // with no arrays in them: a tree that was saved and loaded has lost those.
  [[nodiscard]] Leaves leaves_like(const Pytree& like) const;

  // A tree with this structure, and these leaves.
  [[nodiscard]] nb::object with_leaves(Arrays leaves) const;

 private:
  enum class Kind : uint8_t { leaf, dict, sequence };

  // They are listed in preorder, so a node's descendants follow it up to `end`.
  struct Node {
    nb::object object;
    nb::object key;  // or index, in its parent. The root's is the argument's name.
    size_t parent;
    Kind kind;
    size_t end = 0;
    bool has_arrays = false;
  };

  void read(nb::object object, nb::object key, size_t parent, int depth);
  void match(size_t node, const Pytree& like, size_t wanted, std::vector<size_t>& found) const;
  nb::object rebuild(size_t node, Arrays::iterator& next) const;
  [[nodiscard]] Leaves leaves_at(std::vector<size_t> nodes) const;
  [[nodiscard]] std::string path(size_t node) const;

  const char* op_;
  std::vector<Node> nodes_;
};

}  // namespace ax::bindings
