/* int8 convolutions, four pixels at a time, so that each weight is loaded once for all four.
 *
 * The pixels' windows are first packed into `patches`, in the order that the processor's inner loop
 * reads them. Weights are [channel][depth] on every processor: the depth is padded with zeros to a
 * multiple of 4, the channels to a multiple of 2, and 16 bytes may be read past their end. */
#ifndef TOSAQ_KERNELS_TILES_H
#define TOSAQ_KERNELS_TILES_H

#include "windows.h"

#define TILE 4

#if defined(USE_HELIUM)

/* Patches are [depth / 16][pixel][16], and end in zeros that cancel the next channel's weights. */
#define PACK_STEP 16

INLINE void pack(i8 *patches, int pixel, int place, const i8 *from, int count)
{
    i8 *to = patches + place * TILE + pixel * 16;
    UNROLL(6)
    for (; count >= 16; count -= 16, from += 16, to += 16 * TILE) vstrbq_s8(to, vldrbq_s8(from));
    if (count) vstrbq_s8(to, vldrbq_z_s8(from, vctp8q(count)));
}

/* 128 products in 14 instructions. Only even registers can hold a sum, and this takes all eight. */
#define TILE_STEP(op, access)                                                                      \
    __asm__ volatile("vldrb.8 q0, [%[w]], #16\n"                                                   \
                     "vldrb.8 q2, [%[x]], #64\n" op " %[a0], q0, q2\n"                             \
                     "vldrb.8 q1, [%[v]], #16\n" op " %[b0], q1, q2\n"                             \
                     "vldrb.8 q2, [%[x], #-48]\n" op " %[a1], q0, q2\n"                            \
                     "vldrb.8 q3, [%[x], #-32]\n" op " %[b1], q1, q2\n"                            \
                     "vldrb.8 q2, [%[x], #-16]\n" op " %[a2], q0, q3\n"                            \
                     op " %[b2], q1, q3\n" op " %[a3], q0, q2\n" op " %[b3], q1, q2"               \
                     : [a0] access(a0), [b0] access(b0), [a1] access(a1), [b1] access(b1),         \
                       [a2] access(a2), [b2] access(b2), [a3] access(a3), [b3] access(b3),         \
                       [x] "+r"(x), [w] "+r"(w), [v] "+r"(v)                                       \
                     :                                                                             \
                     : "q0", "q1", "q2", "q3", "memory")

INLINE void tile_sums(const i8 *patches, const i8 *weights, int depth, int channels, i32 *sums,
                      int row)
{
    const int steps = (depth + 15) / 16;
    for (const i32 *end = sums + channels; sums < end; sums += 2, weights += 2 * depth) {
        register int32_t a0 __asm__("r0"), b0 __asm__("r2"), a1 __asm__("r4"), b1 __asm__("r6");
        register int32_t a2 __asm__("r8"), b2 __asm__("r10"), a3 __asm__("r12"), b3 __asm__("lr");
        const i8 *x = patches, *w = weights, *v = weights + depth;
        TILE_STEP("vmladav.s8", "=&r");
        UNROLL(8)
        for (int step = 1; step < steps; step++) TILE_STEP("vmladava.s8", "+r");
        sums[0] = a0, sums[1] = b0;
        sums[row] = a1, sums[row + 1] = b1;
        sums[2 * row] = a2, sums[2 * row + 1] = b2;
        sums[3 * row] = a3, sums[3 * row + 1] = b3;
    }
}

#elif defined(USE_DSP)

/* Patches are pairs of int16, as [depth / 4][even or odd][pixel]. */
#define PACK_STEP 4

INLINE void pack(i8 *patches, int pixel, int place, const i8 *from, int count)
{
    i32 *to = (i32 *)patches + place * 2 + pixel;
    UNROLL(4)
    for (int i = 0; i < count; i += 4, to += 2 * TILE) {
        const int32_t word = read_word(from + i);
        to[0] = even_bytes(word), to[TILE] = odd_bytes(word);
    }
}

