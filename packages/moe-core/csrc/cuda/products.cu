// Products of a weight matrix with a few inputs, for dense layers and for experts. References: ops/products.py.
//
// Decoding is bound by reading the weights, so each lane asks for several times 16 bytes before it uses any.
#include "device.cuh"

namespace moe::cuda {
namespace {

constexpr int IN_FLIGHT = 4;

// One warp per output. Neighbouring warps take the same row for different pairs, so pairs that share an expert find
// its weights in cache. Without `experts`, there is one matrix.
template <class Input, class Weight, bool Packed>
__global__ void product_kernel(const Input* inputs, const Weight* weight, const Index* experts, Reals output,
                               Index pairs, Index pairs_per_input, Index count, Index height, Index width) {
  if (global_warp() >= pairs * height) return;
  const Index pair = global_warp() % pairs, row = global_warp() / pairs, expert = experts ? experts[pair] : 0;

  float sum = 0;
  if (expert >= 0 && expert < count) {
    weight += (expert * height + row) * width;
    inputs += pair / pairs_per_input * width;

    for (Index first = 8 * lane(); first < width; first += 8 * WARP * IN_FLIGHT) {
      Eight<Weight> left[IN_FLIGHT];
      Eight<Input> right[IN_FLIGHT];
#pragma unroll
      for (int n = 0; n < IN_FLIGHT; ++n) {
        const Index column = first + 8 * WARP * n;
        left[n] = load_eight<Packed>(weight + column, width - column);
        right[n] = load_eight<Packed>(inputs + column, width - column);
      }
#pragma unroll
      for (int i = 0; i < 8 * IN_FLIGHT; ++i) sum += left[i / 8][i % 8] * right[i / 8][i % 8];
    }
  }

  sum = warp_sum(sum);
  if (lane() == 0) output.set(pair * height + row, sum);
}

void multiply(int device, Stream stream, Tensor inputs, Tensor weight, const Index* experts, Index count, Tensor output) {
  const Index pairs = output.shape[0], height = output.shape[1];
  require(weight.is_real(), "int8 weights have no CUDA kernel");
  if (pairs == 0) return;

  with_type(inputs, [&](auto input) {
    with_type(weight, [&](auto element) {
      using Input = decltype(input);
      using Weight = decltype(element);
      const auto kernel = is_packed(inputs) && is_packed(weight) ? product_kernel<Input, Weight, true>
                                                                 : product_kernel<Input, Weight, false>;
      launch(device, stream, output.size() * WARP, kernel, inputs.as<Input>(), weight.as<Weight>(), experts,
             Reals(output), pairs, pairs / inputs.shape[0], count, height, inputs.shape[1]);
    });
  });
}

}  // namespace

void linear(int device, Stream stream, Tensor inputs, Tensor weight, Tensor output) {
  check_linear(inputs, weight, output);
  multiply(device, stream, inputs, weight, nullptr, 1, output);
}

void expert_linear(int device, Stream stream, Tensor inputs, Tensor weight, Tensor experts, Tensor output) {
  check_expert_linear(inputs, weight, experts, output);
  multiply(device, stream, inputs, weight, experts.as<Index>(), weight.shape[0], output);
}

}  // namespace moe::cuda
