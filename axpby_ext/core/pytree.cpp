#include "core/pytree.h"

namespace ax::bindings {
namespace {

bool is_sequence(nb::handle node) { return PyList_Check(node.ptr()) || PyTuple_Check(node.ptr()); }

bool is_dict(nb::handle node) { return PyDict_Check(node.ptr()); }

// Where a node is: its key, and where its parent is. The root's key is the argument's name.
struct Path {
  const Path* parent;
  nb::handle key;

  [[nodiscard]] std::string text() const {
    if (parent == nullptr) return nb::str(key).c_str();
    return parent->text() + "." + nb::str(key).c_str();
  }
};

// A tree that contains itself raises RecursionError.
struct Depth {
  Depth() {
    if (Py_EnterRecursiveCall(" in a tree") != 0) throw nb::python_error();
  }
  Depth(const Depth&) = delete;
  Depth& operator=(const Depth&) = delete;
  ~Depth() { Py_LeaveRecursiveCall(); }
};

// Calls `f` with each key or index of a dict or a sequence, and the child there.
template <class F>
void for_each_child(nb::handle node, F f) {
  const Depth depth;
  if (PyDict_CheckExact(node.ptr())) {
    for (const auto [key, child] : nb::borrow<nb::dict>(node)) f(key, child);
  } else if (is_dict(node)) {
    for (const nb::handle item : node.attr("items")()) f(nb::object(item[0]), nb::object(item[1]));
  } else {
    for (size_t i = 0; i < nb::len(node); ++i) f(nb::int_(i), nb::object(node[i]));
  }
}

struct Walk {
  const char* op;
  const char* like_argument;
  std::function<void(nb::handle, const Path&)> on_leaf;

  void visit(nb::handle node, nb::handle like, const Path& path) const {
    if (!is_dict(like) && !is_sequence(like)) {
      if (nb::isinstance<mx::array>(node)) return on_leaf(node, path);
      if (is_dict(node) || is_sequence(node)) differ(path, " is a ", nb::inst_name(node).c_str());
      fail<TypeError>(op, path.text(), " must be an array, got ", nb::inst_name(node).c_str(), ".");
    }
    if (!node.is(like)) compare(node, like, path);
    for_each_child(like, [&](nb::handle key, nb::handle child) {
      visit(node.is(like) ? nb::borrow(child) : nb::object(node[key]), child, {&path, key});
    });
  }

  void compare(nb::handle node, nb::handle like, const Path& path) const {
    if (is_dict(like) ? !is_dict(node) : !is_sequence(node))
      differ(path, " is a ", nb::inst_name(node).c_str());
    const auto lacks = [](nb::handle parent, nb::handle key) {
      return is_dict(parent) ? !nb::borrow<nb::dict>(parent).contains(key)
                             : nb::cast<size_t>(key) >= nb::len(parent);
    };
    for_each_child(like, [&](nb::handle key, nb::handle /*child*/) {
      if (lacks(node, key)) differ({&path, key}, " is missing");
    });
    if (nb::len(node) == nb::len(like)) return;
    for_each_child(node, [&](nb::handle key, nb::handle /*child*/) {
      if (lacks(like, key)) differ({&path, key}, " is one too many");
    });
  }

  template <class... Parts>
  [[noreturn]] void differ(const Path& path, const Parts&... parts) const {
    fail(op, path.text(), parts..., ": the tree must have the structure of ", like_argument, ".");
  }
};

nb::object rebuild(nb::handle like, Arrays::iterator& next, Arrays::iterator end) {
  if (is_dict(like)) {
    nb::dict result;
    for_each_child(
        like, [&](nb::handle key, nb::handle child) { result[key] = rebuild(child, next, end); });
    return result;
  }
  if (!is_sequence(like)) {
    if (next == end) throw std::runtime_error("[mlx_axpby] A tree changed during the call.");
    return nb::cast(std::move(*next++));
  }
  nb::list children;
  for_each_child(like, [&](nb::handle /*key*/, nb::handle child) {
    children.append(rebuild(child, next, end));
  });
  if (PyList_CheckExact(like.ptr())) return children;
  return nb::hasattr(like, "_fields") ? like.type()(*children) : like.type()(children);
}

}  // namespace

Leaves flatten(const char* op, const char* argument, nb::handle pytree, const char* like_argument,
               nb::handle like) {
  const auto walk = [=](const std::function<void(nb::handle, const Path&)>& on_leaf) {
    Walk{op, like_argument, on_leaf}.visit(pytree, like, {nullptr, nb::str(argument)});
  };
  Leaves leaves;
  walk([&](nb::handle leaf, const Path& /*path*/) {
    leaves.arrays.push_back(nb::cast<mx::array>(leaf));
  });
  leaves.name = [walk](size_t wanted) {
    std::string name;
    size_t seen = 0;
    walk([&](nb::handle /*leaf*/, const Path& path) {
      if (seen++ == wanted) name = path.text();
    });
    return name;
  };
  return leaves;
}

nb::object unflatten(nb::handle like, Arrays leaves) {
  auto next = leaves.begin();
  return rebuild(like, next, leaves.end());
}

}  // namespace ax::bindings
