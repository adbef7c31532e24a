// Threads and introspection, and the hooks that `check` and the tests use.
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/module.h"
#include "core/internals/cpu_buffers.h"
#include "core/limits.h"
#include "runtime/cpu/isa.h"
#include "runtime/cpu/pool.h"
#include "runtime/gpu/loader.h"
#include "runtime/gpu/recorder.h"

namespace ax::bindings {
namespace {

void set_num_threads(nb::handle n) {
  if (PyIndex_Check(n.ptr()) == 0 || PyBool_Check(n.ptr())) {
    fail<TypeError>("set_num_threads", "n must be an integer, got ", text_of(nb::inst_name(n)),
                    ".");
  }
  const Py_ssize_t count = PyNumber_AsSsize_t(n.ptr(), nullptr);
  if (count < 1 || count > cpu::kMaxThreads) {
    PyErr_Clear();
    fail("set_num_threads", "n must be from 1 to ", cpu::kMaxThreads, ", got ", text_of(n), ".");
  }
  cpu::set_num_threads(static_cast<int>(count));
}

int64_t& limit(const std::string& name) {
  for (const NamedLimit* each = NamedLimit::first; each != nullptr; each = each->next) {
    if (name == each->name) return *each->value;
  }
  throw nb::key_error(name.c_str());
}

nb::object gpu_name() {
  const char* name = gpu::emulator() != nullptr ? gpu::emulator()->name() : gpu::backend_name();
  return name != nullptr ? nb::object(nb::str(name)) : nb::none();
}

gpu::Launcher& launcher() {
  return gpu::emulator() != nullptr ? *gpu::emulator() : gpu::launcher();
}

nb::dict describe_gpu() {
  const gpu::Hardware hardware = launcher().hardware(mx::Device::gpu);
  nb::dict facts;
  facts["kernels"] = launcher().origin();
  facts["cores"] = hardware.cores;
  facts["core_memory_bytes"] = hardware.core_memory_bytes;
  facts["cache_bytes"] = hardware.cache_bytes;
  return facts;
}

mx::array as_foreign(mx::array view) {
  if (gpu::backend_name() != nullptr) fail("_as_foreign", "It needs MLX's CPU build.");
  view.eval();
  return internals::as_foreign(view);
}

void bind_kernels(nb::module_& m) {
  using Kernel = gpu::Specialisation;
  nb::class_<Kernel>(m, "_Kernel")
      .def_prop_ro("name", &Kernel::name)
      .def_prop_ro("family", [](const Kernel& kernel) { return kernel.entry->family; })
      .def_prop_ro("entry_point", [](const Kernel& kernel) { return kernel.entry->name; })
      .def_ro("constants", &Kernel::constants)
      .def(
          "prepare", [](const Kernel& kernel) { launcher().prepare(kernel, mx::Device::gpu); },
          nb::call_guard<nb::gil_scoped_release>());
  m.def("_start_recording", gpu::start_recording, nb::arg("dry_run"));
  m.def("_stop_recording", gpu::stop_recording);
}

}  // namespace

void bind_runtime(nb::module_& m) {
  m.def("set_num_threads", set_num_threads, arg("n"),
        nb::sig("def set_num_threads(n: int) -> None"),
        "Set the most CPU threads that one op uses. Results do not depend on it.");
  m.def("get_num_threads", cpu::num_threads,
        R"(The most CPU threads that one op uses.

Unless ``set_num_threads`` or ``AXPBY_NUM_THREADS`` has set it, this is the
number of processors that the process may run on.)");

  m.def("_cpu_isa", [] { return cpu::kIsaNames[cpu::chosen_isa()]; });
  m.def("_gpu", gpu_name, nb::sig("def _gpu() -> str | None"));
  m.def("_load_gpu", [] { return launcher().warning(); });
  m.def("_describe_gpu", describe_gpu, nb::sig("def _describe_gpu() -> dict[str, Any]"));
  bind_kernels(m);

  m.def(
      "_has_fixed_shape",
      [](const mx::array& a) { return internals::has_fixed_shape(a, mx::to_stream({})); },
      nb::arg("a"), nb::sig("def _has_fixed_shape(a: array) -> bool"));

  m.def("_emulate_gpu", gpu::emulate, nb::arg("library"));
  m.def("_as_foreign", as_foreign, nb::arg("view"),
        nb::sig("def _as_foreign(view: array) -> array"));
  m.def("_limit", [](const std::string& name) { return limit(name); }, nb::arg("name"));
  m.def(
      "_set_limit", [](const std::string& name, int64_t value) { limit(name) = value; },
      nb::arg("name"), nb::arg("value"));
}

}  // namespace ax::bindings
