#include "bindings/arguments.h"

#include <algorithm>

namespace ax::bindings {
namespace {

bool is_python_real(nb::handle value) {
  return PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr());
}

// NumPy's scalars too.
bool is_real(nb::handle value) {
  return is_python_real(value) ||
         nb::isinstance(value, nb::module_::import_("numbers").attr("Real"));
}

}  // namespace

std::string text_of(nb::handle value) {
  const auto bytes = nb::steal<nb::bytes>(
      PyUnicode_AsEncodedString(nb::str(value).ptr(), "utf-8", "backslashreplace"));
  if (!bytes.is_valid()) throw nb::python_error();
  std::string text(bytes.c_str(), bytes.size());
  std::ranges::replace(text, '\0', ' ');  // it would end a message
  return text;
}

Arguments::Arguments(const char* op, nb::handle stream) : op_(op), stream_(to_stream(stream)) {}

mx::Stream Arguments::to_stream(nb::handle value) const {
  if (value.is_none()) return mx::to_stream({});
  if (nb::isinstance<mx::ThreadLocalStream>(value)) {
    return mx::to_stream(nb::cast<mx::ThreadLocalStream>(value));
  }
  if (nb::isinstance<mx::Stream>(value)) return nb::cast<mx::Stream>(value);
  mx::Device device = mx::Device::cpu;
  if (!nb::try_cast(value, device)) wrong_type("stream", "a stream, a device or None", value);
  if (!mx::is_available(device)) fail(op_, "stream is a device that this MLX does not have.");
  return mx::to_stream(device);
}

void Arguments::wrong_type(const char* name, const char* expected, nb::handle value) const {
  fail<TypeError>(op_, name, " must be ", expected, ", got ", text_of(nb::inst_name(value)), ".");
}

mx::array Arguments::array(const char* name, nb::handle value) const {
  if (nb::isinstance<mx::array>(value)) return nb::cast<mx::array>(value);
  if (value.is_none() || nb::isinstance<nb::str>(value) || nb::isinstance<nb::bytes>(value)) {
    wrong_type(name, "an array or a number", value);
  }
  try {
    return nb::cast<mx::array>(nb::module_::import_("mlx.core").attr("array")(value));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    fail<TypeError>(op_, name, " must be an array or a number, got ", text_of(nb::inst_name(value)),
                    ", which mx.array refuses: ", text_of(error.value()));
  }
}

std::optional<mx::array> Arguments::maybe_array(const char* name, nb::handle value) const {
  if (value.is_none()) return {};
  return array(name, value);
}

double Arguments::number(const char* name, nb::handle value) const {
  if (!is_real(value)) wrong_type(name, "a real number", value);
  const double x = PyFloat_AsDouble(value.ptr());
  if (x == -1 && PyErr_Occurred() != nullptr) {
    if (PyErr_ExceptionMatches(PyExc_OverflowError) == 0) throw nb::python_error();
    PyErr_Clear();
    fail(op_, name, " is too large for a float.");
  }
  return x;
}

int64_t Arguments::integer(const char* name, nb::handle value) const {
  if (PyIndex_Check(value.ptr()) == 0) wrong_type(name, "an integer", value);
  const Py_ssize_t n = PyNumber_AsSsize_t(value.ptr(), nullptr);  // saturates
  if (n == -1 && PyErr_Occurred() != nullptr) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
    wrong_type(name, "an integer", value);
  }
  return n;
}

bool Arguments::flag(const char* name, nb::handle value) const {
  if (!nb::isinstance<nb::bool_>(value)) wrong_type(name, "True or False", value);
  return value.ptr() == Py_True;
}

std::optional<mx::Dtype> Arguments::dtype(const char* name, nb::handle value) const {
  if (value.is_none()) return std::nullopt;
  if (!nb::isinstance<mx::Dtype>(value)) wrong_type(name, "an MLX dtype or None", value);
  return nb::cast<mx::Dtype>(value);
}

Operand Arguments::operand(const char* name, nb::handle value) const {
  if (!nb::isinstance<mx::array>(value) && is_real(value)) return number(name, value);
  return array(name, value);
}

Arguments::Pair Arguments::pair(const char* first_name, nb::handle first, const char* second_name,
                                nb::handle second) const {
  if (is_python_real(first) && !is_python_real(second)) {
    // NOLINTNEXTLINE(readability-suspicious-call-argument)
    Pair swapped = pair(second_name, second, first_name, first);
    return {std::move(swapped.second), std::move(swapped.first), swapped.dtype};
  }
  mx::array a = is_python_real(first) ? mx::array(number(first_name, first), mx::float32)
                                      : array(first_name, first);
  if (is_python_real(second)) {
    const mx::Dtype dtype = a.dtype();
    const mx::Dtype precision = dtype == mx::float64 ? mx::float64 : mx::float32;
    return {std::move(a), mx::array(number(second_name, second), precision), dtype};
  }
  mx::array b = array(second_name, second);
  const mx::Dtype dtype = mx::promote_types(a.dtype(), b.dtype());
  return {std::move(a), std::move(b), dtype};
}

std::string signature(const std::string& name, const std::string& parameters,
                      const std::string& result) {
  const char* keywords = parameters.find('*') == std::string::npos ? ", *" : "";
  return "def " + name + "(" + parameters + keywords + ", stream: StreamOrDevice = None) -> " +
         result;
}

}  // namespace ax::bindings
