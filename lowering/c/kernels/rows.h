/* Sums of products for one pixel: a row of `depth` numbers times weights of [channel][depth]. */
#ifndef TOSAQ_KERNELS_ROWS_H
#define TOSAQ_KERNELS_ROWS_H

#include "windows.h"

#ifdef USE_DSP
INLINE int64_t add_products_i64(int64_t sum, int32_t pair, int32_t other)
{
    __asm__("smlald %Q0, %R0, %1, %2" : "+r"(sum) : "r"(pair), "r"(other));
    return sum;
}

INLINE int32_t less_zero_point(int32_t pair, int zero)
{
    const uint32_t zeros = (uint16_t)zero * 0x10001u;
    if (zero) __asm__("ssub16 %0, %1, %2" : "=r"(pair) : "r"(pair), "r"(zeros));
    return pair;
}
#endif

/* For `count` channels, four at most, which share each load of x. */
INLINE void few_sums_i8(const i8 *x, int x_zero, const i8 *w, int w_zero, int depth, int count,
                        i32 *sums)
{
    const int done = fast_part(depth, 1, 4);
    uint32_t total[4] = {0};
#if defined(USE_HELIUM)
    /* sum((x - a)(w - b)) = sum(xw) - a sum(w) - b sum(x) + depth a b */
    int32_t x_total = 0, w_total[4] = {0};
#define ROW_STEP(load)                                                                             \
    const int8x16_t codes = load(x + i);                                                           \
    if (w_zero) x_total = vaddvaq_s8(x_total, codes);                                              \
    UNROLL(4)                                                                                      \
    for (int c = 0; c < count; c++) {                                                              \
        const int8x16_t weights = load(w + c * depth + i);                                         \
        total[c] = (uint32_t)vmladavaq_s8((int32_t)total[c], codes, weights);                      \
        if (x_zero) w_total[c] = vaddvaq_s8(w_total[c], weights);                                  \
    }
#define LOAD_REST(from) vldrbq_z_s8(from, vctp8q(depth % 16))
    for (int i = 0; i < depth / 16 * 16; i += 16) {
        ROW_STEP(vldrbq_s8)
    }
    if (depth % 16) {
        const int i = depth / 16 * 16;
        ROW_STEP(LOAD_REST)
    }
    UNROLL(4)
    for (int c = 0; c < count; c++) {
        total[c] -= (uint32_t)x_zero * (uint32_t)w_total[c];
        total[c] -= (uint32_t)w_zero * (uint32_t)(x_total - depth * x_zero);
    }
#elif defined(USE_DSP)
    UNROLL(4)
    for (int i = 0; i < done; i += 4) {
        const int32_t codes = read_word(x + i);
        const int32_t even = less_zero_point(even_bytes(codes), x_zero);
        const int32_t odd = less_zero_point(odd_bytes(codes), x_zero);
        UNROLL(4)
        for (int c = 0; c < count; c++) {
            const int32_t weights = read_word(w + c * depth + i);
            int32_t sum = (int32_t)total[c];
            sum = add_products(sum, even, less_zero_point(even_bytes(weights), w_zero));
            sum = add_products(sum, odd, less_zero_point(odd_bytes(weights), w_zero));
            total[c] = (uint32_t)sum;
        }
        __asm__ volatile("" ::: "memory"); /* or GCC loads far ahead, and runs out of registers */
    }
#endif
    for (int i = done; i < depth; i++) {
        UNROLL(4)
        for (int c = 0; c < count; c++) {
            total[c] += (uint32_t)((x[i] - x_zero) * (w[c * depth + i] - w_zero));
        }
    }
    UNROLL(4)
    for (int c = 0; c < count; c++) sums[c] = (int32_t)total[c];
}

INLINE void row_sums_i8(const i8 *x, int x_zero, const i8 *w, int w_zero, int depth, int channels,
                        i32 *sums)
{
    for (; channels >= 4; channels -= 4, w += 4 * depth, sums += 4) {
        few_sums_i8(x, x_zero, w, w_zero, depth, 4, sums);
    }
    for (; channels; channels--, w += depth, sums++) {
        few_sums_i8(x, x_zero, w, w_zero, depth, 1, sums);
    }
}

INLINE void row_sums_i16_i8(const i16 *x, const i8 *w, int w_zero, int depth, int channels,
                            i64 *sums)
{
    for (int c = 0; c < channels; c++, w += depth) {
        int64_t total = 0;
        const int done = fast_part(depth, 8, 4);
#if defined(USE_HELIUM)
        UNROLL(4)
        for (int i = 0; i < done; i += 8) {
            int16x8_t weights = vldrbq_s16(w + i);
            if (w_zero) weights = vsubq_n_s16(weights, (int16_t)w_zero);
            total = vmlaldavaq_s16(total, vldrhq_s16(x + i), weights);
        }
#elif defined(USE_DSP)
        UNROLL(4)
        for (int i = 0; i < done; i += 4) {
            const int32_t weights = read_word(w + i);
            const int32_t even = less_zero_point(even_bytes(weights), w_zero);
            const int32_t odd = less_zero_point(odd_bytes(weights), w_zero);
            total = add_products_i64(total, read_word(x + i), lower_halves(even, odd));
            total = add_products_i64(total, read_word(x + i + 2), upper_halves(even, odd));
        }
#endif
        for (int i = done; i < depth; i++) total += (int32_t)x[i] * (w[i] - w_zero);
        sums[c] = total;
    }
}

INLINE void row_sums_i16(const i16 *x, const i16 *w, int depth, int channels, i64 *sums)
{
    for (int c = 0; c < channels; c++, w += depth) {
        int64_t total = 0;
        const int done = fast_part(depth, 8, 2);
#if defined(USE_HELIUM)
        UNROLL(4)
        for (int i = 0; i < done; i += 8) {
            total = vmlaldavaq_s16(total, vldrhq_s16(x + i), vldrhq_s16(w + i));
        }
#elif defined(USE_DSP)
        UNROLL(4)
        for (int i = 0; i < done; i += 2) {
            total = add_products_i64(total, read_word(x + i), read_word(w + i));
        }
#endif
        for (int i = done; i < depth; i++) total += (int32_t)x[i] * w[i];
        sums[c] = total;
    }
}

INLINE void row_sums_f32(const f32 *x, const f32 *w, int depth, int channels, f32 *sums)
{
    for (int c = 0; c < channels; c++, w += depth) {
        float total = 0;
        UNROLL(4)
        for (int i = 0; i < depth; i++) total += x[i] * w[i];
        sums[c] = total;
    }
}

#endif
