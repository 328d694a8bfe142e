/* TOSA's elementwise integer ops, on one number. Every type up to int32 is held in an int32.
 *
 * Where TOSA leaves a result undefined, as on an overflow, these wrap: C's behavior stays defined.
 * A right shift of a negative number is taken to be arithmetic, as it is with every compiler. */
#ifndef TOSAQ_KERNELS_INTEGERS_H
#define TOSAQ_KERNELS_INTEGERS_H

#include "base.h"

INLINE int32_t add(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }
INLINE int32_t sub(int32_t a, int32_t b) { return (int32_t)((uint32_t)a - (uint32_t)b); }
INLINE int32_t mul(int32_t a, int32_t b) { return (int32_t)((uint32_t)a * (uint32_t)b); }
INLINE int64_t add_i64(int64_t a, int64_t b) { return a + b; }
INLINE int64_t mul_i64(int64_t a, int64_t b) { return a * b; }
INLINE int can_divide(int32_t a, int32_t b) { return b != 0 && (a != INT32_MIN || b != -1); }
INLINE int32_t intdiv(int32_t a, int32_t b) { return a / b; }
INLINE int32_t maximum(int32_t a, int32_t b) { return a > b ? a : b; }
INLINE int32_t minimum(int32_t a, int32_t b) { return a < b ? a : b; }
INLINE int32_t absolute(int32_t x) { return x < 0 ? sub(0, x) : x; }
INLINE int32_t bitwise_and(int32_t a, int32_t b) { return a & b; }
INLINE int32_t bitwise_or(int32_t a, int32_t b) { return a | b; }
INLINE int32_t bitwise_xor(int32_t a, int32_t b) { return a ^ b; }
INLINE int32_t equal(int32_t a, int32_t b) { return a == b; }
INLINE int32_t greater(int32_t a, int32_t b) { return a > b; }
INLINE int32_t greater_equal(int32_t a, int32_t b) { return a >= b; }
INLINE int32_t choose(int32_t condition, int32_t a, int32_t b) { return condition ? a : b; }
INLINE int beats(int32_t candidate, int32_t best) { return candidate > best; }

INLINE int32_t clamp(int32_t x, int32_t low, int32_t high)
{
#ifdef USE_DSP
    /* GCC does not find this instruction once it keeps the bounds in registers. */
    if (low == INT8_MIN && high == INT8_MAX) {
        __asm__("ssat %0, #8, %1" : "=r"(x) : "r"(x));
        return x;
    }
    if (low == INT16_MIN && high == INT16_MAX) {
        __asm__("ssat %0, #16, %1" : "=r"(x) : "r"(x));
        return x;
    }
#endif
    return minimum(maximum(x, low), high);
}

INLINE int32_t clz(int32_t x)
{
#ifdef __GNUC__
    return x ? __builtin_clz((uint32_t)x) : 32;
#else
    int32_t zeros = 32;
    for (uint32_t rest = (uint32_t)x; rest; rest >>= 1) zeros--;
    return zeros;
#endif
}

INLINE int32_t shift_left(int32_t x, int32_t bits) { return (int32_t)((uint32_t)x << (bits & 31)); }
INLINE int32_t shift_right(int32_t x, int32_t bits) { return x >> (bits & 31); }

INLINE int32_t shift_right_unsigned(int32_t x, int32_t bits)
{
    return (int32_t)((uint32_t)x >> (bits & 31));
}

/* Adds the last bit that is shifted out. */
INLINE int32_t shift_right_rounded(int32_t x, int32_t bits)
{
    return shift_right(x, bits) + (shift_right(shift_left(x, 1), bits) & 1);
}

/* MUL with a shift from 1 to 31. */
INLINE int32_t mul_shifted(int32_t a, int32_t b, int bits)
{
    return (int32_t)(((int64_t)a * b + ((int64_t)1 << (bits - 1))) >> bits);
}

INLINE int32_t table_i8(int32_t x, const i8 *table) { return table[x + 128]; }

INLINE int32_t table_i16(int32_t x, const i16 *table)
{
    const i16 *entry = table + 256 + (x >> 7);
    return entry[0] * 128 + (entry[1] - entry[0]) * (x & 127);
}

/* RESCALE is (x * multiplier + 2^(shift - 1)) >> shift. Rounding twice adds 2^30 more, away from
 * zero, if the shift is over 31. This is the definition; the forms below are its quick cases. */
INLINE int32_t scale(int64_t x, int32_t multiplier, int32_t shift, int rounds_twice)
{
    uint64_t sum = (uint64_t)x * (uint64_t)(int64_t)multiplier + ((uint64_t)1 << (shift - 1));
    if (rounds_twice && shift > 31) sum += (uint64_t)(x < 0 ? -0x40000000LL : 0x40000000LL);
    return (int32_t)((int64_t)sum >> shift);
}

/* The upper word of x * multiplier + (high, low). */
INLINE int32_t upper_word(int32_t x, int32_t multiplier, int32_t high, uint32_t low)
{
#ifdef USE_DSP
    if (__builtin_constant_p(low) && low == 0) {
        __asm__("smmla %0, %1, %2, %3" : "=r"(high) : "r"(x), "r"(multiplier), "r"(high));
    } else if (__builtin_constant_p(low) && low == 0x80000000u) {
        __asm__("smmlar %0, %1, %2, %3" : "=r"(high) : "r"(x), "r"(multiplier), "r"(high));
    } else {
        __asm__("smlal %0, %1, %2, %3" : "+r"(low), "+r"(high) : "r"(x), "r"(multiplier));
    }
    return high;
#else
    return (int32_t)(((int64_t)x * multiplier + low) >> 32) + high;
#endif
}

/* For a shift of 32 - left, which is 32 at most. TOSA requires x to leave room for `left`. */
INLINE int32_t scale_up(int32_t x, int32_t multiplier, int32_t left)
{
    return upper_word(shift_left(x, left), multiplier, 0, 0x80000000u);
}

/* For a shift of 32 - left, which is over 32. These add a zero point if left >= -22. */
INLINE int32_t scale_down(int32_t x, int32_t multiplier, int32_t left, int32_t zero)
{
    return upper_word(x, multiplier, shift_left(2 * zero + 1, ~left), 0) >> -left;
}

/* Rounds twice, for a shift of 31 - left, which is over 32. */
INLINE int32_t scale_down_twice(int32_t x, int32_t multiplier, int32_t left, int32_t zero)
{
    const uint32_t nudge = ((uint32_t)x & 0x80000000u) | 0x40000000u;
    const int32_t high = shift_left(2 * zero + 1, ~left - 1) + (x >> 31);
    return upper_word(x, multiplier, high, nudge) >> ~left;
}

/* The same for an x under 2^30, where results below zero are clamped: their rounding is moot. */
INLINE int32_t scale_down_twice_relu(int32_t x, int32_t multiplier, int32_t left, int32_t zero)
{
    const int32_t high = shift_left(2 * zero + 1, ~left);
    return upper_word(shift_left(x, 1), multiplier, high, 0x80000000u) >> -left;
}

#endif
