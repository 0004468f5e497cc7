// Turns Python's (address, dtype, *shape) into a Tensor.
#pragma once

#include <nanobind/nanobind.h>

#include "tensor.h"

namespace nanobind::detail {

template <>
struct type_caster<moe::Tensor> {
  NB_TYPE_CASTER(moe::Tensor, const_name("tuple"))

  // An absent tensor arrives as the empty tuple.
  template <class Flags>
  bool from_python(handle source, Flags, cleanup_list*) noexcept {
    if (!isinstance<nanobind::tuple>(source)) return false;
    const size_t fields = len(source);
    value = moe::Tensor{};
    if (fields == 0) return true;
    if (fields < 2 || fields > 6) return false;

    uintptr_t address = 0;
    int dtype = 0;
    if (!try_cast(source[0], address) || !try_cast(source[1], dtype)) return false;
    value.data = reinterpret_cast<void*>(address);
    value.dtype = static_cast<moe::Dtype>(dtype);
    value.rank = static_cast<int>(fields) - 2;

    for (int axis = 0; axis < value.rank; ++axis) {
      if (!try_cast(source[axis + 2], value.shape[axis])) return false;
    }
    return true;
  }
};

}  // namespace nanobind::detail
