/* Runs a compiled model on each sample of inputs.bin, and writes outputs.bin.
 *
 * For each call it prints the status, the clock's ticks and the bytes of stack. The build defines
 * INPUT_BYTES and OUTPUT_BYTES as lists that end in 0, and on a chip COUNTER, a clock's address. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tosaq_network.h"

static const size_t input_bytes[] = {INPUT_BYTES}, output_bytes[] = {OUTPUT_BYTES};

#ifdef COUNTER

#define MARK 0x5AC3E10Fu
#define STACK_WORDS 2048
#define GUARD_BYTES 64

static int measured_call(void *arena)
{
    volatile uint32_t *const clock = (volatile uint32_t *)COUNTER, *stack;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (int i = 1; i <= STACK_WORDS; i++) stack[-i] = MARK;
    const uint32_t start = *clock;
    const int status = tosaq_invoke(arena);
    const uint32_t ticks = *clock - start;
    int words = STACK_WORDS;
    while (words && stack[-words] == MARK) words--;
    printf("%d %lu %d\n", status, (unsigned long)ticks, 4 * words);
    return status;
}

#else

#define GUARD_BYTES 0 /* the sanitizer watches both ends */

static int measured_call(void *arena)
{
    const int status = tosaq_invoke(arena);
    printf("%d 0 0\n", status);
    return status;
}

#endif

int main(void)
{
    const size_t total = TOSAQ_ARENA_BYTES + 2 * GUARD_BYTES;
    unsigned char *memory = malloc(total), *arena = memory + GUARD_BYTES;
    FILE *inputs = fopen("inputs.bin", "rb"), *outputs = fopen("outputs.bin", "wb");
    for (int sample = 0; sample < SAMPLES; sample++) {
        const unsigned char junk = (unsigned char)(0x7B + 0x31 * sample);
        memset(memory, junk, total);
        for (int i = 0; input_bytes[i]; i++) {
            if (!fread(tosaq_input(arena, i), input_bytes[i], 1, inputs)) return 2;
        }
        measured_call(arena);
        for (int i = 0; i < GUARD_BYTES; i++) {
            if (memory[i] != junk || memory[total - 1 - i] != junk) return 3;
        }
        for (int i = 0; output_bytes[i]; i++) {
            fwrite(tosaq_output(arena, i), output_bytes[i], 1, outputs);
        }
    }
    free(memory);
    return fclose(inputs) | fclose(outputs);
}
