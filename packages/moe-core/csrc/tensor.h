// A contiguous tensor as Python hands it over. The extension never links against torch, so one wheel serves every
// torch version.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <stdexcept>

namespace moe {

using Index = int64_t;

// The order matches DTYPES in ops/extension.py.
enum class Dtype : int { float32, bfloat16, int64, int8 };

// An int8 row ends in its fp32 scale and four spare bytes. This matches TRAILER in ops/int8.py.
constexpr Index INT8_TRAILER = 8;

struct Tensor {
  void* data = nullptr;
  Dtype dtype = Dtype::float32;
  int rank = -1;  // -1 stands for None.
  Index shape[4] = {};

  bool given() const { return rank >= 0; }

  Index size() const {
    Index product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= shape[axis];
    return product;
  }

  bool shaped(std::initializer_list<Index> expected) const {
    if (rank != static_cast<int>(expected.size())) return false;
    const Index* actual = shape;
    for (Index length : expected) {
      if (length != *actual++) return false;
    }
    return true;
  }

  // The numbers in a row.
  Index width() const { return rank > 0 ? shape[rank - 1] - (dtype == Dtype::int8 ? INT8_TRAILER : 0) : 0; }

  bool is_real() const { return dtype == Dtype::float32 || dtype == Dtype::bfloat16; }

  // Whether this holds rows of real numbers, or of int8 ones.
  bool stores(int axes) const { return rank == axes && dtype != Dtype::int64 && width() > 0; }

  bool reals(std::initializer_list<Index> expected) const { return is_real() && shaped(expected); }
  bool floats(std::initializer_list<Index> expected) const { return dtype == Dtype::float32 && shaped(expected); }
  bool indices(std::initializer_list<Index> expected) const { return dtype == Dtype::int64 && shaped(expected); }

  template <class T>
  T* as() const { return static_cast<T*>(data); }
};

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace moe
