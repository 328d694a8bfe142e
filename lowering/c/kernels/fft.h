/* RFFT2D of float32, for sizes that are powers of two.
 *
 * `turns` holds cos(2 pi k / period) for k from 0 to period / 4. The period is a power of two, and
 * at least 4 and the longer side. */
#ifndef TOSAQ_KERNELS_FFT_H
#define TOSAQ_KERNELS_FFT_H

#include "base.h"

typedef struct {
    float re, im;
} twiddle;

/* exp(-2 pi i k / period), for k up to half the period. */
INLINE twiddle twiddle_at(const f32 *turns, int period, int k)
{
    const int quarter = period / 4;
    twiddle w;
    w.re = k <= quarter ? turns[k] : -turns[2 * quarter - k];
    w.im = -turns[k <= quarter ? quarter - k : k - quarter];
    return w;
}

INLINE void exchange(f32 *a, f32 *b)
{
    const float first = *a;
    *a = *b, *b = first;
}

/* A radix-2 transform in place, of `count` complex numbers that lie `step` apart. */
static inline void complex_fft(f32 *re, f32 *im, int count, int step, const f32 *turns, int period)
{
    for (int i = 1, reversed = 0; i < count; i++) {
        int bit = count / 2;
        for (; reversed & bit; bit /= 2) reversed ^= bit;
        reversed |= bit;
        if (i < reversed) {
            exchange(re + i * step, re + reversed * step);
            exchange(im + i * step, im + reversed * step);
        }
    }
    for (int half = 1, turn = period / 2; half < count; half *= 2, turn /= 2) {
        for (int k = 0; k < half; k++) {
            const twiddle w = twiddle_at(turns, period, k * turn);
            for (int a = k * step; a < count * step; a += 2 * half * step) {
                const int b = a + half * step;
                const float a_re = re[a], a_im = im[a];
                const float b_re = re[b] * w.re - im[b] * w.im, b_im = re[b] * w.im + im[b] * w.re;
                re[a] = a_re + b_re, im[a] = a_im + b_im;
                re[b] = a_re - b_re, im[b] = a_im - b_im;
            }
        }
    }
}

/* Transforms the even and odd samples as one complex row of half the length, then parts them. */
static inline void real_fft(const f32 *x, int length, f32 *re, f32 *im, const f32 *turns,
                            int period)
{
    const int half = length / 2;
    if (half == 0) {
        re[0] = x[0], im[0] = 0;
        return;
    }
    for (int i = 0; i < half; i++) re[i] = x[2 * i], im[i] = x[2 * i + 1];
    complex_fft(re, im, half, 1, turns, period);
    re[half] = re[0] - im[0], re[0] += im[0];
    im[half] = im[0] = 0;
    for (int k = 1; 2 * k <= half; k++) {
        const int mirror = half - k;
        const twiddle w = twiddle_at(turns, period, k * (period / length));
        const float even_re = (re[k] + re[mirror]) / 2, even_im = (im[k] - im[mirror]) / 2;
        const float odd_re = (im[k] + im[mirror]) / 2, odd_im = (re[mirror] - re[k]) / 2;
        const float turned_re = odd_re * w.re - odd_im * w.im;
        const float turned_im = odd_re * w.im + odd_im * w.re;
        re[k] = even_re + turned_re, im[k] = even_im + turned_im;
        re[mirror] = even_re - turned_re, im[mirror] = turned_im - even_im;
    }
}

static inline void rfft2d(const f32 *x, int batch, int height, int width, f32 *re, f32 *im,
                          const f32 *turns, int period)
{
    const int bins = width / 2 + 1;
    for (; batch; batch--, x += height * width, re += height * bins, im += height * bins) {
        for (int row = 0; row < height; row++) {
            real_fft(x + row * width, width, re + row * bins, im + row * bins, turns, period);
        }
        for (int bin = 0; bin < bins && height > 1; bin++) {
            complex_fft(re + bin, im + bin, height, bins, turns, period);
        }
    }
}

#endif
