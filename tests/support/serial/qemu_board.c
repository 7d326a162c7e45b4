/* What a user writes for --port, on QEMU's mps2-an386. */
#include "net-serial.h"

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

uint32_t net_serial_cycles(void) { return BOARD_COUNTER; }

/* With the linker's --wrap, a run never ends. */
int __wrap_net_run(void)
{
    for (;;) net_serial_receive();
}

int main(void)
{
    set_up();
    for (const char *banner = "up\n"; *banner; banner++) net_serial_send((uint8_t)*banner);

#ifdef WITHOUT_PROGRAM
    for (;;) net_serial_receive();
#else
    for (;;) net_serial_poll();
#endif
}
