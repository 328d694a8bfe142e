/* Depthwise sums for one pixel. `taps` are the offsets of its window's pixels from x, in bytes.
 *
 * Weights come in groups of 8 channels. A group is [pair of taps][8][2], and then [8] for an odd
 * tap. Integer ones are int16, with no zero point. */
#ifndef TOSAQ_KERNELS_DEPTHWISE_H
#define TOSAQ_KERNELS_DEPTHWISE_H

#include "windows.h"

INLINE int weight_index(int channel, int tap, int count)
{
    const int within_pair = tap < (count & -2) ? channel % 8 * 2 + tap % 2 : channel % 8;
    return (channel / 8 * count + (tap & -2)) * 8 + within_pair;
}

#if defined(USE_HELIUM)

/* q0 holds the sums of the even channels, and q1 those of the odd ones. A load that widens takes
 * its address from one of the eight low registers. */
#define LOAD_CODES(offset)                                                                         \
    "add %[from], %[x], %[" #offset "]\n"                                                          \
    ".if %c[width] == 1\nvldrb.s16 q4, [%[from]]\n.else\nvldrh.16 q4, [%[from]]\n.endif\n"
#define SET_PRODUCTS(offset, weights)                                                              \
    LOAD_CODES(offset) "vmullb.s16 q0, q4, " #weights "\nvmullt.s16 q1, q4, " #weights "\n"
#define ADD_PRODUCTS(offset, weights)                                                              \
    LOAD_CODES(offset) "vmullb.s16 q5, q4, " #weights "\nvadd.i32 q0, q0, q5\n"                    \
                       "vmullt.s16 q5, q4, " #weights "\nvadd.i32 q1, q1, q5\n"
#define TWO_TAPS(products, access, tap)                                                            \
    __asm__ volatile("vld20.16 {q2, q3}, [%[w]]\n"                                                 \
                     "vld21.16 {q2, q3}, [%[w]]!\n" products(a, q2) ADD_PRODUCTS(b, q3)            \
                     : access(even), access(odd), [w] "+r"(w), [from] "=&l"(from)                  \
                     : [x] "r"(x), [width] "i"(width), [a] "r"(offsets[tap]),                      \
                       [b] "r"(offsets[tap + 1])                                                   \
                     : "q2", "q3", "q4", "q5", "memory")
#define ONE_TAP(products, access, tap)                                                             \
    __asm__ volatile("vldrh.16 q2, [%[w]], #16\n" products(a, q2)                                  \
                     : access(even), access(odd), [w] "+r"(w), [from] "=&l"(from)                  \
                     : [x] "r"(x), [width] "i"(width), [a] "r"(offsets[tap])                       \
                     : "q2", "q4", "q5", "memory")

/* Takes `some` of the taps, nine at most, whose offsets then stay in registers. */
INLINE void some_taps(const i8 *x, int width, const i32 *taps, int some, int count, const i16 *w,
                      int channels, i32 *sums)
{
    int32_t offsets[10] = {0}, from;
    UNROLL(9)
    for (int tap = 0; tap < some; tap++) offsets[tap] = taps[tap];
    for (int groups = channels / 8; groups; groups--, x += 8 * width, w += 8 * (count - some)) {
        register int32x4_t even __asm__("q0"), odd __asm__("q1");
        if (some < count) {
            __asm__ volatile("vld20.32 {q0, q1}, [%2]\nvld21.32 {q0, q1}, [%2]"
                             : "=w"(even), "=w"(odd) : "r"(sums) : "memory");
        } else if (some == 1) {
            ONE_TAP(SET_PRODUCTS, "=w", 0);
        } else {
            TWO_TAPS(SET_PRODUCTS, "=w", 0);
        }
        UNROLL(4)
        for (int tap = some < count ? 0 : 2; tap + 1 < some; tap += 2) {
            TWO_TAPS(ADD_PRODUCTS, "+w", tap);
        }
        if (some % 2 && count > 1) ONE_TAP(ADD_PRODUCTS, "+w", some - 1);
        __asm__ volatile("vst20.32 {q0, q1}, [%0]\nvst21.32 {q0, q1}, [%0]!"
                         : "+r"(sums) : "w"(even), "w"(odd) : "memory");
    }
}

INLINE void groups_of_8(const i8 *x, int width, const i32 *taps, int count, const i16 *w,
                        int channels, i32 *sums)
{
    const int early = count > 9 ? (count - 2) / 8 * 8 : 0;
    if (early) fill_run((i8 *)sums, 0, 4 * channels);
    for (int tap = 0; tap < early; tap += 8) {
        some_taps(x, width, taps + tap, 8, count, w + 8 * tap, channels, sums);
    }
    some_taps(x, width, taps + early, count - early, count, w + 8 * early, channels, sums);
}

#elif defined(USE_DSP)

/* Pairs up each channel's codes of two taps: 8 products in 15 instructions. */
#define SET_PRODUCTS(sum, codes, weights) "smuad %[" #sum "], %[" #codes "], %[" #weights "]\n"
#define ADD_PRODUCTS(sum, codes, weights)                                                          \
    "smlad %[" #sum "], %[" #codes "], %[" #weights "], %[" #sum "]\n"
