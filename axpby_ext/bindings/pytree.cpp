#include "bindings/pytree.h"

namespace ax::bindings {
namespace {

// Python's own limit can be raised beyond what the stack holds.
constexpr int kMaxDepth = 1000;

}  // namespace

Pytree::Pytree(const char* op, const char* argument, nb::handle root) : op_(op) {
  read(nb::borrow(root), nb::str(argument), 0, 0);
}

void Pytree::read(nb::object object, nb::object key, size_t parent, int depth) {
  const nb::handle it = object;
  const Kind kind = PyDict_Check(it.ptr())                              ? Kind::dict
                    : PyList_Check(it.ptr()) || PyTuple_Check(it.ptr()) ? Kind::sequence
                                                                        : Kind::leaf;
  const size_t node = nodes_.size();
  nodes_.push_back({std::move(object), std::move(key), parent, kind});
  if (depth > kMaxDepth) {
    PyErr_Format(PyExc_RecursionError, "[%s] %s contains itself, or is more than %d levels deep.",
                 op_, path(0).c_str(), kMaxDepth);
    throw nb::python_error();
  }
  if (kind == Kind::dict) {
    for (const nb::handle item : nb::tuple(it.attr("items")()))
      read(item[1], item[0], node, depth + 1);
  } else if (kind == Kind::sequence) {
    for (size_t i = 0, n = nb::len(it); i < n; ++i) read(it[i], nb::int_(i), node, depth + 1);
  } else if (nb::isinstance<mx::array>(it)) {
    for (size_t up = node; !nodes_[up].has_arrays; up = nodes_[up].parent)
      nodes_[up].has_arrays = true;
  } else {
    fail<TypeError>(op_, path(node), " must be an array, got ", text_of(nb::inst_name(it)), ".");
  }
  nodes_[node].end = nodes_.size();
}

std::string Pytree::path(size_t node) const {
  const std::string key = text_of(nodes_[node].key);
  return node == 0 ? key : path(nodes_[node].parent) + "." + key;
}

Leaves Pytree::leaves_at(std::vector<size_t> nodes) const {
  Arrays arrays;
  arrays.reserve(nodes.size());
  for (const size_t node : nodes) arrays.push_back(nb::cast<mx::array>(nodes_[node].object));
  return {std::move(arrays), [this, nodes = std::move(nodes)](size_t i) { return path(nodes[i]); }};
}

Leaves Pytree::leaves() const {
  std::vector<size_t> found;
  for (size_t node = 0; node < nodes_.size(); ++node) {
    if (nodes_[node].kind == Kind::leaf) found.push_back(node);
  }
  return leaves_at(std::move(found));
}

Leaves Pytree::leaves_like(const Pytree& like) const {
  std::vector<size_t> found;
  match(0, like, 0, found);
  return leaves_at(std::move(found));
}

void Pytree::match(size_t node, const Pytree& like, size_t wanted,
                   std::vector<size_t>& found) const {
  const auto differ = [&](const auto&... parts) {
    fail(op_, parts..., ": the tree must have the structure of ", like.path(0), ".");
  };
  const Node& ours = nodes_[node];
  const Node& theirs = like.nodes_[wanted];
  if (!ours.has_arrays && !theirs.has_arrays) return;
  if (ours.kind != theirs.kind) differ(path(node), " is a ", text_of(nb::inst_name(ours.object)));
  if (ours.kind == Kind::leaf) return found.push_back(node);

  nb::dict unmatched;
  for (size_t child = node + 1; child < ours.end; child = nodes_[child].end) {
    unmatched[nodes_[child].key] = child;
  }
  const nb::object take = unmatched.attr("pop");
  for (size_t child = wanted + 1; child < theirs.end; child = like.nodes_[child].end) {
    const Node& sought = like.nodes_[child];
    if (const nb::object partner = take(sought.key, nb::none()); !partner.is_none()) {
      match(nb::cast<size_t>(partner), like, child, found);
    } else if (sought.has_arrays) {
      differ(path(node), ".", text_of(sought.key), " is missing");
    }
  }
  for (const nb::handle extra : unmatched.values()) {
    const auto child = nb::cast<size_t>(extra);
    if (nodes_[child].has_arrays) differ(path(child), " is one too many");
  }
}

nb::object Pytree::with_leaves(Arrays leaves) const {
  auto next = leaves.begin();
  return rebuild(0, next);
}

nb::object Pytree::rebuild(size_t node, Arrays::iterator& next) const {
  const Node& like = nodes_[node];
  if (like.kind == Kind::leaf) return nb::cast(std::move(*next++));
  if (like.kind == Kind::dict) {
    nb::dict entries;
    for (size_t child = node + 1; child < like.end; child = nodes_[child].end) {
      entries[nodes_[child].key] = rebuild(child, next);
    }
    return entries;
  }
  nb::list children;
  for (size_t child = node + 1; child < like.end; child = nodes_[child].end) {
    children.append(rebuild(child, next));
  }
  if (PyList_CheckExact(like.object.ptr())) return children;
  const nb::object type = nb::borrow(like.object.type());
  return nb::hasattr(like.object, "_fields") ? type(*children) : type(children);
}

}  // namespace ax::bindings
