cmake_minimum_required(VERSION 3.24)
project(moe_core LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# Only on Linux is the OpenMP runtime torch's own. Elsewhere a second one beside it can abort the process.
if(NOT APPLE AND NOT WIN32)
  find_package(OpenMP COMPONENTS CXX)
endif()

# One module per instruction set: wide instructions then cannot reach an older CPU through a shared inline function.
function(add_cpu_build name)
  nanobind_add_module(_${name} NOMINSIZE csrc/cpu/module.cpp)
  target_compile_definitions(_${name} PRIVATE MOE_MODULE=_${name})
  target_compile_options(_${name} PRIVATE ${ARGN})
  if(NOT MSVC)
    target_compile_options(_${name} PRIVATE -O3 -fno-math-errno -fno-trapping-math -fopenmp-simd -Wall)
  endif()
  if(OpenMP_CXX_FOUND)
    target_link_libraries(_${name} PRIVATE OpenMP::OpenMP_CXX)
  endif()
  install(TARGETS _${name} LIBRARY DESTINATION moe_core)
endfunction()

add_cpu_build(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  if(MSVC)
    add_cpu_build(avx2 /arch:AVX2)
    add_cpu_build(avx512 /arch:AVX512)
  else()
    add_cpu_build(avx2 -mavx2 -mfma)
    set(AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512)
    add_cpu_build(avx512 ${AVX512})

    include(CheckCXXCompilerFlag)
    check_cxx_compiler_flag(-mavx512bf16 COMPILES_BF16)
    if(COMPILES_BF16)
      add_cpu_build(avx512bf16 ${AVX512} -mavx512bf16 -DMOE_BF16)
    endif()
  endif()
endif()

# Code for sm_80 also runs on sm_86 and sm_89, and the PTX of sm_90 on whatever is newer.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()

# The check also fails for an nvcc that refuses this host compiler, which then costs only the CUDA build.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  nanobind_add_module(_cuda NOMINSIZE csrc/cuda/module.cpp csrc/cuda/attend.cu csrc/cuda/dispatch.cu
                      csrc/cuda/products.cu csrc/cuda/rowwise.cu)
  set_target_properties(_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
  install(TARGETS _cuda LIBRARY DESTINATION moe_core)
elseif("$ENV{MOE_CORE_REQUIRE}" MATCHES "cuda")
  message(FATAL_ERROR "MOE_CORE_REQUIRE names cuda, but no working nvcc was found.")
endif()
