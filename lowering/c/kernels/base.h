/* Types and switches that all kernels share. Every kernel is static, so none costs flash unused. */
#ifndef TOSAQ_KERNELS_BASE_H
#define TOSAQ_KERNELS_BASE_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The weights are stored for a little-endian processor"
#endif

#if INT_MAX < INT32_MAX
#error "The kernels need an int of 32 bits"
#endif

/* The fast paths leave a compiler few registers, which it finds only when it optimizes. All paths
 * give the same codes. Define TOSAQ_PORTABLE to use plain C alone. */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(TOSAQ_PORTABLE)
#if defined(__ARM_FEATURE_MVE)
#define USE_HELIUM
#include <arm_mve.h>
#elif defined(__ARM_FEATURE_SIMD32) && defined(__ARM_FEATURE_UNALIGNED) && defined(__thumb2__)
#define USE_DSP
#endif
#endif

/* Kernels are called with constant sizes, and are inlined so that those fold into their code. The
 * arena holds different types at different times, so its types must be allowed to alias. */
#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#define OUTLINED static __attribute__((noinline))
#define MAY_ALIAS __attribute__((may_alias))
#else
#define INLINE static inline
#define OUTLINED static
#define MAY_ALIAS
#endif

#if defined(USE_HELIUM) || defined(USE_DSP)
#define PRAGMA(words) _Pragma(#words)
#define UNROLL(times) PRAGMA(GCC unroll times)
#else
#define UNROLL(times)
#endif

typedef int8_t i8; /* truth values too */
typedef int16_t MAY_ALIAS i16;
typedef int32_t MAY_ALIAS i32;
typedef int64_t MAY_ALIAS i64; /* TOSA's int48 */
typedef float MAY_ALIAS f32;

/* GCC 12 may work out one buffer's addresses from another's, lose track of what they point to, and
 * drop the stores. So it is not told where an address comes from, which also keeps loops simple. */
INLINE void *opaque(const void *address)
{
#ifdef __GNUC__
    __asm__("" : "+r"(address));
#endif
    return (void *)address;
}

INLINE void *at(unsigned char *arena, size_t offset) { return opaque(arena + offset); }

/* Of int8 or int16 codes, which take `width` bytes each. */
INLINE int32_t code_at(const i8 *codes, int index, int width)
{
    return width == 1 ? codes[index] : ((const i16 *)codes)[index];
}

INLINE int at_most(int count, int limit) { return count < limit ? count : limit; }

/* How many of `count` numbers a fast path takes, in steps of that many. Plain C takes the rest. */
INLINE int fast_part(int count, int helium_step, int dsp_step)
{
    (void)count, (void)helium_step, (void)dsp_step;
#if defined(USE_HELIUM)
    return count & -helium_step;
#elif defined(USE_DSP)
    return count & -dsp_step;
#else
    return 0;
#endif
}

#ifdef USE_DSP
/* Four bytes from any address. */
INLINE int32_t read_word(const void *from)
{
    int32_t word;
    memcpy(&word, from, 4);
    return word;
}

/* Bytes 0 and 2, or 1 and 3, as a pair of int16. */
INLINE int32_t even_bytes(int32_t word)
{
    int32_t pair;
    __asm__("sxtb16 %0, %1" : "=r"(pair) : "r"(word));
    return pair;
}

INLINE int32_t odd_bytes(int32_t word)
{
    int32_t pair;
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(pair) : "r"(word));
    return pair;
}

/* The lower, or the upper, halves of two pairs. */
INLINE int32_t lower_halves(int32_t first, int32_t second)
{
    __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(first) : "r"(first), "r"(second));
    return first;
}

INLINE int32_t upper_halves(int32_t first, int32_t second)
{
    __asm__("pkhtb %0, %1, %2, asr #16" : "=r"(first) : "r"(second), "r"(first));
    return first;
}

INLINE int32_t add_products(int32_t sum, int32_t pair, int32_t other)
{
    __asm__("smlad %0, %1, %2, %3" : "=r"(sum) : "r"(pair), "r"(other), "r"(sum));
    return sum;
}
#endif

#endif
