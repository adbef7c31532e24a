#include "families/map/job.h"

#include "core/internals/arrays.h"
#include "families/map/cpu.h"
#include "families/map/gpu.h"
#include "runtime/backend.h"

namespace ax {
namespace {

void copy_into(const mx::array& to, const mx::array& from, const Backend& backend) {
  MapJob job{Program::of(Map::identity, 1), type_of(to), {&from}, {&to}};
  if (is_half(job.domain) || job.domain == Type::b8) job.domain = Type::f32;
  plan_loop(job);
  backend.execute(job);
}

// An input that finds no slot of the walk is copied into the outputs' layout.
void plan(MapJob& job, const Backend& backend) {
  const mx::array& out = *job.outputs[0];
  while (const std::optional<int> left_over = plan_loop(job)) {
    const mx::array*& input = job.inputs[*left_over];
    job.copies.reserve(kMaxInputs);
    mx::array& copy = job.copies.emplace_back(out.shape(), input->dtype(), nullptr, Arrays{});
    internals::make_view(copy, backend.scratch(out.shape(), input->dtype()), out.strides());
    copy_into(copy, *std::exchange(input, &copy), backend);
  }
}

}  // namespace

bool allocate_and_plan(MapJob& job, std::span<mx::array> outputs, std::span<const mx::array> donors,
                       const Backend& backend) {
  if (outputs[0].size() == 0) {
    for (mx::array& out : outputs) backend.allocate(out);
    return false;
  }
  // With no input to follow the outputs are row-major, so that an offset is a position.
  const int followed = job.program.counted_axes ? 0 : job.program.inputs;
  const mx::Strides strides =
      output_strides(outputs[0].shape(), std::span(job.inputs).first(followed));
  for (size_t k = 0; k < outputs.size(); ++k) {
    const auto may_donate = [&](const mx::array& donor) {
      const auto input = std::ranges::find(job.inputs, &donor) - job.inputs.begin();
      return input == kMaxInputs || job.program.reads(static_cast<int>(k), static_cast<int>(input));
    };
    backend.allocate_or_reuse(outputs[k], strides, donors, may_donate);
    job.outputs.at(k) = &outputs[k];
  }
  plan(job, backend);
  return true;
}

void execute(MapJob job, const Backend& backend) {
  plan(job, backend);
  backend.execute(job);
}

mx::array row_major(const mx::array& a, const mx::Shape& shape, mx::Dtype dtype,
                    const Backend& backend) {
  if (a.size() == 0 || (a.shape() == shape && a.dtype() == dtype && a.flags().row_contiguous))
    return a;
  mx::array copy = backend.scratch(shape, dtype);
  copy_into(copy, a, backend);
  return copy;
}

}  // namespace ax
