/* Convolutions into int32 sums, four pixels at a time, so that each load of weights serves four.
 *
 * The pixels' windows are first packed into `patches`, in the order that the processor's inner loop
 * reads them. Codes are int8 or int16, of `width` bytes. Weights are int8, as [channel][depth] on
 * every processor: the depth is padded with zeros to a multiple of 4, the channels to a multiple
 * of 2, and 16 bytes may be read past their end. */
#ifndef TOSAQ_KERNELS_TILES_H
#define TOSAQ_KERNELS_TILES_H

#include "windows.h"

#define TILE 4

#if defined(USE_HELIUM)

/* Patches are [vector][pixel][16 bytes], and end in zeros that cancel the next row's weights. */
#define PACK_STEP 16

INLINE void pack(i8 *patches, int pixel, int place, const i8 *from, int count, int width)
{
    i8 *to = patches + place * width * TILE + pixel * 16;
    count *= width;
    UNROLL(6)
    for (; count >= 16; count -= 16, from += 16, to += 16 * TILE) vstrbq_s8(to, vldrbq_s8(from));
    if (count) vstrbq_s8(to, vldrbq_z_s8(from, vctp8q(count)));
}

/* 8 vectors of products in 14 instructions. Only the 8 even registers can hold a sum. */
#define TILE_STEP(load, size, op, access)                                                          \
    __asm__ volatile(load " q0, [%[w]], #" size "\n"                                               \
                     "vldrb.8 q2, [%[x]], #64\n" op " %[a0], q0, q2\n"                             \
                     load " q1, [%[v]], #" size "\n" op " %[b0], q1, q2\n"                         \
                     "vldrb.8 q2, [%[x], #-48]\n" op " %[a1], q0, q2\n"                            \
                     "vldrb.8 q3, [%[x], #-32]\n" op " %[b1], q1, q2\n"                            \
                     "vldrb.8 q2, [%[x], #-16]\n" op " %[a2], q0, q3\n"                            \
                     op " %[b2], q1, q3\n" op " %[a3], q0, q2\n" op " %[b3], q1, q2"               \
                     : [a0] access(a0), [b0] access(b0), [a1] access(a1), [b1] access(b1),         \
                       [a2] access(a2), [b2] access(b2), [a3] access(a3), [b3] access(b3),         \
                       [x] "+r"(x), [w] "+l"(w), [v] "+l"(v)                                       \
                     :                                                                             \
                     : "q0", "q1", "q2", "q3", "memory")

INLINE void tile_sums(const i8 *patches, int width, const i8 *weights, int depth, int channels,
                      i32 *sums, int row)
{
    const int steps = (depth * width + 15) / 16;
    for (const i32 *end = sums + channels; sums < end; sums += 2, weights += 2 * depth) {
        const i8 *x = patches, *w = weights, *v = weights + depth;
        register int32_t a0 __asm__("r0"), b0 __asm__("r2"), a1 __asm__("r4"), b1 __asm__("r6");
        register int32_t a2 __asm__("r8"), b2 __asm__("r10"), a3 __asm__("r12"), b3 __asm__("lr");
        if (width == 1) TILE_STEP("vldrb.8", "16", "vmladav.s8", "=&r");
        else TILE_STEP("vldrb.s16", "8", "vmladav.s16", "=&r");
        UNROLL(8)
        for (int step = 1; step < steps; step++) {
            if (width == 1) TILE_STEP("vldrb.8", "16", "vmladava.s8", "+r");
            else TILE_STEP("vldrb.s16", "8", "vmladava.s16", "+r");
        }
        sums[0] = a0, sums[1] = b0;
        sums[row] = a1, sums[row + 1] = b1;
        sums[2 * row] = a2, sums[2 * row + 1] = b2;
        sums[3 * row] = a3, sums[3 * row + 1] = b3;
    }
}

#elif defined(USE_DSP)

/* Patches are pairs of int16, as [depth / 4][pixel][even or odd]. */
#define PACK_STEP 4

