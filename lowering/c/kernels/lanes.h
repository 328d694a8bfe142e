/* Loops that take LANES numbers at a time: four with Helium, and else one.
 *
 * V(op) is an op of integers.h on `lanes`. The compiler of the model reads this file to learn which
 * ops have such a form. `live` is how many numbers are left, of which LANES at most are touched. */
#ifndef TOSAQ_KERNELS_LANES_H
#define TOSAQ_KERNELS_LANES_H

#include "integers.h"

#ifndef USE_HELIUM

#define LANES 1
#define V(op) op
typedef int32_t lanes;

INLINE lanes splat(int32_t x) { return x; }

#define MEMORY_OPS(type, letter)                                                                   \
    INLINE lanes load_##type(const type *from, int live) { return (void)live, *from; }             \
    INLINE void store_##type(type *to, lanes x, int live) { (void)live, *to = (type)x; }

#else

#define LANES 4
#define V(op) op##_x4
typedef int32x4_t lanes;

INLINE lanes splat(int32_t x) { return vdupq_n_s32(x); }

/* GCC folds an offset into a plain load, but not into an intrinsic's. */
typedef lanes MAY_ALIAS __attribute__((aligned(4))) whole_lanes;

#define IS_FULL(live) (__builtin_constant_p(live) && (live) >= LANES)
#define MEMORY_OPS(type, letter)                                                                   \
    INLINE lanes load_##type(const type *from, int live)                                           \
    {                                                                                              \
        if (IS_FULL(live) && sizeof(type) == 4) return *(const whole_lanes *)from;                 \
        if (IS_FULL(live)) return vldr##letter##q_s32(from);                                       \
        return vldr##letter##q_z_s32(from, vctp32q(live));                                         \
    }                                                                                              \
    INLINE void store_##type(type *to, lanes x, int live)                                          \
    {                                                                                              \
        if (IS_FULL(live)) vstr##letter##q_s32(to, x);                                             \
        else vstr##letter##q_p_s32(to, x, vctp32q(live));                                          \
    }

INLINE lanes add_x4(lanes a, lanes b) { return (lanes)vaddq_u32((uint32x4_t)a, (uint32x4_t)b); }
INLINE lanes sub_x4(lanes a, lanes b) { return (lanes)vsubq_u32((uint32x4_t)a, (uint32x4_t)b); }
INLINE lanes mul_x4(lanes a, lanes b) { return (lanes)vmulq_u32((uint32x4_t)a, (uint32x4_t)b); }
INLINE lanes maximum_x4(lanes a, lanes b) { return vmaxq_s32(a, b); }
INLINE lanes minimum_x4(lanes a, lanes b) { return vminq_s32(a, b); }
INLINE lanes absolute_x4(lanes x) { return vabsq_s32(x); }
INLINE lanes clz_x4(lanes x) { return vclzq_s32(x); }
INLINE lanes bitwise_and_x4(lanes a, lanes b) { return vandq_s32(a, b); }
INLINE lanes bitwise_or_x4(lanes a, lanes b) { return vorrq_s32(a, b); }
INLINE lanes bitwise_xor_x4(lanes a, lanes b) { return veorq_s32(a, b); }

/* Truth values are 0 and 1. These need no predicate, on some uses of which GCC 12 crashes. */
INLINE lanes equal_x4(lanes a, lanes b) { return vshrq_n_s32(vclzq_s32(a ^ b), 5); }
INLINE lanes greater_x4(lanes a, lanes b) { return -vshrq_n_s32(vqsubq_s32(b, a), 31); }
INLINE lanes greater_equal_x4(lanes a, lanes b) { return vshrq_n_s32(vqsubq_s32(a, b), 31) + 1; }
INLINE lanes choose_x4(lanes condition, lanes a, lanes b) { return b ^ ((a ^ b) & -condition); }

INLINE lanes clamp_x4(lanes x, int32_t low, int32_t high)
{
    return vminq_s32(vmaxq_s32(x, splat(low)), splat(high));
}

/* Helium shifts to the right by a negative count. */
INLINE lanes shift_left_x4(lanes x, lanes bits) { return vshlq_s32(x, bits); }
INLINE lanes shift_right_x4(lanes x, lanes bits) { return vshlq_s32(x, -bits); }
INLINE lanes shift_right_rounded_x4(lanes x, lanes bits) { return vrshlq_s32(x, -bits); }

INLINE lanes shift_right_unsigned_x4(lanes x, lanes bits)
{
    return (lanes)vshlq_u32((uint32x4_t)x, -bits);
}

INLINE lanes mul_shifted_x4(lanes a, lanes b, int bits)
{
    const lanes low = (lanes)vrshlq_n_u32((uint32x4_t)mul_x4(a, b), -bits);
    return add_x4(vshlq_r_s32(vmulhq_s32(a, b), 32 - bits), low);
}

INLINE lanes table_i8_x4(lanes x, const i8 *table)
{
    return vldrbq_gather_offset_s32(table, (uint32x4_t)vaddq_n_s32(x, 128));
}

INLINE lanes table_i16_x4(lanes x, const i16 *table)
{
    const uint32x4_t index = (uint32x4_t)vaddq_n_s32(vshrq_n_s32(x, 7), 256);
    const lanes below = vldrhq_gather_shifted_offset_s32(table, index);
    const lanes above = vldrhq_gather_shifted_offset_s32(table + 1, index);
    return vmlaq_n_s32((above - below) * vandq_s32(x, splat(127)), below, 128);
}

INLINE lanes scale_up_x4(lanes x, lanes multiplier, lanes left)
{
    return vrmulhq_s32(vshlq_s32(x, left), multiplier);
}

INLINE lanes round_and_add(lanes x, lanes left, int32_t zero)
{
    return zero ? add_x4(vrshlq_s32(x, left), splat(zero)) : vrshlq_s32(x, left);
}

INLINE lanes scale_down_x4(lanes x, lanes multiplier, lanes left, int32_t zero)
{
    return round_and_add(vmulhq_s32(x, multiplier), left, zero);
}

INLINE lanes scale_down_twice_x4(lanes x, lanes multiplier, lanes left, int32_t zero)
{
    return round_and_add(add_x4(vqrdmulhq_s32(x, multiplier), vshrq_n_s32(x, 31)), left, zero);
}

INLINE lanes scale_down_twice_relu_x4(lanes x, lanes multiplier, lanes left, int32_t zero)
{
    return round_and_add(vqrdmulhq_s32(x, multiplier), left, zero);
}

#endif

MEMORY_OPS(i8, b)
MEMORY_OPS(i16, h)
MEMORY_OPS(i32, w)

#endif
