/* Weights of four bits stay packed in flash, and are widened a few channels at a time. */
#ifndef TOSAQ_KERNELS_INT4_H
#define TOSAQ_KERNELS_INT4_H

#include "base.h"

/* Each 16 bytes hold 32 weights: the first 16 in their lower halves, the others in their upper. */
static inline void widen_int4(const i8 *packed, int bytes, i8 *weights)
{
    for (const i8 *end = packed + bytes; packed < end; packed += 16, weights += 32) {
#if defined(USE_HELIUM)
        const int8x16_t pairs = vldrbq_s8(packed);
        vstrbq_s8(weights, vshrq_n_s8(vshlq_n_s8(pairs, 4), 4));
        vstrbq_s8(weights + 16, vshrq_n_s8(pairs, 4));
#else
        UNROLL(4)
        for (int word = 0; word < 4; word++) {
            const uint32_t pairs = (uint32_t)((const i32 *)packed)[word];
            const uint32_t lower = pairs & 0x0f0f0f0fu, upper = pairs >> 4 & 0x0f0f0f0fu;
            /* 30 times a sign bit, which is 8, fills the four bits above it. */
            ((i32 *)weights)[word] = (int32_t)(lower + (lower & 0x08080808u) * 30);
            ((i32 *)weights)[word + 4] = (int32_t)(upper + (upper & 0x08080808u) * 30);
        }
#endif
    }
}

#endif