INLINE void pack(i8 *patches, int pixel, int place, const i8 *from, int count, int width)
{
    i32 *to = (i32 *)patches + (place + pixel) * 2;
    UNROLL(4)
    for (int i = 0; i < count; i += 4, to += 2 * TILE) {
        const int32_t word = read_word(from + i * width);
        if (width == 1) {
            to[0] = even_bytes(word), to[1] = odd_bytes(word);
        } else {
            const int32_t next = read_word(from + i * width + 4);
            to[0] = lower_halves(word, next), to[1] = upper_halves(word, next);
        }
    }
}

/* 16 products in 13 instructions. */
#define SET_EVEN(sum, pair) "smuad %[" #sum "], " #pair ", %[even]\n"
#define ADD_EVEN(sum, pair) "smlad %[" #sum "], " #pair ", %[even], %[" #sum "]\n"
#define ADD_ODD(sum, pair) "smlad %[" #sum "], " #pair ", %[odd], %[" #sum "]\n"
#define TILE_STEP(products, access)                                                                \
    __asm__ volatile("ldr %[odd], [%[w]], #4\n"                                                    \
                     "ldm %[x]!, {r3-r6}\n"                                                        \
                     "sxtb16 %[even], %[odd]\n"                                                    \
                     "sxtb16 %[odd], %[odd], ror #8\n"                                             \
                     products(a, r3) products(b, r5) ADD_ODD(a, r4) ADD_ODD(b, r6)                 \
                     "ldm %[x]!, {r3-r6}\n"                                                        \
                     products(c, r3) products(d, r5) ADD_ODD(c, r4) ADD_ODD(d, r6)                 \
                     : [a] access(a), [b] access(b), [c] access(c), [d] access(d), [x] "+r"(x),    \
                       [w] "+r"(weights), [even] "=&r"(even), [odd] "=&r"(odd)                     \
                     :                                                                             \
                     : "r3", "r4", "r5", "r6", "memory")

INLINE void tile_sums(const i8 *patches, int width, const i8 *weights, int depth, int channels,
                      i32 *sums, int row)
{
    (void)width;
    for (const i32 *end = sums + channels; sums < end; sums++) {
        const i8 *x = patches;
        int32_t a, b, c, d, even, odd;
        TILE_STEP(SET_EVEN, "=&r");
        if (depth <= 64) {
            UNROLL(16)
            for (int step = 1; step < depth / 4; step++) TILE_STEP(ADD_EVEN, "+r");
        } else {
            UNROLL(8)
            for (int step = 1; step < depth / 4; step++) TILE_STEP(ADD_EVEN, "+r");
        }
        sums[0] = a, sums[row] = b, sums[2 * row] = c, sums[3 * row] = d;
    }
}

#else

/* Patches are int16, as [depth][pixel]. */
#define PACK_STEP 1

INLINE void pack(i8 *patches, int pixel, int place, const i8 *from, int count, int width)
{
    i16 *to = (i16 *)patches + place * TILE + pixel;
    for (int i = 0; i < count; i++) to[i * TILE] = (int16_t)code_at(from, i, width);
}

INLINE void tile_sums(const i8 *patches, int width, const i8 *weights, int depth, int channels,
                      i32 *sums, int row)
{
    (void)width;
    for (const i32 *end = sums + channels; sums < end; sums++, weights += depth) {
        uint32_t a = 0, b = 0, c = 0, d = 0;
        for (int i = 0; i < depth; i++) {
            const i16 *x = (const i16 *)patches + i * TILE;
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
INLINE void pack_tile(const window *w, const i8 *input, int width, int first, int count,
                      i8 *patches, i8 *staging)
{
    const int run = w->columns.taps * w->pixel_bytes / width, runs = w->planes.taps * w->rows.taps;
    const int packs_runs = has_runs(w) && run % (runs == 1 ? 4 : PACK_STEP) == 0;
    for (int pixel = 0; pixel < count; pixel++) {
        const corner c = corner_of(w, first + pixel);
        if (packs_runs && fits(w, c)) {
            UNROLL(3)
            for (int tap = 0; tap < runs; tap++) {
                const i8 *from = input + (c.offset + tap * w->rows.dilation * w->rows.step);
                pack(patches, pixel, tap * run, from, run, width);
            }
        } else {
            gather_window(w, input, first + pixel, staging);
            pack(patches, pixel, 0, staging, runs * run, width);
        }
    }
}

#endif
