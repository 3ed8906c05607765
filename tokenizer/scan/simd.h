/* Sixteen bytes at a time, in the compiler's portable vectors. A test gives all ones or zeros. */
#pragma once

#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    SIMD_WIDTH = 16,
    /* Four vectors: a bit for each of these bytes fills a word. */
    STRIDE = 64,
};

/*
 * For a hot loop: all that it calls is inlined, and it has a twin for processors with AVX2. The
 * code that chooses between them runs before ThreadSanitizer has started, and would crash in it.
 */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12 && \
    !defined(__SANITIZE_THREAD__)
#define SIMD_LOOP __attribute__((flatten, target_clones("arch=x86-64-v3", "default")))
#else
#define SIMD_LOOP __attribute__((flatten))
#endif

/* Bytes outside ASCII are negative. */
typedef signed char simd __attribute__((vector_size(SIMD_WIDTH)));

static inline simd simd_at(const char *at)
{
    simd bytes;
    memcpy(&bytes, at, sizeof bytes);
    return bytes;
}

/* Moves `first` to the lowest value, so that one comparison tests both ends. */
static inline simd simd_within(simd bytes, char first, char last)
{
    typedef unsigned char wrapping __attribute__((vector_size(SIMD_WIDTH)));
    return (simd)((wrapping)bytes + (uint8_t)(0x80 - first)) < (int8_t)(last - first - INT8_MAX);
}

static inline simd simd_is_letter(simd bytes, char last)
{
    return simd_within(bytes | 0x20, 'a', last);
}

/* The top bit of each byte. */
static inline uint64_t simd_bits(simd bytes)
{
#ifdef __SSE2__
    return (uint32_t)_mm_movemask_epi8((__m128i)bytes);
#else
    uint64_t bits = 0;
    for (unsigned i = 0; i < SIMD_WIDTH; i++)
        bits |= (uint64_t)(bytes[i] < 0) << i;
    return bits;
#endif
}

/* A bit for each of STRIDE bytes from `at` on, by a test of the vector `bytes`. */
#define STRIDE_BITS(at, test)                                                                 \
    ({                                                                                        \
        uint64_t passed = 0;                                                                  \
        _Pragma("GCC unroll 4") for (unsigned shift = 0; shift < STRIDE; shift += SIMD_WIDTH) \
        {                                                                                     \
            simd bytes = simd_at((at) + shift);                                               \
            passed |= simd_bits(test) << shift;                                               \
        }                                                                                     \
        passed;                                                                               \
    })
