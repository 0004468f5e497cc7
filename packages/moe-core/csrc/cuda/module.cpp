// The CUDA kernels as a Python module. It links the runtime statically, so it imports without a driver.
#include "../caster.h"
#include "kernels.h"

NB_MODULE(_cuda, module) {
  module.def("route", moe::cuda::route);
  module.def("permute", moe::cuda::permute);
  module.def("combine", moe::cuda::combine);
  module.def("combine_backward", moe::cuda::combine_backward);
  module.def("linear", moe::cuda::linear);
  module.def("expert_linear", moe::cuda::expert_linear);
  module.def("attend", moe::cuda::attend);
  module.def("rms_norm", moe::cuda::rms_norm);
  module.def("rms_norm_backward", moe::cuda::rms_norm_backward);
  module.def("activate", moe::cuda::activate);
  module.def("activate_backward", moe::cuda::activate_backward);
  module.def("rotation_at", moe::cuda::rotation_at);
  module.def("rotate", moe::cuda::rotate);
}
