/* Depthwise sums for one pixel. `taps` are the offsets of its window's pixels from x, in bytes.
 *
 * Weights are [channel / 8][tap][8]. Integer ones are int16, with no zero point. */
#ifndef TOSAQ_KERNELS_DEPTHWISE_H
#define TOSAQ_KERNELS_DEPTHWISE_H

#include "windows.h"

INLINE int weight_index(int channel, int tap, int count)
{
    return (channel / 8 * count + tap) * 8 + channel % 8;
}

#ifdef USE_DSP
/* Adds the product of one half of a pair, b for bottom or t for top, with one half of another. */
#define ADD_PRODUCT(halves, sum, codes, weights)                                                   \
    __asm__("smla" halves " %0, %1, %2, %3" : "=r"(sum) : "r"(codes), "r"(weights), "r"(sum))

INLINE void four_channels(const i8 *x, const i32 *taps, int count, const i32 *pairs, i32 *sums)
{
    int32_t a = 0, b = 0, c = 0, d = 0;
    UNROLL(9)
    for (int tap = 0; tap < count; tap++, pairs += 4) {
        const int32_t codes = read_word(x + taps[tap]), first = pairs[0], second = pairs[1];
        const int32_t even = even_bytes(codes), odd = odd_bytes(codes);
        ADD_PRODUCT("bb", a, even, first);
        ADD_PRODUCT("bt", b, odd, first);
        ADD_PRODUCT("tb", c, even, second);
        ADD_PRODUCT("tt", d, odd, second);
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}
#endif

#ifdef USE_HELIUM
/* Sums of the even channels and of the odd ones, which the store interleaves. */
#define EIGHT_CHANNELS(load)                                                                       \
    int32x4x2_t total = {{vdupq_n_s32(0), vdupq_n_s32(0)}};                                        \
    UNROLL(9)                                                                                      \
    for (int tap = 0; tap < count; tap++) {                                                        \
        const int16x8_t codes = load, weights = vldrhq_s16(w + c * count + tap * 8);               \
        total.val[0] += vmullbq_int_s16(codes, weights);                                           \
        total.val[1] += vmulltq_int_s16(codes, weights);                                           \
    }                                                                                              \
    vst2q_s32(sums + c, total)
#endif

INLINE void depthwise_sums_i8(const i8 *x, const i32 *taps, int count, const i16 *w, int channels,
                              i32 *sums)
{
    const int done = fast_part(channels, 8, 8);
#if defined(USE_HELIUM)
    for (int c = 0; c < done; c += 8) {
        EIGHT_CHANNELS(vldrbq_s16(x + c + taps[tap]));
    }
#elif defined(USE_DSP)
    for (int c = 0; c < done; c += 8) {
        four_channels(x + c, taps, count, (const i32 *)(w + c * count), sums + c);
        four_channels(x + c + 4, taps, count, (const i32 *)(w + c * count + 4), sums + c + 4);
    }
#endif
    for (int c = done; c < channels; c++) {
        uint32_t total = 0;
        for (int tap = 0; tap < count; tap++) {
            total += (uint32_t)(x[c + taps[tap]] * w[weight_index(c, tap, count)]);
        }
        sums[c] = (int32_t)total;
    }
}

INLINE void depthwise_sums_i16(const i16 *x, const i32 *taps, int count, const i16 *w, int channels,
                               i64 *sums)
{
    for (int c = 0; c < channels; c++) {
        int64_t total = 0;
        for (int tap = 0; tap < count; tap++) {
            total += (int32_t)x[c + taps[tap] / 2] * w[weight_index(c, tap, count)];
        }
        sums[c] = total;
    }
}

INLINE void depthwise_sums_f32(const f32 *x, const i32 *taps, int count, const f32 *w, int channels,
                               f32 *sums)
{
    for (int c = 0; c < channels; c++) {
        float total = 0;
        for (int tap = 0; tap < count; tap++) {
            total += x[c + taps[tap] / 4] * w[weight_index(c, tap, count)];
        }
        sums[c] = total;
    }
}

#endif
