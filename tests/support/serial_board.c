/* What a user writes for --port: on QEMU's mps2-an386, or on this machine's standard streams. */
#define _POSIX_C_SOURCE 200809L
#include "net-serial.h"

#ifndef COUNTER
#define COUNTER(ticks) (ticks)
#endif

#if defined(__arm__) && !defined(__linux__)
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_INTERRUPTS REGISTER(0x4000400c)
#define UART_DIVIDER REGISTER(0x40004010)
#define ENABLED_INTERRUPTS REGISTER(0xe000e100)
#define PENDING_INTERRUPTS REGISTER(0xe000e280)
#define BOARD_COUNTER REGISTER(0x40028018)

static void set_up(void)
{
    UART_DIVIDER = 25000000 / 115200;
    UART_CONTROL = 11; /* It sends, receives, and signals each byte that arrives. */
    (void)UART_DATA; /* QEMU offers bytes only after a read. */
    __asm__ volatile("cpsid i");
    ENABLED_INTERRUPTS = 1;
}

void net_serial_send(uint8_t byte)
{
    while (UART_STATE & 1) {}
    UART_DATA = byte;
}

/* It sleeps while there is no byte, so that QEMU leaves this machine's core to others. */
int net_serial_receive(void)
{
    UART_INTERRUPTS = 2;
    PENDING_INTERRUPTS = 1;
    if (UART_STATE & 2) return (int)(UART_DATA & 0xff);

    __asm__ volatile("wfi");
    return -1;
}

uint32_t net_serial_cycles(void) { return COUNTER(BOARD_COUNTER); }

/* With the linker's --wrap, a run never ends. */
int __wrap_net_run(void)
{
    for (;;) net_serial_receive();
}

#else
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A console, which holds a line back until it ends, and which changes the ends of lines. */
static void set_up(void) { setvbuf(stdout, 0, _IOLBF, 0); }

void net_serial_send(uint8_t byte)
{
    if (byte == '\n') putchar('\r');
    putchar(byte);
}

int net_serial_receive(void)
{
    const int byte = getchar();

    if (byte == EOF) exit(0);
    return byte == '\r' ? '\n' : byte;
}

#ifdef SLOW
int __real_net_run(void);

int __wrap_net_run(void)
{
    const struct timespec pause = {0, 400000000};

    nanosleep(&pause, 0);
    return __real_net_run();
}
#endif

/* It counts at 100 MHz. */
uint32_t net_serial_cycles(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return COUNTER((uint32_t)(now.tv_sec * 100000000u + now.tv_nsec / 10));
}
#endif

int main(void)
{
    set_up();
#ifdef WITHOUT_PROGRAM
    for (;;) net_serial_receive();
#endif
    for (const char *banner = "boot |v1.0| {ok}~\n"; *banner; banner++) {
        net_serial_send((uint8_t)*banner);
    }

#ifdef NET_POOL_LENT_BYTES
    static uint64_t lent[NET_POOL_LENT_BYTES / 8 + 2], state[NET_POOL_STATE_BYTES / 8 + 1];
#ifndef SKEW
#define SKEW 0
#endif
    const net_pools pools = {(char *)lent + SKEW, state};
    for (;;) net_serial_poll_in(&pools);
#else
    for (;;) net_serial_poll();
#endif
}
