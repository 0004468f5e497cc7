// Numbers and vectors. Every kernel computes in fp32, whatever its tensors hold. Simple loops are left to the
// compiler's vectoriser; `Vec` is for the products, whose register tiling it would not find.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "../tensor.h"

// Loops over registers must be unrolled, or the registers become memory.
#if defined(__GNUC__)
#define MOE_UNROLL _Pragma("GCC unroll 16")
#else
#define MOE_UNROLL
#endif

namespace moe::MOE_MODULE {

using Bfloat16 = uint16_t;

template <class To, class From>
To reinterpret(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline float widen(float value) { return value; }
inline float widen(int8_t value) { return value; }
inline float widen(Bfloat16 value) { return reinterpret<float>(static_cast<uint32_t>(value) << 16); }

// Rounds to nearest, ties to even.
inline Bfloat16 narrow(float value) {
  const uint32_t bits = reinterpret<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return static_cast<Bfloat16>(value != value ? 0x7fc0 : rounded);
}

inline void load(const Tensor& tensor, Index offset, Index count, float* __restrict target) {
  if (tensor.dtype == Dtype::float32) {
    std::memcpy(target, tensor.as<float>() + offset, count * sizeof(float));
    return;
  }
  const Bfloat16* source = tensor.as<Bfloat16>() + offset;
  for (Index i = 0; i < count; ++i) target[i] = widen(source[i]);
}

inline void store(const Tensor& tensor, Index offset, Index count, const float* __restrict source) {
  if (tensor.dtype == Dtype::float32) {
    std::memcpy(tensor.as<float>() + offset, source, count * sizeof(float));
    return;
  }
  Bfloat16* target = tensor.as<Bfloat16>() + offset;
  for (Index i = 0; i < count; ++i) target[i] = narrow(source[i]);
}

inline void load(const Tensor& halves, Index offset, Index count, Bfloat16* target) {
  std::memcpy(target, halves.as<Bfloat16>() + offset, count * sizeof(Bfloat16));
}

inline float scale_of(const int8_t* row, Index width) {
  float scale;
  std::memcpy(&scale, row + width, sizeof scale);
  return scale;
}

// A whole row of any tensor that `stores` them.
inline void load_row(const Tensor& tensor, Index row, float* __restrict target) {
  const Index width = tensor.width();
  if (tensor.is_real()) return load(tensor, row * width, width, target);

  const int8_t* source = tensor.as<int8_t>() + row * (width + INT8_TRAILER);
  const float scale = scale_of(source, width);
  for (Index i = 0; i < width; ++i) target[i] = source[i] * scale;
}

inline void store_row(const Tensor& tensor, Index row, const float* __restrict source) {
  const Index width = tensor.width();
  if (tensor.is_real()) return store(tensor, row * width, width, source);

  float peak = 0;
  for (Index i = 0; i < width; ++i) peak = std::abs(source[i]) <= peak ? peak : std::abs(source[i]);
  const float scale = peak / 127;

  int8_t* target = tensor.as<int8_t>() + row * (width + INT8_TRAILER);
  for (Index i = 0; i < width; ++i) target[i] = static_cast<int8_t>(scale > 0 ? std::lrint(source[i] / scale) : 0);
  std::memcpy(target + width, &scale, sizeof scale);
}

inline float dot(const float* left, const float* right, Index count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (Index i = 0; i < count; ++i) sum += left[i] * right[i];
  return sum;
}

// e^x as 2^n · e^r with |r| ≤ ln(2) / 2 and e^r from its series: within 3e-7, and vectorisable, unlike std::exp.
inline float exponential(float x) {
  x = x < -87.f ? -87.f : x;
  x = x > 88.f ? 88.f : x;

  const float rounder = 12582912.f;  // 1.5 · 2^23: adding it leaves the nearest integer in the low bits.
  const float shifted = x * 1.44269504f + rounder;
  const float n = shifted - rounder;
  const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;

  const float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
  return series * reinterpret<float>((reinterpret<uint32_t>(shifted) + 127) << 23);
}

// In place. Returns the logarithm of the sum of exponentials.
inline float softmax(float* scores, Index count, float sharpness = 1) {
  float peak = -INFINITY, total = 0;
#pragma omp simd reduction(max : peak)
  for (Index i = 0; i < count; ++i) peak = scores[i] > peak ? scores[i] : peak;

#pragma omp simd reduction(+ : total)
  for (Index i = 0; i < count; ++i) {
    scores[i] = exponential((scores[i] - peak) * sharpness);
    total += scores[i];
  }

  const float scale = 1 / total;
  for (Index i = 0; i < count; ++i) scores[i] *= scale;
  return peak * sharpness + std::log(total);
}

#if defined(__AVX512F__)

#ifdef MOE_BF16
// Two bf16 to a lane, which the processor multiplies as they are.
struct Pairs {
  static constexpr int lanes = 32;
  __m512bh value;

  static Pairs load(const Bfloat16* source) { return {(__m512bh)_mm512_loadu_si512(source)}; }
};
#endif

struct Vec {
  static constexpr int lanes = 16, tile_inputs = 4;
  __m512 value;

  static Vec all(float number) { return {_mm512_set1_ps(number)}; }
  static Vec load(const float* source) { return {_mm512_loadu_ps(source)}; }
  static Vec load(const Bfloat16* source) {
    const __m512i wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)));
    return {_mm512_castsi512_ps(_mm512_slli_epi32(wide, 16))};
  }
  static Vec load(const int8_t* source) {
    return {_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source))))};
  }
  void add_product(Vec left, Vec right) { value = _mm512_fmadd_ps(left.value, right.value, value); }
