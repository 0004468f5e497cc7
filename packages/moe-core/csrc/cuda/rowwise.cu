// Norm, activation and rotation, with their gradients. References: the files of the same names in ops/.
//
// Each is one kernel where torch launches up to ten, and reads its input once. A block takes one row.
#include "device.cuh"

namespace moe::cuda {
namespace {

// A few rows must still fill several blocks, so wide ones are cut into pieces of this many columns.
constexpr int PIECE = 4 * THREADS;

__global__ void rms_norm_kernel(Reals hidden, Reals weight, float eps, Reals output, Index width) {
  __shared__ float sums[WARPS];
  const Index first = blockIdx.x * width;

  float squares = 0;
  for (Index i = threadIdx.x; i < width; i += THREADS) squares += hidden[first + i] * hidden[first + i];
  squares = warp_sum(squares);
  if (lane() == 0) sums[threadIdx.x / WARP] = squares;
  __syncthreads();

  const float scale = rsqrtf(warp_sum(sums[lane() % WARPS], WARPS) / width + eps);
  for (Index i = threadIdx.x; i < width; i += THREADS) output.set(first + i, hidden[first + i] * scale * weight[i]);
}

// One block per task of rows. Warps first take each row's sums; then a thread takes a column through all the rows.
__global__ void rms_norm_backward_kernel(Reals grad, Reals hidden, Reals weight, float eps, Reals grad_hidden,
                                         float* grad_weights, Index all_rows, Index width) {
  __shared__ float scales[ROWS_PER_TASK], alongs[ROWS_PER_TASK];
  const Index first = blockIdx.x * ROWS_PER_TASK, rows = min(Index{ROWS_PER_TASK}, all_rows - first);

  for (Index row = threadIdx.x / WARP; row < rows; row += WARPS) {
    float squares = 0, along = 0;
    for (Index i = lane(); i < width; i += WARP) {
      const Index element = (first + row) * width + i;
      squares += hidden[element] * hidden[element];
      along += hidden[element] * grad[element] * weight[i];
    }
    const float scale = rsqrtf(warp_sum(squares) / width + eps);
    along = warp_sum(along) * scale / width;
    if (lane() == 0) scales[row] = scale, alongs[row] = along;
  }
  __syncthreads();

  for (Index i = threadIdx.x; i < width; i += THREADS) {
    const float gain = weight[i];
    float grad_gain = 0;
    for (Index row = 0; row < rows; ++row) {
      const Index element = (first + row) * width + i;
      const float normed = hidden[element] * scales[row], incoming = grad[element];
      grad_gain += incoming * normed;
      grad_hidden.set(element, scales[row] * (incoming * gain - alongs[row] * normed));
    }
    grad_weights[blockIdx.x * width + i] = grad_gain;
  }
}

// Calls visit(row, column) for this thread's share of the block's piece.
template <class Visit>
__device__ void for_columns(int width, Visit visit) {
  const int pieces = (width + PIECE - 1) / PIECE, first = blockIdx.x % pieces * PIECE;
  for (int i = first + threadIdx.x; i < min(width, first + PIECE); i += THREADS) visit(Index{blockIdx.x / pieces}, i);
}

Index threads_for(Index rows, Index width) { return rows * blocks_of(width, PIECE) * THREADS; }

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__global__ void activate_kernel(Reals inputs, Reals output, int width, int span) {
  for_columns(width, [&](Index row, int i) {
    const float gate = inputs[row * span + i], up = span > width ? inputs[row * span + width + i] : 1;
    output.set(row * width + i, gate * sigmoid(gate) * up);
  });
}

__global__ void activate_backward_kernel(Reals grad, Reals inputs, Reals grad_inputs, int width, int span) {
  for_columns(width, [&](Index row, int i) {
    const float gate = inputs[row * span + i], up = span > width ? inputs[row * span + width + i] : 1;
    const float incoming = grad[row * width + i], open = sigmoid(gate), silu = gate * open;
    grad_inputs.set(row * span + i, incoming * up * (open + silu * (1 - open)));
    if (span > width) grad_inputs.set(row * span + width + i, incoming * silu);
  });
}

__global__ void rotation_at_kernel(const Index* positions, double base, float* rotation, int half) {
  for_columns(half, [&](Index row, int i) {
    const double angle = positions[row] * pow(base, -static_cast<double>(i) / half);
    rotation[2 * half * row + i] = static_cast<float>(cos(angle));
    rotation[2 * half * row + half + i] = static_cast<float>(sin(angle));
  });
}

// A column is one pair of one head.
__global__ void rotate_kernel(Reals heads, const float* rotation, int turned, float direction, Reals output, int count,
                              int half) {
  for_columns(count * half, [&](Index row, int pair) {
    const int head = pair / half, i = pair % half;
    const Index element = (row * count + head) * 2 * half + i;
    const float cosine = head < turned ? rotation[2 * half * row + i] : 1;
    const float sine = head < turned ? direction * rotation[2 * half * row + half + i] : 0;

    const float x = heads[element], y = heads[element + half];
    output.set(element, x * cosine - y * sine);
    output.set(element + half, y * cosine + x * sine);
  });
}

}  // namespace

void rms_norm(int device, Stream stream, Tensor hidden, Tensor weight, float eps, Tensor output) {
  check_rms_norm(hidden, weight, output);
  launch(device, stream, hidden.shape[0] * THREADS, rms_norm_kernel, Reals(hidden), Reals(weight), eps, Reals(output),
         hidden.shape[1]);
}

void rms_norm_backward(int device, Stream stream, Tensor grad, Tensor hidden, Tensor weight, float eps,
                       Tensor grad_hidden, Tensor grad_weights) {
  check_rms_norm_backward(grad, hidden, weight, grad_hidden, grad_weights);
  launch(device, stream, grad_weights.shape[0] * THREADS, rms_norm_backward_kernel, Reals(grad), Reals(hidden),
         Reals(weight), eps, Reals(grad_hidden), grad_weights.as<float>(), hidden.shape[0], hidden.shape[1]);
}

void activate(int device, Stream stream, Tensor inputs, Tensor output) {
  check_activate(inputs, output);
  launch(device, stream, threads_for(output.shape[0], output.shape[1]), activate_kernel, Reals(inputs), Reals(output),
         output.shape[1], inputs.shape[1]);
}

void activate_backward(int device, Stream stream, Tensor grad, Tensor inputs, Tensor grad_inputs) {
  check_activate_backward(grad, inputs, grad_inputs);
  launch(device, stream, threads_for(grad.shape[0], grad.shape[1]), activate_backward_kernel, Reals(grad),
         Reals(inputs), Reals(grad_inputs), grad.shape[1], inputs.shape[1]);
}

void rotation_at(int device, Stream stream, Tensor positions, double base, Tensor rotation) {
  check_rotation_at(positions, rotation);
  const Index half = rotation.shape[1] / 2;
  launch(device, stream, threads_for(rotation.shape[0], half), rotation_at_kernel, positions.as<Index>(), base,
         rotation.as<float>(), half);
}

void rotate(int device, Stream stream, Tensor heads, Tensor rotation, Index turned, float direction, Tensor output) {
  check_rotate(heads, rotation, turned, output);
  const Index count = heads.shape[1], half = heads.shape[2] / 2;
  launch(device, stream, threads_for(heads.shape[0], count * half), rotate_kernel, Reals(heads), rotation.as<float>(),
         turned, direction, Reals(output), count, half);
}

}  // namespace moe::cuda
