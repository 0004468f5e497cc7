// The CPU kernels as a Python module, compiled once per instruction set under the name MOE_MODULE.
#include <nanobind/ndarray.h>

#include "../caster.h"
#include "attend.h"
#include "dispatch.h"
#include "draw.h"
#include "loss.h"
#include "products.h"
#include "rowwise.h"
#include "tiled.h"

namespace nb = nanobind;
namespace cpu = moe::MOE_MODULE;

// The extra level expands MOE_MODULE before NB_MODULE pastes it into a symbol.
#define DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

DEFINE_MODULE(MOE_MODULE, module) {
  nb::class_<cpu::Work>(module, "Work")
      .def(nb::init<>())
      .def("extend", &cpu::Work::extend)
      .def("run", &cpu::Work::run, nb::call_guard<nb::gil_scoped_release>());

  module.def("route", cpu::route);
  module.def("permute", cpu::permute);
  module.def("combine", cpu::combine);
  module.def("combine_backward", cpu::combine_backward);
  module.def("linear", cpu::linear);
  module.def("expert_linear", cpu::expert_linear);
  module.def("attend", cpu::attend);
  module.def("place", cpu::place);
  module.def("rms_norm", cpu::rms_norm);
  module.def("rms_norm_backward", cpu::rms_norm_backward);
  module.def("activate", cpu::activate);
  module.def("activate_backward", cpu::activate_backward);
  module.def("cross_entropy", cpu::cross_entropy);
  module.def("cross_entropy_backward", cpu::cross_entropy_backward);
  module.def("rotation_at", cpu::rotation_at);
  module.def("rotate", cpu::rotate);
  module.def("embed", cpu::embed);
  module.def("add", cpu::add);
  module.def("convert", cpu::convert);
  module.def("increment", cpu::increment);

  using Logits = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  module.def("draw", [](Logits logits, float temperature, double top_p, moe::Index top_k, double uniform) {
    return cpu::draw(logits.data(), logits.size(), temperature, top_p, top_k, uniform);
  });

#ifdef MOE_BF16
  module.def("attend_tiles", cpu::attend_tiles);
  module.def("attend_tiles_backward", cpu::attend_tiles_backward);
#endif
}
