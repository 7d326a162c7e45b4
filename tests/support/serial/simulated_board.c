/* What a user writes for --port, as a library whose line and time are those of simulated.py. */
#include "net-serial.h"

#ifndef COUNTER
#define COUNTER(ticks) (ticks)
#endif
#ifndef RUN_TICKS
#define RUN_TICKS 100000
#endif
#ifndef SKEW
#define SKEW 0
#endif

uint64_t ticks;

static void (*put)(uint8_t byte);
static int (*get)(void);

void connect_line(void (*to_host)(uint8_t), int (*from_host)(void))
{
    put = to_host;
    get = from_host;
}

/* A console, which changes the ends of lines. */
void net_serial_send(uint8_t byte)
{
    if (byte == '\n') put('\r');
    put(byte);
}

int net_serial_receive(void)
{
    const int byte = get();

    return byte == '\r' ? '\n' : byte;
}

uint32_t net_serial_cycles(void)
{
    ticks += 100;
    return COUNTER((uint32_t)ticks);
}

#ifdef NET_POOL_LENT_BYTES
void poll_line(void)
{
    static uint64_t lent[NET_POOL_LENT_BYTES / 8 + 2], state[NET_POOL_STATE_BYTES / 8 + 1];
    static const net_pools pools = {(char *)lent + SKEW, state};

    net_serial_poll_in(&pools);
}
#else
int __real_net_run(void);

/* With the linker's --wrap, a run takes time. */
int __wrap_net_run(void)
{
    ticks += RUN_TICKS;
    return __real_net_run();
}

void poll_line(void) { net_serial_poll(); }
#endif
