// Shape and dtype checks for the kernels that have both a CPU and a CUDA build.
#pragma once

#include "tensor.h"
#include "window.h"

namespace moe {

inline Index blocks_of(Index count, Index block) { return (count + block - 1) / block; }

// This matches _ROWS_PER_TASK in ops/norm.py.
constexpr Index ROWS_PER_TASK = 64;

inline void check_route(Tensor logits, Tensor probabilities, Tensor weights, Tensor experts) {
  const Index tokens = logits.shape[0], count = logits.shape[1], chosen = experts.shape[1];
  require(logits.floats({tokens, count}) && probabilities.floats({tokens, count}), "route: logits must be fp32");
  require(weights.floats({tokens, chosen}) && experts.indices({tokens, chosen}), "route: outputs do not match");
  require(chosen >= 1 && chosen <= count, "route: cannot choose that many experts");
}

inline void check_permute(Tensor hidden, Tensor slots, Tensor rows) {
  const Index tokens = hidden.shape[0], width = hidden.shape[1];
  require(hidden.reals({tokens, width}) && slots.indices({tokens, slots.shape[1]}), "permute: slots do not match");
  require(rows.shaped({rows.shape[0], width}) && rows.dtype == hidden.dtype, "permute: rows do not match");
}

inline void check_combine(Tensor rows, Tensor slots, Tensor weights, Tensor output) {
  const Index tokens = output.shape[0], width = output.shape[1], chosen = weights.shape[1];
  require(output.reals({tokens, width}) && rows.reals({rows.shape[0], width}), "combine: rows do not match");
  require(weights.floats({tokens, chosen}), "combine: weights must be fp32, one row per token");
  require(slots.given() ? slots.indices({tokens, chosen}) : rows.shape[0] == tokens * chosen,
          "combine: slots do not match");
}

inline void check_combine_backward(Tensor grad, Tensor rows, Tensor slots, Tensor weights, Tensor grad_rows,
                                   Tensor grad_weights) {
  check_combine(rows, slots, weights, grad);
  check_combine(grad_rows, slots, grad_weights, grad);
  require(grad_rows.size() == rows.size() && grad_weights.size() == weights.size(), "combine: gradients do not match");
}

inline void check_linear(Tensor inputs, Tensor weight, Tensor output) {
  const Index count = inputs.shape[0], height = weight.shape[0], width = weight.width();
  require(weight.stores(2) && inputs.reals({count, width}) && output.reals({count, height}),
          "linear: the shapes do not match");
}

inline void check_expert_linear(Tensor inputs, Tensor weight, Tensor experts, Tensor output) {
  const Index pairs = experts.size(), outputs = weight.shape[1], width = weight.width();
  require(weight.stores(3), "expert_linear: weight must be [experts, out, in]");
  require(experts.indices({experts.shape[0], experts.shape[1]}), "expert_linear: experts must be [tokens, chosen]");
  require(inputs.reals({experts.shape[0], width}) || inputs.reals({pairs, width}), "expert_linear: wrong input shape");
  require(output.reals({pairs, outputs}), "expert_linear: wrong output shape");
}

inline void check_attend(Tensor heads, Tensor keys, Tensor values, Tensor positions, Tensor pinned, Window window,
                         Tensor output) {
  const Index rows = keys.shape[0], groups = keys.shape[1], capacity = keys.shape[2], size = keys.width();
  const Index tokens = output.shape[0], queries = output.shape[1];
  require(keys.stores(4) && values.shaped({rows, groups, capacity, keys.shape[3]}) && keys.dtype == values.dtype,
          "attend: keys and values do not match");
  require(groups > 0 && queries % groups == 0 && output.reals({tokens, queries, size}) &&
              heads.reals({tokens, queries + 2 * groups, size}), "attend: heads do not match the memory");
  require(positions.indices({tokens}) && pinned.indices({rows}), "attend: positions and prefixes must be int64");
  require(window.kept >= 1 && window.kept <= window.segment, "attend: a segment keeps from one to all of its tokens");
  require(window.horizon >= 0 && window.ring >= 0 && window.ring <= capacity &&
              window.horizon <= window.ring - window.segment, "attend: the horizon does not fit the memory");
}

inline void check_rms_norm(Tensor hidden, Tensor weight, Tensor output) {
  const Index rows = hidden.shape[0], width = hidden.shape[1];
  require(hidden.reals({rows, width}) && weight.reals({width}) && output.reals({rows, width}),
          "rms_norm: the shapes do not match");
}

// `grad_weights` arrives zeroed, with one row per task for the caller to add up.
inline void check_rms_norm_backward(Tensor grad, Tensor hidden, Tensor weight, Tensor grad_hidden, Tensor grad_weights) {
  check_rms_norm(hidden, weight, grad);
  check_rms_norm(hidden, weight, grad_hidden);
  require(grad_weights.floats({blocks_of(hidden.shape[0], ROWS_PER_TASK), hidden.shape[1]}),
          "rms_norm_backward: the shapes do not match");
}

// A row twice as wide as its output is [gate, up], for SwiGLU; otherwise this is plain SiLU.
inline void check_activate(Tensor inputs, Tensor output) {
  const Index rows = output.shape[0], width = output.shape[1];
  require(output.reals({rows, width}) && (inputs.reals({rows, width}) || inputs.reals({rows, 2 * width})),
          "activate: the shapes do not match");
}

inline void check_activate_backward(Tensor grad, Tensor inputs, Tensor grad_inputs) {
  check_activate(inputs, grad);
  require(grad_inputs.reals({inputs.shape[0], inputs.shape[1]}), "activate_backward: the shapes do not match");
}

inline void check_rotation_at(Tensor positions, Tensor rotation) {
  const Index rows = rotation.shape[0], half = rotation.shape[1] / 2;
  require(positions.indices({rows}) && rotation.floats({rows, 2 * half}), "rotation_at: the shapes do not match");
}

inline void check_rotate(Tensor heads, Tensor rotation, Index turned, Tensor output) {
  const Index rows = heads.shape[0], count = heads.shape[1], size = heads.shape[2];
  require(heads.reals({rows, count, size}) && output.reals({rows, count, size}) && rotation.floats({rows, size}) &&
              size % 2 == 0 && turned <= count, "rotate: the shapes do not match");
}

}  // namespace moe
