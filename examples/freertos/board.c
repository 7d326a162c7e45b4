/* Start-up code for QEMU's mps2-an386, a Cortex-M4, and mps3-an547, a Cortex-M55. */
#include <stdint.h>
#include <string.h>

#include "board.h"

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define FULL_ACCESS_TO_FPU (0xFu << 20)

enum { SYS_WRITE0 = 0x04, SYS_EXIT = 0x18 };
enum { STOPPED_ON_ERROR = 0x20023, STOPPED_AT_EXIT = 0x20026 };

/* The linker script defines these. */
extern char data_start[], data_end[], data_in_flash[], bss_start[], bss_end[], stack_top[];

int main(void);
void SVC_Handler(void), PendSV_Handler(void), SysTick_Handler(void);

static void semihost(uint32_t operation, uintptr_t argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void print(const char *text)
{
    semihost(SYS_WRITE0, (uintptr_t)text);
}

void print_number(const char *before, unsigned number)
{
    char digits[11] = {0}, *first = &digits[10];
    do {
        *--first = (char)('0' + number % 10);
    } while (number /= 10);
    print(before);
    print(first);
}

void stop(bool succeeded)
{
    for (;;) semihost(SYS_EXIT, succeeded ? STOPPED_AT_EXIT : STOPPED_ON_ERROR);
}

static void fault(void)
{
    print("The CPU stopped on a fault.\n");
    stop(false);
}

void reset(void)
{
    COPROCESSOR_ACCESS |= FULL_ACCESS_TO_FPU;
    __asm__ volatile("dsb\n\tisb" ::: "memory");

    memcpy(data_start, data_in_flash, (uintptr_t)data_end - (uintptr_t)data_start);
    memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    stop(main() == 0);
}

static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors __attribute__((section(".vectors"), used)) = {
    stack_top,
    {reset, fault, fault, [10] = SVC_Handler, [13] = PendSV_Handler, SysTick_Handler},
};
