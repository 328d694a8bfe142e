/* The least that starts a program on QEMU's Cortex-M boards, with files by semihosting. */
#include <stdint.h>
#include <stdlib.h>

extern uint32_t top_of_ram;
int main(void);
void initialise_monitor_handles(void);

void _fini(void) {} /* exit calls it */

static void on_fault(void) { _Exit(4); }

void on_reset(void)
{
    volatile uint32_t *const coprocessor_access = (volatile uint32_t *)0xE000ED88;
    *coprocessor_access = 0x00F00000;
    __asm__ volatile("dsb\nisb" ::: "memory");
    initialise_monitor_handles();
    exit(main());
}

/* Every fault escalates to the hard fault, as none of the others is enabled. */
__attribute__((used, section(".start"))) static void *const exceptions[] = {
    &top_of_ram, on_reset, on_fault, on_fault
};
