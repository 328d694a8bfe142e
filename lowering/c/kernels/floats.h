/* TOSA's elementwise float32 ops, in the steps of its pseudocode. A NaN propagates. */
#ifndef TOSAQ_KERNELS_FLOATS_H
#define TOSAQ_KERNELS_FLOATS_H

#include <math.h>

#include "base.h"

INLINE float add_f32(float a, float b) { return a + b; }
INLINE float sub_f32(float a, float b) { return a - b; }
INLINE float divide_f32(float a, float b) { return a / b; }
INLINE float maximum_f32(float a, float b) { return a > b || isnan(a) ? a : b; }
INLINE float minimum_f32(float a, float b) { return a < b || isnan(a) ? a : b; }
INLINE float negate_f32(float x) { return -x; }
INLINE float reciprocal_f32(float x) { return 1 / x; }
INLINE float rsqrt_f32(float x) { return 1 / sqrtf(x); }
INLINE float pow_f32(float a, float b) { return expf(b * logf(a)); }
INLINE float sigmoid_f32(float x) { return 1 / (1 + expf(-x)); }
INLINE float choose_f32(int32_t condition, float a, float b) { return condition ? a : b; }
INLINE int32_t equal_f32(float a, float b) { return a == b; }
INLINE int32_t greater_f32(float a, float b) { return a > b; }
INLINE int32_t greater_equal_f32(float a, float b) { return a >= b; }
INLINE float to_float(int32_t x) { return (float)x; }

/* A compiler may not fuse a volatile product with a sum, which would leave out its rounding. */
INLINE float mul_f32(float a, float b)
{
    volatile float product = a * b;
    return product;
}

INLINE int beats_f32(float candidate, float best)
{
    return candidate > best || (isnan(candidate) && !isnan(best));
}

INLINE float tanh_f32(float x)
{
    const float decay = expf(-2 * x);
    return isinf(decay) ? -1 : (1 - decay) / (1 + decay);
}

/* Rounds halves to even, and saturates. */
INLINE int32_t to_integer(float x, int32_t low, int32_t high)
{
    if (isnan(x)) return 0;
    return x <= (float)low ? low : x >= (float)high ? high : (int32_t)rintf(x);
}

#endif
