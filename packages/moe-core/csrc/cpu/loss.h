// Cross-entropy of each row of logits. Reference: ops/loss.py.
//
// A row's softmax exists only in L1, where torch keeps three fp32 copies of all the logits.
#pragma once

#include "simd.h"
#include "work.h"

namespace moe::MOE_MODULE {

// This matches conventions.py.
constexpr Index IGNORED_LABEL = -100;

// Calls visit(row, target, logits) with each row's logits in fp32. `per_row` has a number for each.
template <class Visit>
Work for_targets(Tensor logits, Tensor targets, Tensor per_row, Visit visit) {
  const Index rows = logits.shape[0], width = logits.shape[1];
  require(logits.reals({rows, width}) && targets.indices({rows}) && per_row.floats({rows}),
          "cross_entropy: the shapes do not match");

  return for_rows(rows, [=](Index row) {
    const Index target = targets.as<Index>()[row];
    require(target == IGNORED_LABEL || (target >= 0 && target < width), "a label lies outside the vocabulary");
    float* values = scratch(width);
    load(logits, row * width, width, values);
    visit(row, target, values);
  });
}

inline Work cross_entropy(Tensor logits, Tensor targets, Tensor losses) {
  return for_targets(logits, targets, losses, [=](Index row, Index target, float* values) {
    const float own = target < 0 ? 0 : values[target];
    losses.as<float>()[row] = target < 0 ? 0 : softmax(values, logits.shape[1]) - own;
  });
}

inline Work cross_entropy_backward(Tensor logits, Tensor targets, Tensor grad, Tensor grad_logits) {
  const Index width = logits.shape[1];
  require(grad_logits.reals({logits.shape[0], width}), "cross_entropy_backward: the shapes do not match");

  return for_targets(logits, targets, grad, [=](Index row, Index target, float* values) {
    if (target < 0) {
      std::fill_n(values, width, 0.f);
    } else {
      const float incoming = grad.as<float>()[row];
      softmax(values, width);
      values[target] -= 1;
      for (Index i = 0; i < width; ++i) values[i] *= incoming;
    }
    store(grad_logits, row * width, width, values);
  });
}

}  // namespace moe::MOE_MODULE