/* 16 products in 13 instructions. */
#define FIRST_PRODUCTS(sum, pair) "smuad %[" #sum "], " #pair ", %[even]\n"
#define MORE_PRODUCTS(sum, pair) "smlad %[" #sum "], " #pair ", %[even], %[" #sum "]\n"
#define TILE_STEP(products, access)                                                                \
    __asm__ volatile("ldr %[odd], [%[w]], #4\n"                                                    \
                     "ldm %[x]!, {r3-r6}\n"                                                        \
                     "sxtb16 %[even], %[odd]\n"                                                    \
                     "sxtb16 %[odd], %[odd], ror #8\n"                                             \
                     products(a, r3) products(b, r4) products(c, r5) products(d, r6)               \
                     "ldm %[x]!, {r3-r6}\n"                                                        \
                     "smlad %[a], r3, %[odd], %[a]\n"                                              \
                     "smlad %[b], r4, %[odd], %[b]\n"                                              \
                     "smlad %[c], r5, %[odd], %[c]\n"                                              \
                     "smlad %[d], r6, %[odd], %[d]"                                                \
                     : [a] access(a), [b] access(b), [c] access(c), [d] access(d), [x] "+r"(x),    \
                       [w] "+r"(weights), [even] "=&r"(even), [odd] "=&r"(odd)                     \
                     :                                                                             \
                     : "r3", "r4", "r5", "r6", "memory")

INLINE void tile_sums(const i8 *patches, const i8 *weights, int depth, int channels, i32 *sums,
                      int row)
{
    for (const i32 *end = sums + channels; sums < end; sums++) {
        const i8 *x = patches;
        int32_t a, b, c, d, even, odd;
        TILE_STEP(FIRST_PRODUCTS, "=&r");
        UNROLL(8)
        for (int step = 1; step < depth / 4; step++) TILE_STEP(MORE_PRODUCTS, "+r");
        sums[0] = a, sums[row] = b, sums[2 * row] = c, sums[3 * row] = d;
    }
}

#else

/* Patches are [depth][pixel]. */
#define PACK_STEP 1

INLINE void pack(i8 *patches, int pixel, int place, const i8 *from, int count)
{
    for (int i = 0; i < count; i++) patches[(place + i) * TILE + pixel] = from[i];
}

INLINE void tile_sums(const i8 *patches, const i8 *weights, int depth, int channels, i32 *sums,
                      int row)
{
    for (const i32 *end = sums + channels; sums < end; sums++, weights += depth) {
        uint32_t a = 0, b = 0, c = 0, d = 0;
        for (int i = 0; i < depth; i++) {
            const i8 *x = patches + i * TILE;
            const int32_t weight = weights[i];
            a += (uint32_t)(x[0] * weight), b += (uint32_t)(x[1] * weight);
            c += (uint32_t)(x[2] * weight), d += (uint32_t)(x[3] * weight);
        }
        sums[0] = (int32_t)a, sums[row] = (int32_t)b;
        sums[2 * row] = (int32_t)c, sums[3 * row] = (int32_t)d;
    }
}

#endif

/* Packs the windows of `count` pixels. `staging` holds one window that is not packed in place. */
INLINE void pack_tile(const window *w, const i8 *input, int first, int count, i8 *patches,
                      i8 *staging)
{
    const int run = w->columns.taps * w->pixel_bytes, runs = w->planes.taps * w->rows.taps;
    const int packs_runs = has_runs(w) && run % (runs == 1 ? 4 : PACK_STEP) == 0;
    for (int pixel = 0; pixel < count; pixel++) {
        const corner c = corner_of(w, first + pixel);
        if (packs_runs && fits(w, c)) {
            UNROLL(3)
            for (int tap = 0; tap < runs; tap++) {
                const i8 *from = input + (c.offset + tap * w->rows.dilation * w->rows.step);
                pack(patches, pixel, tap * run, from, run);
            }
        } else {
            gather_window(w, input, first + pixel, staging);
            pack(patches, pixel, 0, staging, runs * run);
        }
    }
}

#endif