#ifdef MOE_BF16
  void add_product(Pairs left, Pairs right) { value = _mm512_dpbf16_ps(value, left.value, right.value); }
#endif
  void store(float* target) const { _mm512_storeu_ps(target, value); }
};

#elif defined(__AVX2__)

struct Vec {
  static constexpr int lanes = 8, tile_inputs = 2;
  __m256 value;

  static Vec all(float number) { return {_mm256_set1_ps(number)}; }
  static Vec load(const float* source) { return {_mm256_loadu_ps(source)}; }
  static Vec load(const Bfloat16* source) {
    const __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source)));
    return {_mm256_castsi256_ps(_mm256_slli_epi32(wide, 16))};
  }
  static Vec load(const int8_t* source) {
    return {_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(source))))};
  }
  void add_product(Vec left, Vec right) { value = _mm256_fmadd_ps(left.value, right.value, value); }
  void store(float* target) const { _mm256_storeu_ps(target, value); }
};

#else

struct Vec {
  static constexpr int lanes = 4, tile_inputs = 2;
  float value[lanes];

  static Vec all(float number) { return {{number, number, number, number}}; }
  template <class T>
  static Vec load(const T* source) { return {{widen(source[0]), widen(source[1]), widen(source[2]), widen(source[3])}}; }
  void add_product(const Vec& left, const Vec& right) {
#pragma omp simd
    for (int lane = 0; lane < lanes; ++lane) value[lane] += left.value[lane] * right.value[lane];
  }
  void store(float* target) const { std::memcpy(target, value, sizeof value); }
};

#endif

// The vector that inputs of type X are multiplied in.
template <class X>
struct FactorsOf {
  using Type = Vec;
};

#ifdef MOE_BF16
template <>
struct FactorsOf<Bfloat16> {
  using Type = Pairs;
};
#endif

// The sums of four vectors' lanes. Reducing them together shares the shuffles.
inline void sum_lanes(const Vec (&vectors)[4], float* sums) {
#if defined(__AVX512F__)
  const auto woven = [](Vec one, Vec other) {
    return _mm512_add_ps(_mm512_unpacklo_ps(one.value, other.value), _mm512_unpackhi_ps(one.value, other.value));
  };
  const __m512 low = woven(vectors[0], vectors[1]), high = woven(vectors[2], vectors[3]);
  const __m512 quarters = _mm512_add_ps(_mm512_shuffle_ps(low, high, 0x44), _mm512_shuffle_ps(low, high, 0xee));
  const __m256 halves = _mm256_add_ps(_mm512_castps512_ps256(quarters), _mm512_extractf32x8_ps(quarters, 1));
  _mm_storeu_ps(sums, _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1)));
#elif defined(__AVX2__)
  const __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(vectors[0].value, vectors[1].value),
                                       _mm256_hadd_ps(vectors[2].value, vectors[3].value));
  _mm_storeu_ps(sums, _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1)));
#else
  for (int i = 0; i < 4; ++i) {
    const float* lane = vectors[i].value;
    sums[i] = (lane[0] + lane[1]) + (lane[2] + lane[3]);
  }
#endif
}

inline void prefetch([[maybe_unused]] const void* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address);
#endif
}

}  // namespace moe::MOE_MODULE
