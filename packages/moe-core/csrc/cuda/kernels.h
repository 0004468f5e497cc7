// The CUDA kernels' launchers. They take the CPU kernels' arguments, after the device's index and torch's current
// stream, and neither allocate nor synchronise, so CUDA graphs can capture them.
#pragma once

#include "../tensor.h"

namespace moe::cuda {

using Stream = uintptr_t;

void route(int device, Stream stream, Tensor logits, Tensor probabilities, Tensor weights, Tensor experts);
void permute(int device, Stream stream, Tensor hidden, Tensor slots, Tensor rows);
void combine(int device, Stream stream, Tensor rows, Tensor slots, Tensor weights, Tensor output);
void combine_backward(int device, Stream stream, Tensor grad, Tensor rows, Tensor slots, Tensor weights,
                      Tensor grad_rows, Tensor grad_weights);
void linear(int device, Stream stream, Tensor inputs, Tensor weight, Tensor output);
void expert_linear(int device, Stream stream, Tensor inputs, Tensor weight, Tensor experts, Tensor output);
void attend(int device, Stream stream, Tensor heads, Tensor keys, Tensor values, Tensor lengths, Tensor pinned,
            Index horizon, Index ring, Index segment, Index kept, Tensor output, Tensor partials);
void rms_norm(int device, Stream stream, Tensor hidden, Tensor weight, float eps, Tensor output);
void rms_norm_backward(int device, Stream stream, Tensor grad, Tensor hidden, Tensor weight, float eps,
                       Tensor grad_hidden, Tensor grad_weights);
void activate(int device, Stream stream, Tensor inputs, Tensor output);
void activate_backward(int device, Stream stream, Tensor grad, Tensor inputs, Tensor grad_inputs);
void rotation_at(int device, Stream stream, Tensor positions, double base, Tensor rotation);
void rotate(int device, Stream stream, Tensor heads, Tensor rotation, Index turned, float direction, Tensor output);

}  // namespace moe::cuda
