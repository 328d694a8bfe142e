/* Finds the part of an input that each pixel of a convolution's result reads.
 *
 * Pixels are counted through the whole result, batch included. Distances are in bytes. */
#ifndef TOSAQ_KERNELS_WINDOWS_H
#define TOSAQ_KERNELS_WINDOWS_H

#include "base.h"

typedef struct {
    int size;    /* of the input */
    int step;    /* from one of the input's positions to the next */
    int results; /* the size of the result */
    int taps, stride, dilation;
    int pad;    /* before the first position */
    int spread; /* a transposed convolution sees its input's positions this far apart */
} window_axis;

typedef struct {
    window_axis planes, rows, columns;
    int batches, batch_step;
    int pixel_bytes;
    int fill; /* each byte of the padding */
} window;

/* Where a window starts. It may lie in the padding. */
typedef struct {
    int plane, row, column;
    int offset, batch_offset;
} corner;

/* Takes the position along one axis off a pixel's number. `outer` counts those of the axes above. */
INLINE int start_along(const window_axis *axis, unsigned *pixel, int outer)
{
    const unsigned position = outer > 1 ? *pixel % (unsigned)axis->results : *pixel;
    *pixel = outer > 1 ? *pixel / (unsigned)axis->results : 0;
    return (int)position * axis->stride - axis->pad;
}

INLINE corner corner_of(const window *w, unsigned pixel)
{
    const int images = w->batches * w->planes.results;
    corner c;
    c.column = start_along(&w->columns, &pixel, images * w->rows.results);
    c.row = start_along(&w->rows, &pixel, images);
    c.plane = start_along(&w->planes, &pixel, w->batches);
    c.batch_offset = (int)pixel * w->batch_step;
    c.offset = c.batch_offset + c.plane * w->planes.step + c.row * w->rows.step +
               c.column * w->columns.step;
    return c;
}

INLINE int fits_axis(const window_axis *axis, int start)
{
    const int last_start = axis->size - 1 - (axis->taps - 1) * axis->dilation;
    const int always_fits = axis->pad == 0 && (axis->results - 1) * axis->stride <= last_start;
    return always_fits || (start >= 0 && start <= last_start);
}

INLINE int fits(const window *w, corner c)
{
    return fits_axis(&w->rows, c.row) && fits_axis(&w->columns, c.column);
}

/* Whether each row of a window is one run of bytes, as in most two-dimensional layers. */
INLINE int has_runs(const window *w)
{
    const window_axis *across = &w->columns, *deep = &w->planes;
    return deep->size == 1 && deep->taps == 1 && deep->results == 1 && deep->pad == 0 &&
           w->rows.spread == 1 && across->spread == 1 &&
           (across->taps == 1 || (across->dilation == 1 && across->step == w->pixel_bytes));
}

/* For the short runs of a window, which a call of memcpy would take longer to get to. */
INLINE void copy_run(i8 *to, const i8 *from, int bytes)
{
#if defined(USE_HELIUM)
    for (; bytes > 16; bytes -= 16, to += 16, from += 16) vstrbq_s8(to, vldrbq_s8(from));
    const mve_pred16_t live = vctp8q(bytes);
    vstrbq_p_s8(to, vldrbq_z_s8(from, live), live);
#elif defined(USE_DSP)
    UNROLL(2)
    for (; bytes >= 4; bytes -= 4, to += 4, from += 4) memcpy(to, from, 4);
    if (bytes & 2) memcpy(to, from, 2);
    if (bytes & 1) to[bytes - 1] = from[bytes - 1];
#else
    memcpy(to, from, (size_t)bytes);
#endif
}

INLINE void fill_run(i8 *to, int fill, int bytes)
{
#ifdef USE_HELIUM
    const int8x16_t filler = vdupq_n_s8((int8_t)fill);
    for (; bytes > 16; bytes -= 16, to += 16) vstrbq_s8(to, filler);
    vstrbq_p_s8(to, filler, vctp8q(bytes));
#else
    memset(to, fill, (size_t)bytes);
#endif
}

INLINE void gather_runs(const window *w, const i8 *input, corner c, i8 *patch)
{
    const int run = w->columns.taps * w->pixel_bytes, down = w->rows.dilation * w->rows.step;
    if (fits(w, c)) {
        UNROLL(4)
        for (int tap = 0; tap < w->rows.taps; tap++) {
            copy_run(patch + tap * run, input + (c.offset + tap * down), run);
        }
        return;
    }
    const int first = c.column < 0 ? -c.column * w->pixel_bytes : 0;
    const int end = at_most((w->columns.size - c.column) * w->pixel_bytes, run);
    fill_run(patch, w->fill, w->rows.taps * run);
    for (int tap = 0; tap < w->rows.taps && first < end; tap++) {
        if ((unsigned)(c.row + tap * w->rows.dilation) < (unsigned)w->rows.size) {
            const i8 *from = input + (c.offset + tap * down + first);
            copy_run(patch + tap * run + first, from, end - first);
        }
    }
}

/* The offset of a tap along one axis, or -1 in the padding. */
INLINE int tap_offset(const window_axis *axis, int start, int tap)
{
    const int place = start + tap * axis->dilation;
    const int position = place / axis->spread;
    const int is_inside = place >= 0 && place % axis->spread == 0 && position < axis->size;
    return is_inside ? position * axis->step : -1;
}

/* Copies a pixel's window to `patch`, in the order of the weights. */
INLINE void gather_window(const window *w, const i8 *input, int pixel, i8 *patch)
{
    const corner c = corner_of(w, pixel);
    if (has_runs(w)) {
        gather_runs(w, input, c, patch);
        return;
    }
    input += c.batch_offset;
    for (int i = 0; i < w->planes.taps; i++) {
        const int plane = tap_offset(&w->planes, c.plane, i);
        for (int j = 0; j < w->rows.taps; j++) {
            const int row = tap_offset(&w->rows, c.row, j);
            for (int k = 0; k < w->columns.taps; k++, patch += w->pixel_bytes) {
                const int column = tap_offset(&w->columns, c.column, k);
                if ((plane | row | column) < 0) fill_run(patch, w->fill, w->pixel_bytes);
                else copy_run(patch, input + plane + row + column, w->pixel_bytes);
            }
        }
    }
}

/* Lists the offset from the input of each tap of a two-dimensional window. A tap in the padding
 * gets `outside`, where the caller keeps a pixel of it. */
INLINE void list_taps(const window *w, corner c, int outside, i32 *taps)
{
    const int down = w->rows.dilation * w->rows.step;
    const int across = w->columns.dilation * w->columns.step;
    if (fits(w, c)) {
        UNROLL(3)
        for (int j = 0; j < w->rows.taps; j++) {
            UNROLL(3)
            for (int k = 0; k < w->columns.taps; k++) *taps++ = c.offset + j * down + k * across;
        }
        return;
    }
    for (int j = 0; j < w->rows.taps; j++) {
        const int has_row = (unsigned)(c.row + j * w->rows.dilation) < (unsigned)w->rows.size;
        const unsigned columns = has_row ? (unsigned)w->columns.size : 0;
        UNROLL(3)
        for (int k = 0; k < w->columns.taps; k++) {
            const int is_inside = (unsigned)(c.column + k * w->columns.dilation) < columns;
            *taps++ = is_inside ? c.offset + j * down + k * across : outside;
        }
    }
}

#endif