#define TWO_TAPS(products, access)                                                                 \
    __asm__ volatile("ldrd %[u], %[v], [%[taps]], #8\n"                                            \
                     "ldr %[u], [%[x], %[u]]\n"                                                    \
                     "ldr %[v], [%[x], %[v]]\n"                                                    \
                     "pkhbt %[q], %[u], %[v], lsl #16\n"                                           \
                     "pkhtb %[p], %[v], %[u], asr #16\n"                                           \
                     "ldrd %[u], %[v], [%[w]], #32\n"                                              \
                     "sxtb16 %[r], %[q]\n"                                                         \
                     "sxtb16 %[q], %[q], ror #8\n"                                                 \
                     products(a, r, u) products(b, q, v)                                           \
                     "ldrd %[u], %[v], [%[w], #-24]\n"                                             \
                     "sxtb16 %[r], %[p]\n"                                                         \
                     "sxtb16 %[p], %[p], ror #8\n"                                                 \
                     products(c, r, u) products(d, p, v)                                           \
                     : [a] access(a), [b] access(b), [c] access(c), [d] access(d), [w] "+r"(w),    \
                       [taps] "+r"(taps), [p] "=&r"(p), [q] "=&r"(q), [r] "=&r"(r), [u] "=&r"(u),  \
                       [v] "=&r"(v)                                                                \
                     : [x] "r"(x)                                                                  \
                     : "memory")

/* Adds the product of one half of a pair, b for bottom or t for top, with one half of another. */
#define ADD_PRODUCT(halves, sum, codes, weights)                                                   \
    __asm__("smla" halves " %0, %1, %2, %3" : "=r"(sum) : "r"(codes), "r"(weights), "r"(sum))

/* The first or the second `half` of a group. */
INLINE void four_channels(const i8 *x, const i32 *taps, int count, const i16 *w, int half, i32 *sums)
{
    int32_t a = 0, b = 0, c = 0, d = 0, p, q, r, u, v;
    w += 8 * half;
    if (count > 1) TWO_TAPS(SET_PRODUCTS, "=&r");
    UNROLL(3)
    for (int pair = 1; pair < count / 2; pair++) TWO_TAPS(ADD_PRODUCTS, "+r");
    if (count % 2) {
        const i32 *pairs = (const i32 *)(w - 4 * half);
        const int32_t codes = read_word(x + *taps);
        const int32_t even = even_bytes(codes), odd = odd_bytes(codes);
        ADD_PRODUCT("bb", a, even, pairs[0]);
        ADD_PRODUCT("bt", b, odd, pairs[0]);
        ADD_PRODUCT("tb", c, even, pairs[1]);
        ADD_PRODUCT("tt", d, odd, pairs[1]);
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

/* Of int16 codes. `pair` says which of a group's four. */
INLINE void two_channels(const i8 *x, const i32 *taps, int count, const i16 *w, int pair, i32 *sums)
{
    const i32 *weights = (const i32 *)w + 2 * pair;
    int32_t a = 0, b = 0;
    UNROLL(4)
    for (int left = count / 2; left; left--, taps += 2, weights += 8) {
        const int32_t first = read_word(x + taps[0]), second = read_word(x + taps[1]);
        a = add_products(a, lower_halves(first, second), weights[0]);
        b = add_products(b, upper_halves(first, second), weights[1]);
    }
    if (count % 2) {
        const int32_t codes = read_word(x + *taps);
        ADD_PRODUCT("bb", a, codes, weights[-pair]);
        ADD_PRODUCT("tt", b, codes, weights[-pair]);
    }
    sums[0] = a, sums[1] = b;
}

INLINE void groups_of_8(const i8 *x, int width, const i32 *taps, int count, const i16 *w,
                        int channels, i32 *sums)
{
    for (const i32 *end = sums + channels; sums < end; x += 8 * width, w += 8 * count, sums += 8) {
        if (width == 1) {
            four_channels(x, taps, count, w, 0, sums);
            four_channels(x + 4, taps, count, w, 1, sums + 4);
        } else {
            for (int i = 0; i < 4; i++) two_channels(x + 4 * i, taps, count, w, i, sums + 2 * i);
        }
    }
}

#endif

/* Of int8 or int16 codes, which take `width` bytes each. */
INLINE void depthwise_sums_i32(const i8 *x, int width, const i32 *taps, int count, const i16 *w,
                               int channels, i32 *sums)
{
    const int done = fast_part(channels, 8, 8);
#if defined(USE_HELIUM) || defined(USE_DSP)
    if (done) groups_of_8(x, width, taps, count, w, done, sums);
#endif
    for (int c = done; c < channels; c++) {
        uint32_t total = 0;
        for (int tap = 0; tap < count; tap++) {
            total += (uint32_t)(code_at(x + taps[tap], c, width) * w[weight_index(c, tap, count)]);
        }
        sums[c] = (int32_t)total;
    }
}

INLINE void depthwise_sums_i64(const i8 *x, const i32 *taps, int count, const i16 *w, int channels,
                               i64 *sums)
{
    for (int c = 0; c < channels; c++) {
        int64_t total = 0;
        for (int tap = 0; tap < count; tap++) {
            total += code_at(x + taps[tap], c, 2) * w[weight_index(c, tap, count)];
        }
        sums[c] = total;
    }
}

INLINE void depthwise_sums_f32(const i8 *x, const i32 *taps, int count, const f32 *w, int channels,
                               f32 *sums)
{
    for (int c = 0; c < channels; c++) {
        float total = 0;
        for (int tap = 0; tap < count; tap++) {
            total += ((const f32 *)(x + taps[tap]))[c] * w[weight_index(c, tap, count)];
        }
        sums[c] = total;
    }
}

#endif
